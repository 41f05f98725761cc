"""Commands for syncs that are kept as YAML files."""

import sys
from pathlib import Path
from typing import Annotated

import typer

from app.cli import show
from app.cli.outcome import AsJson, Exit, Failure, SyncName, Workspace, connected

commands = typer.Typer()
PANEL = "Syncs as files"

File = Annotated[Path, typer.Argument(help="A sync, in YAML.")]
Target = Annotated[
    str | None, typer.Option("--sync", help="The sync to change, if not the one with the file's name.")
]


@commands.command(rich_help_panel=PANEL)
def plan(file: File, target: Target = None, workspace: Workspace = None, as_json: AsJson = False) -> None:
    """Preview a file and show what it would change. Saves nothing. Exits 1 if it is blocked."""
    from app.cli import planning

    with connected(workspace, as_json) as session:
        planned = planning.make(session, file, target)
    if as_json:
        show.document(planned.as_json())
    else:
        planning.describe(planned)
    if not planned.preview["publishable"]:
        raise typer.Exit(Exit.BAD_NEWS)


def _confirm(as_json: bool) -> None:
    if as_json or not sys.stdin.isatty():
        raise Failure("not_confirmed", "Nothing was changed. Give --digest from `syncward plan`, or --yes.")
    if not typer.confirm("Apply it?", err=True):
        raise Failure("not_confirmed", "Nothing was changed.")


@commands.command(rich_help_panel=PANEL)
def apply(
    file: File,
    digest: Annotated[str | None, typer.Option(help="Publish only this digest, without asking.")] = None,
    yes: Annotated[bool, typer.Option("--yes", "-y", help="Publish what it finds, without asking.")] = False,
    resume: Annotated[bool, typer.Option("--resume", help="Let a new rule end a pause.")] = False,
    target: Target = None,
    workspace: Workspace = None,
    as_json: AsJson = False,
) -> None:
    """Plan a file, then save it and publish that digest."""
    from app.cli import planning

    with connected(workspace, as_json) as session:
        planned = planning.make(session, file, target)
        if not as_json:
            planning.describe(planned)
        if digest is not None:
            planning.require_digest(planned.preview, digest)
        if planned.publishes and not planned.preview["publishable"]:
            blockers = [one["message"] for one in planned.preview["warnings"] if one["blocking"]]
            raise Failure("preview_blocked", *blockers, "Nothing was changed.", status=Exit.BAD_NEWS)
        if planned.ends_a_pause and not resume:
            raise Failure("sync_paused", "The sync is paused, and publishing would start it. Give --resume.")
        if planned.action != "none" and not (digest or yes):
            _confirm(as_json)
        sync = planning.carry_out(session.api, planned)
    said = f"`{sync['name']}` is {sync['state']}, at version {sync['version']}."
    result = {"action": planned.action, "sync": sync}
    show.answer(as_json, result, [said, *show.findings(sync.get("warnings", ()))])


@commands.command(rich_help_panel=PANEL)
def export(sync: SyncName, workspace: Workspace = None, as_json: AsJson = False) -> None:
    """Print a sync as a file that `apply` takes."""
    from app.cli import syncfile, yamlfile

    with connected(workspace, as_json) as session:
        body = syncfile.of_sync(session.sync(sync), session.connections)
    if as_json:
        show.document(body)
    else:
        print(yamlfile.dump(body), end="")
