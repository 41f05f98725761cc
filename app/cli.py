"""The `syncward` command. Each command imports what it needs, so that `--help` is quick."""

import json
import sys
from typing import Annotated

import typer

from app.core.errors import StartupError

cli = typer.Typer(
    help="Data syncs that nobody has to watch.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
)


@cli.command()
def serve(
    host: Annotated[str, typer.Option(help="The address to listen on.")] = "127.0.0.1",
    port: Annotated[int, typer.Option(min=0, max=65535, help="0 picks a free one.")] = 8000,
) -> None:
    """Migrate the database, then serve the API and run syncs."""
    from app.core.settings import load_settings

    settings = load_settings()
    from app import main

    main.serve(settings, host, port)


@cli.command()
def openapi() -> None:
    """Print the API's OpenAPI document."""
    from app.api.openapi import build_api

    print(json.dumps(build_api().openapi(), indent=2))


def main() -> None:
    try:
        cli()
    except StartupError as error:
        sys.exit(f"syncward: {error}")
