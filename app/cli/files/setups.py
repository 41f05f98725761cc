"""Plans a folder for all of its workspaces, shows the plan, and carries it out."""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import TypeVar

from app.cli import show
from app.cli.failure import Failure
from app.cli.files import folder, planning
from app.cli.files.folder import KINDS, Errors, Item
from app.cli.files.workspace_plan import WorkspacePlan, find_workspace
from app.cli.outcome import as_failure
from app.cli.session import Session
from app.client import Json

T = TypeVar("T")

_AT_ONCE = 4
_CHANGES = ("create", "update", "publish", "delete")
_PARTLY = "Part of the folder may have been applied. Applying it again does the rest."


def _each(items: Iterable[T], work: Callable[[T], object]) -> None:
    """A failure, or Ctrl-C, starts no more."""
    pool = ThreadPoolExecutor(_AT_ONCE)
    try:
        list(pool.map(work, items))
    finally:
        pool.shutdown(cancel_futures=True)


def make(session: Session, root: Path, *, keep_secrets: bool) -> list[WorkspacePlan]:
    """Raises with every mistake that it finds in any workspace."""
    plans, errors = [], Errors()
    wanted = folder.read(root, session.chosen, keep_secrets=keep_secrets)
    workspaces = session.workspaces()
    for one in wanted:
        with errors.caught():
            if one.name is None:
                workspace: Json | None = session.api.get("")
            else:
                workspace = find_workspace(one, workspaces, may_create=session.is_operator)
            plans.append(WorkspacePlan(one, session.root, workspace, session.nameable))
    _each(plans, lambda plan: plan.make(errors))
    for plan in plans:
        if "quotas" in plan.settings and not session.is_operator:
            errors.add("Only the operator can change a workspace's quotas.", plan.name)
    errors.raise_any()
    return plans


def steps(plan: WorkspacePlan, *, prune: bool) -> Iterator[Json]:
    """One for the workspace, one for each item, and one for each thing that the folder does not have."""
    stored = plan.workspace
    changes = (
        [{"path": key, "before": stored[key], "after": value} for key, value in plan.settings.items()]
        if stored
        else []
    )
    action = "create" if stored is None else "update" if changes else "none"
    yield {"kind": "workspace", "name": plan.name, "action": action, "changes": changes, "warnings": []}
    for kind in KINDS:
        for item in plan.wanted.of(kind):
            said = {key: item.step[key] for key in ("action", "changes", "warnings")}
            yield {"kind": kind[:-1], "name": item.name, "file": str(item.file.path)} | said
        for one in plan.extra[kind]:
            action = "delete" if prune else "keep"
            yield {"kind": kind[:-1], "name": one["name"], "action": action, "changes": [], "warnings": []}


def totals(plans: Sequence[WorkspacePlan], *, prune: bool) -> dict[str, int]:
    counted = Counter(step["action"] for plan in plans for step in steps(plan, prune=prune))
    return {action: counted[action] for action in (*_CHANGES, "wait", "keep", "none")}


def changes_anything(plans: Sequence[WorkspacePlan], *, prune: bool) -> bool:
    return any(map(totals(plans, prune=prune).get, _CHANGES))


def as_json(plans: Sequence[WorkspacePlan], *, prune: bool) -> Json:
    workspaces = [
        {
            "name": plan.name,
            "id": plan.workspace and plan.workspace["id"],
            "steps": list(steps(plan, prune=prune)),
        }
        for plan in plans
    ]
    return {"totals": totals(plans, prune=prune), "workspaces": workspaces}


def describe(plans: Sequence[WorkspacePlan], *, prune: bool) -> None:
    for plan in plans:
        shown = [step for step in steps(plan, prune=prune) if step["action"] != "none"]
        if shown:
            show.line(f"{plan.name}:")
        for step in shown:
            remark = ", which the folder does not have" if step["action"] in ("keep", "delete") else ""
            show.line(f"  {step['action']} {step['kind']} `{step['name']}`{remark}")
            for text in (*map(planning.change_line, step["changes"]), *show.findings(step["warnings"])):
                show.line(f"    {text}")
    counted = totals(plans, prune=prune)
    parts = [f"{count:,} to {action}" for action, count in counted.items() if count and action != "none"]
    show.line(", ".join([*parts, f"{counted['none']:,} unchanged."]))


def ending_a_pause(plans: Sequence[WorkspacePlan]) -> list[str]:
    published = ((plan, item) for plan in plans for item in plan.doing("syncs", "publish"))
    return [
        f"{plan.name} / {item.name}" for plan, item in published if (item.stored or {})["state"] == "paused"
    ]


def carry_out(plans: Sequence[WorkspacePlan], *, prune: bool, leftovers: str | None) -> None:
    """A workspace's channels come before its syncs, so that no sync runs with nobody to alert."""
    errors = Errors()

    def attempt(plan: WorkspacePlan, item: Item | None, work: Callable[[], object]) -> None:
        try:
            with as_failure():
                work()
        except Failure as failure:
            line = item.file.locate("", failure.lines[0]) if item else failure.lines[0]
            errors.add(line, plan.name, unavailable=failure.code == "unavailable")

    def publish(job: tuple[WorkspacePlan, Item]) -> None:
        plan, item = job
        body = item.body | {"schedule": item.step["schedule"]}
        attempt(
            plan, item, lambda: planning.save(plan.api, body, item.stored, item.step["digest"], leftovers)
        )

    _each(plans, lambda plan: attempt(plan, None, lambda: _prepare(plan, errors)))
    errors.raise_any(_PARTLY)
    _each([(plan, item) for plan in plans for item in plan.doing("syncs", *_CHANGES)], publish)
    errors.raise_any(_PARTLY)
    if prune:
        _each(plans, lambda plan: attempt(plan, None, lambda: _prune(plan)))
    errors.raise_any(_PARTLY)


def _prepare(plan: WorkspacePlan, errors: Errors) -> None:
    if plan.workspace is None:
        plan.workspace = plan.root.send("POST", "/v1/workspaces", plan.settings)
    elif plan.settings:
        plan.api.send("PATCH", "", plan.settings)
    for item in plan.doing("connections", "create"):
        item.stored = plan.api.send("POST", "/connections", item.body)
    for item in plan.doing("connections", "update"):
        body: Json = {"config": {}} | _without(item.body, "kind")
        if not any(change["path"] != "name" for change in item.step["changes"]):
            body = {"name": item.name}
        plan.api.send("PATCH", f"/connections/{item.id}", body)
    for item in plan.doing("channels", "create"):
        item.stored = plan.api.send("POST", "/channels", _without(item.body, "enabled"))
        if "enabled" in item.body:
            plan.api.send("PATCH", f"/channels/{item.id}", {"enabled": item.body["enabled"]})
    for item in plan.doing("channels", "update"):
        changed = {
            change["path"]: item.body.get(change["path"], change["after"]) for change in item.step["changes"]
        }
        plan.api.send("PATCH", f"/channels/{item.id}", changed)
    plan.preview_again(errors)


def _prune(plan: WorkspacePlan) -> None:
    for kind in reversed(KINDS):
        for one in plan.extra[kind]:
            plan.api.request("DELETE", f"/{kind}/{one['id']}")


def _without(body: Json, key: str) -> Json:
    return {name: value for name, value in body.items() if name != key}
