"""Commands that only look."""

from itertools import islice
from typing import Annotated, Any, Literal

import typer

from app.cli import show
from app.cli.failure import Exit
from app.cli.outcome import AsJson, Limit, OptionalSync, SyncName, Workspace, connected

commands = typer.Typer()
PANEL = "Watch syncs"

_NEEDS_A_PERSON = ("broken", "held", "failing")
_CAUSES = {
    "late_write": "an older write may have landed last",
    "overtaken": "a pending import or another sync may have undone it",
    "resend": "somebody asked for it",
    "restore": "the service was restored from a backup",
    "consent": "another record's consent changed what it is owed",
    "drift": "a sweep found it changed at the destination",
}
RunStatus = Literal[
    "queued", "running", "waiting", "held", "succeeded", "partial", "failed", "skipped", "cancelled"
]


def _health_table(items: list[dict[str, Any]], with_workspace: bool) -> None:
    def row(one: dict[str, Any]) -> list[object]:
        name = f"{one['workspace_name']} / {one['name']}" if with_workspace else one["name"]
        remark = one["last_error"]["message"] if one["last_error"] else one["summary"]
        if one["opt_outs_waiting"] and one["last_error"]:
            remark = f"{one['summary']} {remark}"
        times = show.moment(one["last_success_at"]), show.moment(one["next_run_at"])
        return [one["status"], name, *times, len(one["open_alerts"]), remark]

    headings = ["Status", "Sync", "Last success", "Next run", "Alerts", "Note"]
    show.table(headings, map(row, items), "There are no syncs. Make one with `syncward apply FILE`.")


@commands.command(rich_help_panel=PANEL)
def status(sync: OptionalSync = None, workspace: Workspace = None, as_json: AsJson = False) -> None:
    """Show how syncs are doing, the worst first.

    Exits 1 if one is broken, held or failing, or if its opt-outs wait.
    """
    with connected(workspace, as_json) as session:
        if sync:
            items = [session.api.get(f"/syncs/{session.sync(sync)['id']}/health", runs=0)]
        elif session.sees_all:
            items = list(session.root.items("/v1/admin/health", runs=0))
        else:
            items = list(session.api.items("/health", runs=0))
    if as_json:
        show.document(items)
    else:
        _health_table(items, with_workspace=session.sees_all)
        if sync and items[0]["last_error"]:
            show.line(items[0]["last_error"]["advice"])
        for alert in items[0]["open_alerts"] if sync else ():
            show.line(f"Alert: {alert['message']}")
    if any(one["status"] in _NEEDS_A_PERSON or one["opt_outs_waiting"] for one in items):
        raise typer.Exit(Exit.BAD_NEWS)


@commands.command(rich_help_panel=PANEL)
def runs(
    sync: OptionalSync = None,
    status: Annotated[
        RunStatus | None, typer.Option(metavar="STATUS", help="Such as failed or held.")
    ] = None,
    limit: Limit = 20,
    workspace: Workspace = None,
    as_json: AsJson = False,
) -> None:
    """List runs, the newest first."""
    with connected(workspace, as_json) as session:
        syncs = [session.sync(sync)] if sync else list(session.api.items("/syncs"))
        path = f"/syncs/{syncs[0]['id']}/runs" if sync else "/runs"
        items = list(islice(session.api.items(path, status=status), limit))
    names = {one["id"]: one["name"] for one in syncs}
    headings = ["Status", "Sync", "Kind", "Created", "Result", *(["Id"] if show.width() >= 120 else [])]

    def row(run: dict[str, Any]) -> list[object]:
        result = ". ".join(filter(None, [show.counts(run["counts"]), show.run_remark(run)]))
        created = show.moment(run["created_at"])
        cells = [run["status"], names.get(run["sync_id"]), run["kind"], created, result, run["id"]]
        return cells[: len(headings)]

    show.listing(as_json, items, headings, map(row, items), "There are no runs.")


@commands.command(rich_help_panel=PANEL)
def why(
    sync: SyncName,
    record: Annotated[str, typer.Argument(help="An email address, or the source's id.")],
    by_id: Annotated[bool, typer.Option("--id", help="Take it as an id even if it has an @.")] = False,
    workspace: Workspace = None,
    as_json: AsJson = False,
) -> None:
    """Explain why a record is, or is not, at the destination. Exits 1 unless it was delivered."""
    query = {"email" if "@" in record and not by_id else "id": record}
    with connected(workspace, as_json) as session:
        found = session.api.post(f"/syncs/{session.sync(sync)['id']}/records/lookup", **query)
    if as_json:
        show.document(found)
    else:
        show.line(found["explanation"])
        rows = [
            (one["state"], one["id"], show.moment(one["updated_at"]), one["reason"])
            for one in (found, *found["others"])
        ]
        show.table(["State", "Record", "Changed", "Reason"], rows, "")
        for repair in found["repairs"]:
            show.line(f"Written again on {show.moment(repair['created_at'])}: {_CAUSES[repair['cause']]}.")
    if found["state"] != "delivered":
        raise typer.Exit(Exit.BAD_NEWS)


@commands.command(rich_help_panel=PANEL)
def repairs(sync: SyncName, limit: Limit = 20, workspace: Workspace = None, as_json: AsJson = False) -> None:
    """List the records that were written again on purpose in the last seven days, and why."""
    with connected(workspace, as_json) as session:
        items = list(islice(session.api.items(f"/syncs/{session.sync(sync)['id']}/repairs"), limit))
    rows = ((show.moment(one["created_at"]), one["id"], _CAUSES[one["cause"]]) for one in items)
    headings = ["When", "Record", "Because"]
    show.listing(as_json, items, headings, rows, "There were no repairs in the last seven days.")


@commands.command(rich_help_panel=PANEL)
def alerts(
    sync: OptionalSync = None,
    resolved: Annotated[bool, typer.Option("--all", help="Include those that are resolved.")] = False,
    limit: Limit = 200,
    workspace: Workspace = None,
    as_json: AsJson = False,
) -> None:
    """List open alerts, the newest first. Exits 1 if an open one is listed."""
    state = None if resolved else "open"
    with connected(workspace, as_json) as session:
        if session.sees_all and not sync:
            found = session.root.items("/v1/admin/alerts", state=state)
        else:
            found = session.api.items("/alerts", state=state, sync_id=sync and session.sync(sync)["id"])
        items = list(islice(found, limit))
    rows = [
        (one["state"], one["kind"], one["sync_name"], show.moment(one["opened_at"]), one["message"])
        for one in items
    ]
    headings = ["State", "Kind", "Sync", "Opened", "Message"]
    show.listing(as_json, items, headings, rows, "There are no open alerts.")
    if any(one["state"] == "open" for one in items):
        raise typer.Exit(Exit.BAD_NEWS)
