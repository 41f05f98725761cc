"""Commands that start and stop things."""

from typing import TYPE_CHECKING, Annotated, Any, Literal

import typer

from app.cli import show
from app.cli.failure import Exit, Failure
from app.cli.outcome import AsJson, SyncName, Workspace, connected

if TYPE_CHECKING:
    from app.cli.session import Session

commands = typer.Typer()
PANEL = "Steer syncs"

RunName = Annotated[str, typer.Argument(metavar="RUN", help="A run's id, or a sync for its current run.")]


@commands.command(rich_help_panel=PANEL)
def run(
    sync: SyncName,
    kind: Annotated[
        Literal["manual", "scheduled", "test", "sweep", "plan"],
        typer.Option(help="`scheduled` is the next one, now, and sends no history. `plan` only counts."),
    ] = "manual",
    limit: Annotated[int | None, typer.Option(min=1, help="Read at most this many records.")] = None,
    from_start: Annotated[bool, typer.Option("--from-start", help="Read from the beginning.")] = False,
    wait: Annotated[bool, typer.Option(help="Follow it until it ends or is held.")] = True,
    timeout: Annotated[float | None, typer.Option(min=0, help="Stop waiting after these seconds.")] = None,
    workspace: Workspace = None,
    as_json: AsJson = False,
) -> None:
    """Run a sync now. Exits 0 if it succeeds, 4 if it is held or still going, and 1 otherwise."""
    from app.cli.progress import follow

    with connected(workspace, as_json) as session:
        path = f"/syncs/{session.sync(sync)['id']}/runs"
        started = session.api.post(path, kind=kind, limit=limit, from_start=from_start)
        try:
            latest = follow(session.api, started, timeout) if wait else started
        except KeyboardInterrupt:
            show.note(f"The run goes on. To stop it: syncward cancel {started['id']}")
            raise
    show.answer(as_json, latest, show.report(latest))
    if latest["finished_at"] and latest["status"] != "succeeded":
        raise typer.Exit(Exit.BAD_NEWS)
    if wait and not latest["finished_at"]:
        raise typer.Exit(Exit.UNFINISHED)


def _find_run(session: "Session", wanted: str) -> dict[str, Any]:
    found = session.by_id("runs", wanted) or session.sync(wanted)["current_run"]
    if not found:
        raise Failure("no_run", f"`{wanted}` has no run in progress.")
    return found


@commands.command(rich_help_panel=PANEL)
def approve(run: RunName, workspace: Workspace = None, as_json: AsJson = False) -> None:
    """Let a held run do what it was held for."""
    with connected(workspace, as_json) as session:
        held = _find_run(session, run)
        approved = session.api.post(f"/runs/{held['id']}/approve")
    said = f"Approved run {held['id']}. It was held for this: {show.run_remark(held)}"
    show.answer(as_json, approved, [said])


@commands.command(rich_help_panel=PANEL)
def cancel(run: RunName, workspace: Workspace = None, as_json: AsJson = False) -> None:
    """End a run. What it has written stays."""
    with connected(workspace, as_json) as session:
        cancelled = session.api.post(f"/runs/{_find_run(session, run)['id']}/cancel")
    said = f"Run {cancelled['id']} will stop at its next call or batch."
    show.answer(as_json, cancelled, show.report(cancelled) if cancelled["finished_at"] else [said])


@commands.command(rich_help_panel=PANEL)
def pause(
    sync: SyncName,
    everything: Annotated[bool, typer.Option("--everything", help="Stop opt-outs too.")] = False,
    workspace: Workspace = None,
    as_json: AsJson = False,
) -> None:
    """Stop a sync until it is resumed. It still carries opt-outs."""
    with connected(workspace, as_json) as session:
        paused = session.api.post(f"/syncs/{session.sync(sync)['id']}/pause", everything=everything)
    writes = "nothing, opt-outs included," if paused["opt_outs_stopped"] else "nothing but opt-outs"
    said = f"Paused `{paused['name']}`. It writes {writes} until it is resumed."
    show.answer(as_json, paused, [said])


@commands.command(rich_help_panel=PANEL)
def resume(sync: SyncName, workspace: Workspace = None, as_json: AsJson = False) -> None:
    """Start a paused sync again, with the rule that it last published."""
    with connected(workspace, as_json) as session:
        found = session.sync(sync)
        if found["state"] == "draft":
            advice = "Publish it with `syncward export`, then `syncward apply`."
            raise Failure("sync_not_active", f"`{found['name']}` is a draft. {advice}")
        resumed = session.api.post(f"/syncs/{found['id']}/publish", digest=found["digest"])
    said = f"`{resumed['name']}` is active, at version {resumed['version']}."
    show.answer(as_json, resumed, [said, *show.findings(resumed["warnings"])])
