"""Imports, which are accepted now and applied later, and the processes that report on them."""

import csv
import io
from dataclasses import dataclass

from app.sandbox.brevo import writing
from app.sandbox.brevo.routes.lists import add_list, known_lists
from app.sandbox.brevo.state import Process, State
from app.sandbox.brevo.values import EMAIL, PHONES, UNIQUE_ATTRIBUTES, clean_phone, from_cell, kept_values
from app.sandbox.brevo.wire import Call, Refusal, array, optional, required
from app.sandbox.brevo.writing import Change
from app.sandbox.wire import Answer, Json, Origin

MAX_BYTES = 10_000_000
CLASH_REPORTS = {
    "email": "duplicate_email_id",
    "EXT_ID": "duplicate_ext_id",
    "SMS": "duplicate_phone_id",
    "WHATSAPP": "duplicate_whatsapp_id",
    "LANDLINE_NUMBER": "duplicate_landline_number_id",
}
REPORTS = ("invalid_emails", "duplicate_contact_id", *CLASH_REPORTS.values())


@dataclass(frozen=True)
class Options:
    origin: Origin
    link: tuple[int, ...]
    update_existing: bool
    blanks_erase: bool
    email_blocked: bool | None
    sms_blocked: bool | None
    from_json: bool


def _csv_rows(state: State, text: str) -> list[Json]:
    try:
        header, *lines = csv.reader(io.StringIO(text, newline=""), delimiter=";")
    except csv.Error:
        raise Refusal("Invalid fileBody") from None
    names = [name.strip().upper() for name in header]
    rows = []
    for line in filter(None, lines):
        cells = dict(zip(names, line, strict=False))
        attributes = {
            name: from_cell(state.attributes[name], cell, state.config.date_format)
            for name, cell in cells.items()
            if name in state.attributes
        }
        rows.append({"email": cells.get("EMAIL"), "attributes": attributes})
    return rows


def _rows(state: State, body: Json) -> list[Json]:
    if "fileUrl" in body:
        raise Refusal("The sandbox fetches no URLs: send jsonBody or fileBody")
    if "jsonBody" in body:
        rows: list[Json] = array(body, "jsonBody", dict)
    else:
        rows = _csv_rows(state, required(body, "fileBody", str))
    for row in rows:
        row["attributes"] = optional(row, "attributes", dict, default={})
    if not any(row.get("email") or any(map(row["attributes"].get, UNIQUE_ATTRIBUTES)) for row in rows):
        raise Refusal("No valid contact info found in the import")
    return rows


def _target_lists(state: State, body: Json) -> tuple[int, ...]:
    if list_ids := array(body, "listIds", int):
        return known_lists(state, list_ids)
    if new := optional(body, "newList", dict):
        return (add_list(state, required(new, "listName", str), required(new, "folderId", int)),)
    raise Refusal("Either listIds or newList is required", "missing_parameter")


def _apply_row(state: State, options: Options, row: Json, link: tuple[int, ...], now: float) -> str | None:
    """Returns the report in which a row that was left out is listed. Not every such row has one."""
    config, email, given = state.config, row.get("email") or None, row["attributes"]
    if email is not None and not (type(email) is str and EMAIL.fullmatch(email)):
        return "invalid_emails"
    if not config.import_drops_bad_phone_rows:
        given = {k: v for k, v in given.items() if k not in PHONES or v == "" or clean_phone(v)}
    try:
        values = kept_values(state.attributes, given, blank_clears_any_type=True)
    except Refusal:
        return None
    if not options.blanks_erase and "" in values.values():
        values = {name: value for name, value in values.items() if value != ""}
    if email is None and not any(map(values.get, UNIQUE_ATTRIBUTES)):
        return "invalid_emails"

    change = Change(email and email.lower(), values, options.email_blocked, options.sms_blocked, link)
    target = None
    if held := writing.holders(state, change):
        target = writing.upsert_target(state, change, held)
        for name in writing.clashes(held, target):
            if name not in PHONES or config.import_drops_bad_phone_rows:
                return CLASH_REPORTS[name]
            del values[name]
    if target is not None and not options.update_existing:
        return None
    if target is not None and options.from_json and False in values.values():
        # In jsonBody, false does not overwrite true.
        stored = target.attributes()
        change.attributes = {k: v for k, v in values.items() if v is not False or k not in stored}
    writing.write(state, options.origin, target, change, now)
    return None


def _apply(state: State, process: Process, options: Options, rows: list[Json], outcome: str) -> None:
    link, now = tuple(list_id for list_id in options.link if list_id in state.lists), state.now()
    for row in rows:
        if report := _apply_row(state, options, row, link, now):
            process.reports.setdefault(report, []).append(str(row.get("email") or ""))
    process.outcome = outcome


def start(state: State, call: Call) -> Answer:
    if len(call.raw) > MAX_BYTES:
        raise Refusal("The import is larger than 10 MB")
    body, line = call.body, f"{call.origin.route} "
    rows = _rows(state, body)
    unblocked = False if state.config.import_lifts_blocks else None
    options = Options(
        origin=call.origin,
        update_existing=optional(body, "updateExistingContacts", bool, default=True),
        blanks_erase=optional(body, "emptyContactsAttributes", bool, default=False),
        email_blocked=optional(body, "emailBlacklist", bool) or unblocked,
        sms_blocked=optional(body, "smsBlacklist", bool) or unblocked,
        from_json="jsonBody" in body,
        link=_target_lists(state, body),
    )
    seconds, outcome = state.config.import_seconds, "completed"
    if fault := state.faults.take(line, "slow_import"):
        seconds = fault.args.get("seconds", 3600)
    if fault := state.faults.take(line, "dropped_rows"):
        emails = fault.args.get("emails")
        if emails is None:
            del rows[:: fault.args.get("every", 10)]
        else:
            lost = {email.lower() for email in emails}
            rows = [row for row in rows if str(row.get("email")).lower() not in lost]
    if fault := state.faults.take(line, "failed_import"):
        rows, outcome = rows[: fault.args.get("rows", 0)], fault.args.get("status", "failed")

    process = Process(next(state.ids), state.now(), state.now() + seconds)
    state.processes[process.id] = process
    state.faults.schedule(seconds, lambda: _apply(state, process, options, rows, outcome))
    return 202, {"processId": process.id}


def status(state: State, process: Process) -> str:
    if process.outcome is not None:
        return process.outcome
    progress = (state.now() - process.started) / max(process.ends - process.started, 0.001)
    return "queued" if progress < 1 / 3 else "in_process" if progress < 2 / 3 else "processing"


def _shown(state: State, call: Call, process: Process) -> Json:
    shown: Json = {"id": process.id, "name": "IMPORTUSER", "status": status(state, process)}
    if process.outcome == "completed":
        root = str(call.url.with_query(None)).rpartition("/v3/")[0]
        folder = f"{root}/reports/{state.organization_id}/{process.id}"
        links = {name: f"{folder}/{name}.csv" if name in process.reports else None for name in REPORTS}
        shown["info"] = {"import": links}
    return shown


def browse(state: State, call: Call) -> Answer:
    processes = call.page(10, 50).of(list(state.processes.values()))
    return 200, {"processes": [_shown(state, call, p) for p in processes], "count": len(state.processes)}


def read(state: State, call: Call) -> Answer:
    process = state.processes.get(call.id("processId"))
    if process is None:
        raise Refusal("Process ID does not exist", status=404)
    return 200, _shown(state, call, process)


ROUTES = {"POST /contacts/import": start, "GET /processes": browse, "GET /processes/{processId}": read}
