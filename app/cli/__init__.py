"""The `syncward` command. Each command imports what it needs, so that `--help` is quick."""

import sys

import typer

from app.cli import operations, service
from app.core.errors import StartupError

cli = typer.Typer(
    help="Data syncs that nobody has to watch.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
)
cli.add_typer(service.commands)
cli.add_typer(operations.commands)


def main() -> None:
    try:
        cli()
    except StartupError as error:
        sys.exit(f"syncward: {error}")
