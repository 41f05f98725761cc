"""How a command that calls the API ends, and the options that all of them take."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING, Annotated, Literal

import typer

from app.cli import show
from app.cli.failure import Exit, Failure

if TYPE_CHECKING:
    from app.cli.session import Session

AsJson = Annotated[bool, typer.Option("--json", help="Print one JSON document.")]
Workspace = Annotated[
    str | None, typer.Option("--workspace", "-w", help="Its name or id. An API key implies its own.")
]
SyncName = Annotated[str, typer.Argument(metavar="SYNC", help="The sync's name or id.")]
OptionalSync = Annotated[str | None, typer.Argument(metavar="[SYNC]", help="Only this sync, by name or id.")]
Leftovers = Annotated[
    Literal["remove", "keep"] | None,
    typer.Option(help="What a former key, source or list delivered. By default it is removed, if safe."),
]
Limit = Annotated[int, typer.Option(min=1, max=1_000_000, help="List at most this many.")]


@contextmanager
def as_failure() -> Iterator[None]:
    from app.client import Refused, Unavailable

    try:
        yield
    except Refused as error:
        raise Failure(error.code, str(error)) from None
    except Unavailable as error:
        raise Failure("unavailable", str(error), status=Exit.UNAVAILABLE) from None


@contextmanager
def connected(workspace: str | None, as_json: bool) -> Iterator["Session"]:
    """Within it, a failure becomes a message and an exit code."""
    from app.cli.session import Session, open_api, setting

    try:
        with as_failure():
            api = open_api()
            with api.http:
                yield Session(api, workspace or setting("WORKSPACE"))
    except Failure as failure:
        for line in failure.lines:
            show.note(f"syncward: {line}")
        if as_json:
            show.document({"error": {"code": failure.code, "message": "\n".join(failure.lines)}})
        raise typer.Exit(failure.status) from None
