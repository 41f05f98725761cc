"""Commands about a sync's records and people's consent."""

from itertools import islice
from pathlib import Path
from typing import Annotated, Any

import typer

from app.cli import show
from app.cli.failure import Exit, Failure
from app.cli.outcome import AsJson, Limit, SyncName, Workspace, connected

commands = typer.Typer()
PANEL = "Records and people"


def _record_table(items: list[dict[str, Any]], empty: str) -> None:
    rows = [
        (one["state"], one["id"], show.moment(one["updated_at"]), one["drift"], one["reason"])
        for one in items
    ]
    show.table(["State", "Record", "Changed", "Drift", "Reason"], rows, empty)


@commands.command(rich_help_panel=PANEL)
def records(
    sync: SyncName,
    state: Annotated[str | None, typer.Option(help="Such as rejected or delivered.")] = None,
    drifted: Annotated[bool, typer.Option("--drifted", help="Missing or different there.")] = False,
    opted_out: Annotated[bool, typer.Option("--opted-out", help="Opted out at the destination.")] = False,
    waiting: Annotated[bool, typer.Option("--waiting", help="With a change that a hold counts.")] = False,
    csv: Annotated[Path | None, typer.Option(help="Download all of them into this file.")] = None,
    limit: Limit = 20,
    workspace: Workspace = None,
    as_json: AsJson = False,
) -> None:
    """List a sync's records, the most recently changed first, or download them."""
    given = {"state": state, "drifted": drifted, "opted_out": opted_out, "waiting": waiting}
    filters = {name: value for name, value in given.items() if value}
    with connected(workspace, as_json) as session:
        path = f"/syncs/{session.sync(sync)['id']}/records"
        if csv:
            try:
                session.api.download(path, "text/csv", csv, **filters)
            except OSError as error:
                raise Failure("cannot_write", f"{csv}: {error.strerror}.") from None
            show.answer(as_json, {"file": str(csv)}, [f"Wrote {csv}."])
            return
        items = list(islice(session.api.items(path, **filters), limit))
    if as_json:
        show.document(items)
    else:
        _record_table(items, "There are no such records.")


@commands.command(rich_help_panel=PANEL)
def drift(
    sync: SyncName,
    repair: Annotated[bool, typer.Option("--repair", help="Write those records again.")] = False,
    limit: Limit = 20,
    workspace: Workspace = None,
    as_json: AsJson = False,
) -> None:
    """Show what the last sweep found missing or different at the destination. Exits 1 if it found any."""
    with connected(workspace, as_json) as session:
        path = f"/syncs/{session.sync(sync)['id']}"
        if repair:
            resent = session.api.post(f"{path}/records/resend", drifted=True)
            show.answer(as_json, resent, [f"Records that will be written again: {resent['marked']:,}."])
            return
        audited = next((run for run in session.api.items(f"{path}/runs", kind="sweep") if run["audit"]), None)
        items = list(islice(session.api.items(f"{path}/records", drifted=True), limit))
    if as_json:
        show.document({"audit": audited and audited["audit"], "records": items})
    elif audited or items:
        if audited:
            show.line(f"The sweep of {show.moment(audited['finished_at'])}: {show.counts(audited['audit'])}.")
        _record_table(items, "No record is known to be missing or different.")
    else:
        show.line("No sweep has compared this sync's list with the destination yet.")
    if items:
        raise typer.Exit(Exit.BAD_NEWS)


@commands.command(rich_help_panel=PANEL)
def consent(email: str, workspace: Workspace = None, as_json: AsJson = False) -> None:
    """Show each change of a person's consent, listing or block in any sync, the oldest first."""
    with connected(workspace, as_json) as session:
        items = session.api.post("/consents/history", email=email)["items"]
        names = (
            {one["id"]: one["name"] for one in session.api.items("/syncs")} if items and not as_json else {}
        )
    rows = [
        (one["event"], one["channel"], show.moment(one["at"]), names.get(one["sync_id"]), one["version"])
        for one in items
    ]
    headings = ["Event", "Channel", "When", "Sync", "Version"]
    show.listing(as_json, items, headings, rows, "Nothing is known of this address.")
