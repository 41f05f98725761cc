"""Routes for custom events. They have no id, so each one that arrives is another."""

import re

import orjson

from app.sandbox.brevo import writing
from app.sandbox.brevo.state import Event, State
from app.sandbox.brevo.values import clean_email
from app.sandbox.brevo.wire import Call, Refusal, iso, optional, parse_time, required, whole
from app.sandbox.brevo.writing import Change
from app.sandbox.wire import Answer

NAME = re.compile(r"[A-Za-z0-9_-]{1,255}")
MAX_PROPERTY_BYTES = 50_000
DEFAULT_SECONDS_BACK = 183 * 86_400


def create(state: State, call: Call) -> Answer:
    body, now = call.body, state.now()
    name, properties = required(body, "event_name", str), optional(body, "event_properties", dict, default={})
    if not all(map(NAME.fullmatch, (name, *properties))):
        raise Refusal("Names may hold only letters, digits, hyphens and underscores")
    # The official client's types have no decimal number here.
    mistyped = any(value is None or type(value) is float for value in properties.values())
    if mistyped or len(orjson.dumps(properties)) > MAX_PROPERTY_BYTES:
        raise Refusal("Invalid event_properties")
    date = parse_time(required(body, "event_date", str), "event_date") if "event_date" in body else now
    email = clean_email(required(required(body, "identifiers", dict), "email_id", str))
    change = Change(email, email_blocked=state.config.event_creates_blocked)
    contact = state.contacts.find("email", email) or writing.write(state, call.origin, None, change, now)
    shown = {
        "contact_id": contact.id,
        "event_name": name,
        "event_date": iso(date),
        "event_properties": properties,
    }
    state.events.append(Event(shown, email, not contact.email_blocked, date, now))
    return 204, None


def browse(state: State, call: Call) -> Answer:
    now, page = state.now(), call.page(100, 10_000)
    start, end = call.since("startDate"), call.since("endDate")
    if (start is None) != (end is None) or (start or 0) > (end or 0):
        raise Refusal("Pass both startDate and endDate, in that order")
    names = call.values("event_name")
    contacts = [whole(text, "contact_id") for text in call.values("contact_id")]
    found = [
        event
        for event in state.events
        if event.arrived + state.config.event_seconds <= now
        and (start or now - DEFAULT_SECONDS_BACK) <= event.date <= (end or now)
        and (not names or event.shown["event_name"] in names)
        and (not contacts or event.shown["contact_id"] in contacts)
    ]
    found.sort(key=lambda event: event.date)
    # The contract makes `events` optional.
    listed = {"events": [event.shown for event in page.of(found)]} if found else {}
    return 200, listed | {"count": len(found)}


ROUTES = {"POST /events": create, "GET /events": browse}
