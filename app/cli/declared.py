"""Commands for what is kept as YAML: one sync in a file, or a whole set-up in a folder."""

import sys
from pathlib import Path
from typing import Annotated

import typer

from app.cli import show
from app.cli.failure import Exit, Failure
from app.cli.outcome import AsJson, Leftovers, Workspace, connected

commands = typer.Typer()
PANEL = "Set-ups as files"

Files = Annotated[Path, typer.Argument(metavar="PATH", help="A sync in YAML, or a folder with a set-up.")]
Target = Annotated[
    str | None, typer.Option("--sync", help="The sync to change, if not the one with the file's name.")
]
Prune = Annotated[
    bool, typer.Option("--prune", help="Delete the syncs, connections and channels that the folder lacks.")
]
KeepSecrets = Annotated[
    bool, typer.Option("--keep-secrets", help="Read no variable: a folder's stored secrets stay as they are.")
]


def _only_for(what: str, **options: object) -> None:
    for name, value in options.items():
        if value:
            raise typer.BadParameter(f"--{name.replace('_', '-')} is only for {what}.")


@commands.command(rich_help_panel=PANEL)
def plan(
    path: Files,
    dry_run: Annotated[
        bool, typer.Option("--dry-run", help="Also read the whole source, and count what would be written.")
    ] = False,
    target: Target = None,
    prune: Prune = False,
    keep_secrets: KeepSecrets = False,
    workspace: Workspace = None,
    as_json: AsJson = False,
) -> None:
    """Check a file or a folder and show what it would change. Saves nothing. Exits 1 if a file is blocked."""
    from app.cli.files import planning, setups

    if path.is_dir():
        _only_for("one sync's file", dry_run=dry_run, sync=target)
        with connected(workspace, as_json) as session:
            plans = setups.make(session, path, keep_secrets=keep_secrets)
        if as_json:
            show.document(setups.as_json(plans, prune=prune))
        else:
            setups.describe(plans, prune=prune)
        return
    _only_for("a folder", prune=prune, keep_secrets=keep_secrets)
    with connected(workspace, as_json) as session:
        planned = planning.make(session, path, target)
        if not as_json:
            planning.describe(planned)
        run = planning.dry_run(session.api, planned) if dry_run and planned.preview["publishable"] else None
    show.answer(
        as_json, planned.as_json() | ({"dry_run": run} if run else {}), show.report(run) if run else []
    )
    if not planned.preview["publishable"] or (run and run["status"] != "succeeded"):
        raise typer.Exit(Exit.BAD_NEWS)


def _confirm(as_json: bool, instead: str) -> None:
    if as_json or not sys.stdin.isatty():
        raise Failure("not_confirmed", f"Nothing was changed. Give {instead}.")
    if not typer.confirm("Apply it?", err=True):
        raise Failure("not_confirmed", "Nothing was changed.")


@commands.command(rich_help_panel=PANEL)
def apply(
    path: Files,
    digest: Annotated[str | None, typer.Option(help="Publish only this digest, without asking.")] = None,
    yes: Annotated[bool, typer.Option("--yes", "-y", help="Publish what it finds, without asking.")] = False,
    resume: Annotated[bool, typer.Option("--resume", help="Let a new rule end a pause.")] = False,
    leftovers: Leftovers = None,
    target: Target = None,
    prune: Prune = False,
    keep_secrets: KeepSecrets = False,
    workspace: Workspace = None,
    as_json: AsJson = False,
) -> None:
    """Plan a file or a folder, then save and publish it."""
    from app.cli.files import planning, setups

    if path.is_dir():
        _only_for("one sync's file", digest=digest is not None, sync=target)
        with connected(workspace, as_json) as session:
            plans = setups.make(session, path, keep_secrets=keep_secrets)
            result = setups.as_json(plans, prune=prune)
            if not as_json:
                setups.describe(plans, prune=prune)
            if not resume and (paused := setups.ending_a_pause(plans)):
                message = f"Publishing would end the pause of {', '.join(paused)}. Give --resume."
                raise Failure("sync_paused", message)
            changes = setups.changes_anything(plans, prune=prune)
            if changes and not yes:
                _confirm(as_json, "--yes")
            setups.carry_out(plans, prune=prune, leftovers=leftovers)
        for shown, done in zip(result["workspaces"], plans, strict=True):
            shown["id"] = (done.workspace or {})["id"]
        show.answer(as_json, result, ["Applied." if changes else "Nothing to change."])
        return
    _only_for("a folder", prune=prune, keep_secrets=keep_secrets)
    with connected(workspace, as_json) as session:
        planned = planning.make(session, path, target)
        if not as_json:
            planning.describe(planned)
        planning.require_publishable(planned, digest, resume=resume)
        if planned.action != "none" and not (digest or yes):
            _confirm(as_json, "--digest from `syncward plan`, or --yes")
        sync = planning.carry_out(session.api, planned, leftovers)
    said = f"`{sync['name']}` is {sync['state']}, at version {sync['version']}."
    result = {"action": planned.action, "sync": sync}
    show.answer(as_json, result, [said, *show.findings(sync.get("warnings", ()))])


@commands.command(rich_help_panel=PANEL)
def export(
    sync: Annotated[str | None, typer.Argument(metavar="[SYNC]", help="Print this sync as a file.")] = None,
    folder: Annotated[Path | None, typer.Option(help="Write the whole set-up into this new folder.")] = None,
    workspace: Workspace = None,
    as_json: AsJson = False,
) -> None:
    """Print a sync, or write a whole set-up, as `apply` takes it. No secret is exported."""
    from app.cli.files import exporting, syncfile, yamlfile

    if sync is not None and folder is None:
        with connected(workspace, as_json) as session:
            body = syncfile.of_sync(session.sync(sync), session.connections, session.choices)
        if as_json:
            show.document(body)
        else:
            print(yamlfile.dump(body), end="")
        return
    if sync is not None or folder is None:
        raise typer.BadParameter("Give either a sync or --folder.")
    with connected(workspace, as_json) as session:
        if folder.is_file() or any(folder.glob("[!.]*")):
            raise Failure("not_empty", f"{folder} is not an empty folder, and nothing is overwritten.")
        exported = exporting.Export(session)
        exported.gather()
        exported.write(folder)
    variables = sorted(exported.variables)
    said = [f"Wrote {len(exported.files):,} files to {folder}."]
    said += ["To apply them, give --keep-secrets or set these variables:", *variables] if variables else []
    show.answer(as_json, {"files": list(exported.files), "variables": variables}, said)
