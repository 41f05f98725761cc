"""Commands that run the service itself."""

import gc
import json
from typing import Annotated

import typer

commands = typer.Typer()
PANEL = "Run the service"


@commands.command(rich_help_panel=PANEL)
def demo(
    keep: Annotated[bool, typer.Option("--keep", help="Go on serving, with more syncs to look at.")] = False,
    port: Annotated[int, typer.Option(min=0, max=65535, help="0 picks a free one.")] = 0,
) -> None:
    """Sync a simulated shop to a simulated Brevo, crash on the way, and check the result."""
    from app.demo import run

    raise typer.Exit(run(keep=keep, port=port))


@commands.command(rich_help_panel=PANEL)
def serve(
    host: Annotated[str, typer.Option(help="The address to listen on.")] = "127.0.0.1",
    port: Annotated[int, typer.Option(min=0, max=65535, help="0 picks a free one.")] = 8000,
) -> None:
    """Migrate the database, then serve the API and run syncs."""
    # Imports make many objects and little garbage, so collecting only wastes time. `main.serve` resumes it.
    gc.disable()
    from app.connectors import settings_groups
    from app.core.settings import load_settings

    settings = load_settings(*settings_groups())
    from app import main

    main.serve(settings, host, port)


@commands.command(rich_help_panel=PANEL)
def openapi() -> None:
    """Print the API's OpenAPI document."""
    from app.api.application import build_api

    print(json.dumps(build_api().openapi(), indent=2))
