"""What a file would do to a sync, and doing it."""

import json
from dataclasses import dataclass
from pathlib import Path

from app.cli import show
from app.cli.failure import Exit, Failure
from app.cli.files import syncfile
from app.cli.progress import follow
from app.cli.session import Session
from app.client import Api, Json, Refused

_SAMPLE_SHOWN = 10
_REQUEST_SHOWN = 500


@dataclass(frozen=True)
class SyncPlan:
    body: Json
    # As it was before the preview. None if the file makes a new one.
    sync: Json | None
    preview: Json

    @property
    def publishes(self) -> bool:
        return (
            self.sync is None
            or self.sync["state"] == "draft"
            or self.sync["digest"] != self.preview["digest"]
            or any(change["path"].startswith("rule") for change in self.preview["changes"])
        )

    @property
    def action(self) -> str:
        if self.sync is None:
            return "create"
        if self.publishes:
            return "publish"
        return "update" if self.preview["changes"] else "none"

    @property
    def ends_a_pause(self) -> bool:
        return self.sync is not None and self.sync["state"] == "paused" and self.publishes

    def as_json(self) -> Json:
        return {"action": self.action, "sync_id": self.sync and self.sync["id"]} | self.preview


def make(session: Session, path: Path, target: str | None) -> SyncPlan:
    file, body = syncfile.read(path)
    body = syncfile.with_connection_ids(file, body, session.connections)
    body = syncfile.with_list_ids(file, body, session.connections, session.choices)
    sync = session.sync(target) if target else session.sync_named(body["name"])
    try:
        preview = session.api.send("POST", "/previews", body | {"sync_id": sync and sync["id"]})
    except Refused as error:
        if not (causes := error.problem.get("errors")):
            raise
        raise Failure(error.code, *(file.locate(one["field"], one["message"]) for one in causes)) from None
    return SyncPlan(body, sync, preview)


def _compact(value: object) -> str:
    return json.dumps(value, ensure_ascii=False)


def change_line(change: Json) -> str:
    return f"{change['path']}: {_compact(change['before'])} -> {_compact(change['after'])}"


def describe(plan: SyncPlan) -> None:
    preview, name = plan.preview, plan.body["name"]
    headlines = {
        "create": f"`{name}` is new, and would be published with schedule {_compact(preview['schedule'])}.",
        "publish": f"`{name}` would be published{', which ends its pause' if plan.ends_a_pause else ''}.",
        "update": f"`{name}` would change, and keep its published rule.",
        "none": f"`{name}` is as the file says.",
    }
    show.line(headlines[plan.action])
    for change in preview["changes"]:
        show.line(f"  {change_line(change)}")
    show.line()
    rows = [
        (one["outcome"], one["id"], one["reason"] or _compact(one["payload"]))
        for one in preview["sample"][:_SAMPLE_SHOWN]
    ]
    show.table(["Outcome", "Record", "Reason or payload"], rows, "The source gave no records.")
    for request in preview["requests"][:1] + [one for one in preview["requests"] if one["op"] == "delete"]:
        show.line(f"{request['method']} {request['url']} {request['body'] or ''}"[:_REQUEST_SHOWN])
    total = preview["counts"]["total"]
    in_all = "" if total is None else f" The source has {total:,}."
    show.line(f"Sample: {show.counts(preview['counts'])}.{in_all}")
    for finding in show.findings(preview["warnings"]):
        show.line(finding)
    show.line(f"Digest: {preview['digest']}")


def dry_run(api: Api, plan: SyncPlan) -> Json:
    """A run belongs to a sync, so a new one is a draft for as long as this takes."""
    sync = plan.sync or api.send("POST", "/syncs", plan.body)
    path, run = f"/syncs/{sync['id']}", None
    try:
        run = api.post(f"{path}/runs", kind="plan", rule=plan.body["rule"])
        return follow(api, run, None)
    except KeyboardInterrupt:
        if run:
            api.post(f"/runs/{run['id']}/cancel")
        raise
    finally:
        if plan.sync is None:
            api.request("DELETE", path)


def require_publishable(plan: SyncPlan, digest: str | None, *, resume: bool) -> None:
    preview = plan.preview
    if digest not in (None, preview["digest"]):
        raise Failure(
            "digest_differs",
            f"The digest is now {preview['digest']}, not {digest}, so nothing was published. "
            "The rule, its default mapping or an account has changed. Plan it again.",
        )
    if plan.publishes and not preview["publishable"]:
        blockers = [one["message"] for one in preview["warnings"] if one["blocking"]]
        raise Failure("preview_blocked", *blockers, "Nothing was changed.", status=Exit.BAD_NEWS)
    if plan.ends_a_pause and not resume:
        raise Failure("sync_paused", "The sync is paused, and publishing would start it. Give --resume.")


def carry_out(api: Api, plan: SyncPlan, leftovers: str | None) -> Json:
    body = plan.body | {"schedule": plan.preview["schedule"]}
    return save(api, body, plan.sync, plan.preview["digest"] if plan.publishes else None, leftovers)


def save(api: Api, body: Json, stored: Json | None, digest: str | None, leftovers: str | None) -> Json:
    """Publishes where there is a digest. It is refused if `stored` is no longer what the server has."""
    sync = stored or api.send("POST", "/syncs", body)
    path = f"/syncs/{sync['id']}"
    if digest:
        published = body | {"digest": digest, "leftovers": leftovers}
        saved: Json = api.send("POST", f"{path}/apply", published, sync["revision"])
    else:
        # A policy is merged, so what the new one leaves out is unset by name.
        policy = dict.fromkeys(sync["policy"]) | body["policy"]
        unpublished = {"name": body["name"], "schedule": body["schedule"], "policy": policy}
        saved = api.send("PATCH", path, unpublished, sync["revision"])
    return saved
