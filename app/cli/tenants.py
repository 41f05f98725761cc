"""Commands for workspaces, their connections and their usage."""

from typing import Annotated

import typer

from app.cli import show
from app.cli.outcome import AsJson, Workspace, connected

commands = typer.Typer()
PANEL = "Workspaces"

workspaces = typer.Typer(help="List or create workspaces.")
connections = typer.Typer(help="List a workspace's connections.")
commands.add_typer(workspaces, name="workspaces", rich_help_panel=PANEL)
commands.add_typer(connections, name="connections", rich_help_panel=PANEL)


def _lists(context: typer.Context, has_options: bool) -> bool:
    """Options before a subcommand would not reach it, so they are refused rather than dropped."""
    if context.invoked_subcommand and has_options:
        raise typer.BadParameter(f"Put the options after `{context.invoked_subcommand}`.")
    return not context.invoked_subcommand


@workspaces.callback(invoke_without_command=True)
def _workspaces(context: typer.Context, as_json: AsJson = False) -> None:
    if _lists(context, as_json):
        list_workspaces(as_json)


@workspaces.command("list")
def list_workspaces(as_json: AsJson = False) -> None:
    """List the workspaces that the key reaches."""
    with connected(None, as_json) as session:
        items = session.workspaces()
    rows = [("suspended" if one["suspended_at"] else "active", one["name"], one["id"]) for one in items]
    show.listing(as_json, items, ["State", "Name", "Id"], rows, "There are no workspaces.")


@workspaces.command()
def create(name: str, as_json: AsJson = False) -> None:
    """Create a workspace and print its owner key. It takes the operator's token."""
    with connected(None, as_json) as session:
        created = session.root.post("/v1/workspaces", name=name)
    said = f"Created `{created['name']}` ({created['id']}). Its owner key is shown only this once:"
    show.answer(as_json, created, [said, created["api_key"]])


@connections.callback(invoke_without_command=True)
def _connections(context: typer.Context, workspace: Workspace = None, as_json: AsJson = False) -> None:
    if _lists(context, bool(workspace or as_json)):
        list_connections(workspace, as_json)


@connections.command("list")
def list_connections(workspace: Workspace = None, as_json: AsJson = False) -> None:
    """List connections, with the names that a sync's file can use."""
    with connected(workspace, as_json) as session:
        items = session.connections
    rows = [(one["kind"], one["name"], one["label"], one["id"]) for one in items]
    show.listing(as_json, items, ["Kind", "Name", "Account", "Id"], rows, "There are no connections.")


@commands.command(rich_help_panel=PANEL)
def usage(
    first: Annotated[str | None, typer.Option("--from", help="The first day, as 2030-06-01.")] = None,
    last: Annotated[str | None, typer.Option("--to", help="The last day, which is included.")] = None,
    workspace: Workspace = None,
    as_json: AsJson = False,
) -> None:
    """Show runs, delivered records and vendor calls by day (in UTC) and sync."""
    with connected(workspace, as_json) as session:
        api, path = (session.root, "/v1/admin/usage") if session.sees_all else (session.api, "/usage")
        items = list(api.items(path, **{"from": first, "to": last}))
        names = {one["id"]: one["name"] for one in session.workspaces()}
    figures = ("runs", "delivered", "vendor_calls")
    rows = [
        [one["day"], names.get(one["workspace_id"], one["workspace_id"]), one["sync_name"]]
        + [f"{one[figure]:,}" for figure in figures]
        for one in items
    ]
    if rows:
        rows.append(["Total", "", "", *(f"{sum(one[figure] for one in items):,}" for figure in figures)])
    headings = ["Day", "Workspace", "Sync", "Runs", "Delivered", "Vendor calls"]
    show.listing(as_json, items, headings, rows, "Nothing was used.")
