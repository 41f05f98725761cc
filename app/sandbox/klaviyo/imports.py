"""Bulk imports: checked at once, applied later, and in no promised order."""

from functools import partial

import orjson

from app.sandbox.klaviyo.profiles import MOST_BYTES, Edit, edited, parse_edit
from app.sandbox.klaviyo.state import Job, State
from app.sandbox.klaviyo.wire import Call, Refusal, resource_at, rows_at, stamp
from app.sandbox.wire import Answer, Json, Origin

MOST_ROWS = 10_000
KEPT_SECONDS = 7 * 86400
KIND = "profile-bulk-import-job"


def start_import(state: State, call: Call) -> Answer:
    data = resource_at(call.body().get("data"), "/data", KIND, ("profiles",))
    rows = rows_at(data["attributes"].get("profiles"), "/data/attributes/profiles", MOST_ROWS)
    edits = []
    for pointer, row in rows:
        if len(orjson.dumps(row)) > MOST_BYTES:
            raise Refusal("This profile is larger than 100KB.", pointer=pointer)
        edits.append((pointer, row, parse_edit(row, pointer, bulk=True)))
    named = ((data.get("relationships") or {}).get("lists") or {}).get("data") or []
    list_ids = [state.known_list(item.get("id"), 400).id for item in named]
    job = Job(next(state.numbers), state.now(), len(edits))
    state.jobs[job.id] = job

    seconds, status = state.config.import_seconds, "complete"
    if fault := state.faults.take(call.origin.route, "slow_import", "cancelled_import", "dropped_rows"):
        if fault.kind == "slow_import":
            seconds = fault.args.get("seconds", 3600)
        elif fault.kind == "cancelled_import":
            status, edits = "cancelled", edits[: fault.args.get("rows", 0)]
        else:
            edits = [row for row in edits if row[2].fields.get("email") not in fault.args["emails"]]
            job.completed = job.total - len(edits)
    state.faults.schedule(seconds, partial(_run, state, call.origin, job, edits, list_ids, status))
    return 202, {"data": _show(state, call, job)}


def _run(
    state: State, origin: Origin, job: Job, edits: list[tuple[str, Json, Edit]], lists: list[str], status: str
) -> None:
    for pointer, row, edit in edits:
        try:
            profile = edited(state, edit)
        except Refusal as refusal:
            error = {name: refusal.body["errors"][0][name] for name in ("code", "title", "detail")}
            job.errors.append(error | {"source": {"pointer": pointer}, "original_payload": row["attributes"]})
            continue
        for list_id in lists:
            profile = state.joined(profile, list_id, state.config.import_starts_flows)
        state.save(origin, profile)
        job.completed += 1
    job.status, job.ended = status, state.now()


def _show(state: State, call: Call, job: Job) -> Json:
    started = job.ended is not None or state.now() >= job.created + 1
    attributes = {
        "status": "processing" if started and job.ended is None else job.status,
        "created_at": stamp(job.created),
        "started_at": stamp(job.created) if started else None,
        "completed_at": stamp(job.ended),
        "expires_at": stamp(job.created + KEPT_SECONDS),
        "total_count": job.total,
        "completed_count": job.completed,
        "failed_count": len(job.errors),
    }
    return {"type": KIND, "id": job.id, "attributes": attributes, "links": call.link(f"{KIND}s/{job.id}")}


def _job(state: State, call: Call) -> Job:
    job = state.jobs.get(call.path["id"])
    if job is None or state.now() > job.created + KEPT_SECONDS:
        raise Refusal(f"A job with id {call.path['id']} does not exist.", 404)
    return job


def read_import(state: State, call: Call) -> Answer:
    return 200, {"data": _show(state, call, _job(state, call))}


def read_imports(state: State, call: Call) -> Answer:
    shown = [(job.number, _show(state, call, job)) for job in state.jobs.values()]
    for condition in call.conditions({"status": ("any", "equals")}):
        shown = [pair for pair in shown if pair[1]["attributes"]["status"] in condition.values]
    page, links = call.page(shown, lambda pair: pair[0])
    return 200, {"data": [job for _, job in page], "links": links}


def read_import_errors(state: State, call: Call) -> Answer:
    job = _job(state, call)
    page, links = call.page(list(enumerate(job.errors)), lambda pair: pair[0])
    own = {"links": {"self": links["self"]}}
    errors = [{"type": "import-error", "id": f"{job.id}-{n}", "attributes": error} | own for n, error in page]
    return 200, {"data": errors, "links": links}
