"""The `syncward` command. Each command imports what it needs, so that `--help` is quick."""

import sys
from typing import Annotated

import typer

from app import __version__
from app.cli import declared, operations, records, service, steering, tenants, watching
from app.core.errors import StartupError

cli = typer.Typer(
    help="Data syncs that nobody has to watch.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
)
cli.add_typer(service.commands)
cli.add_typer(watching.commands)
cli.add_typer(records.commands)
cli.add_typer(steering.commands)
cli.add_typer(declared.commands)
cli.add_typer(tenants.commands)
cli.add_typer(operations.commands)


def _print_version(asked: bool) -> None:
    if asked:
        print(f"syncward {__version__}")
        raise typer.Exit


@cli.callback()
def _options(
    version: Annotated[
        bool, typer.Option("--version", callback=_print_version, is_eager=True, help="Name the release.")
    ] = False,
) -> None:
    pass


def main() -> None:
    try:
        cli()
    except StartupError as error:
        sys.exit(f"syncward: {error}")
