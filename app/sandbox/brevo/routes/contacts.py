"""Routes for single contacts, and listings of contacts."""

import re

from app.sandbox.brevo import writing
from app.sandbox.brevo.routes.lists import known_lists
from app.sandbox.brevo.state import State
from app.sandbox.brevo.store import Contact, Selection
from app.sandbox.brevo.values import PHONES, UNIQUE_ATTRIBUTES, clean_email, clean_phone, kept_values
from app.sandbox.brevo.wire import Call, Refusal, array, iso, not_found, optional, whole
from app.sandbox.brevo.writing import Change
from app.sandbox.wire import Answer, Json, Origin

ACCOUNT_EMAIL = "owner@brevo-account.example"
STATISTICS_SECONDS = 90 * 86_400
IDENTIFIER_TYPES = {
    "email_id": "email",
    "ext_id": "EXT_ID",
    "phone_id": "SMS",
    "whatsapp_id": "WHATSAPP",
    "landline_number_id": "LANDLINE_NUMBER",
}
EQUALS = re.compile(r'equals\((\w+),\s*"?(.*?)"?\)')


def _change(state: State, body: Json, email: object) -> Change:
    given = optional(body, "attributes", dict, default={})
    if ext_id := optional(body, "ext_id", str):
        given = given | {"EXT_ID": ext_id}
    return Change(
        email=None if email is None else clean_email(email),
        attributes=kept_values(state.attributes, given, state.config.blank_clears_any_type),
        email_blocked=optional(body, "emailBlacklisted", bool),
        sms_blocked=optional(body, "smsBlacklisted", bool),
        link=known_lists(state, array(body, "listIds", int)),
    )


def _merge(state: State, origin: Origin, contacts: set[Contact]) -> Contact:
    """`forceMerge` deletes all but the most recently modified."""
    *losers, survivor = sorted(contacts, key=lambda contact: (contact.modified, contact.id))
    for loser in losers:
        writing.delete(state, origin, loser)
    return survivor


def upsert(state: State, origin: Origin, body: Json) -> tuple[Contact, bool]:
    """The contact as written, and whether it is new."""
    change = _change(state, body, body.get("email"))
    if change.email is None and not any(change.attributes.get(name) for name in UNIQUE_ATTRIBUTES):
        raise Refusal("One of email, SMS or ext_id is required", "missing_parameter")
    held = writing.holders(state, change)
    target = writing.upsert_target(state, change, held) if optional(body, "updateEnabled", bool) else None
    if names := writing.clashes(held, target):
        if not optional(body, "forceMerge", bool):
            # Brevo uses either code for a clash: only the metadata can be relied on.
            if target is None:
                raise writing.clash_refusal(names, "create", "duplicate_parameter")
            raise writing.clash_refusal(names, "update", "invalid_parameter")
        target = _merge(state, origin, set(held.values()))
    return writing.write(state, origin, target, change, state.now()), target is None


def create(state: State, call: Call) -> Answer:
    contact, is_new = upsert(state, call.origin, call.body)
    if is_new or call.body.get("getId"):
        return 201 if is_new else 200, {"id": contact.id}
    return 204, None


def _addressed(state: State, call: Call) -> Contact:
    value = call.params["identifier"]
    kind = call.url.query.get("identifierType", "contact_id" if value.isdigit() else "email_id")
    if kind == "contact_id":
        contact = state.contacts.get(whole(value, "identifier"))
    elif kind in IDENTIFIER_TYPES:
        name = IDENTIFIER_TYPES[kind]
        value = value.lower() if name == "email" else value
        contact = state.contacts.find(name, clean_phone(value) if name in PHONES else value)
    else:
        raise Refusal("Invalid identifierType")
    if contact is None:
        raise not_found("Contact")
    return contact


def _statistics(state: State, contact: Contact) -> Json:
    events: Json = {}
    for kind, at in state.blocks.get(contact.id, ()):
        if at > state.now() - STATISTICS_SECONDS:
            campaign = {} if kind == writing.BY_ADMIN else {"campaignId": 1}
            events.setdefault(kind, []).append(campaign | {"eventTime": iso(at)})
    unsubscriptions = {kind: events.pop(kind, []) for kind in ("userUnsubscription", writing.BY_ADMIN)}
    return events | {"unsubscriptions": unsubscriptions} if any(unsubscriptions.values()) else events


def read(state: State, call: Call) -> Answer:
    contact = _addressed(state, call)
    return 200, contact.wire() | {"statistics": _statistics(state, contact)}


def update(state: State, call: Call) -> Answer:
    target, body = _addressed(state, call), call.body
    change = _change(state, body, optional(body, "attributes", dict, default={}).get("EMAIL"))
    change.unlink = known_lists(state, array(body, "unlinkListIds", int))
    held = writing.holders(state, change)
    if names := writing.clashes(held, target):
        if not optional(body, "forceMerge", bool):
            raise writing.clash_refusal(names, "update", "duplicate_parameter")
        target = _merge(state, call.origin, {target, *held.values()})
    writing.write(state, call.origin, target, change, state.now())
    return 204, None


def delete(state: State, call: Call) -> Answer:
    contact = _addressed(state, call)
    if contact.email == ACCOUNT_EMAIL:
        raise Refusal("You cannot delete a registered email contact", "method_not_allowed", 405)
    writing.delete(state, call.origin, contact)
    return 204, None


def _listing(contacts: list[Contact], count: int) -> Answer:
    return 200, {"contacts": [contact.wire() for contact in contacts], "count": count}


def browse(state: State, call: Call) -> Answer:
    page, query = call.page(50, 1000), call.url.query
    if "segmentId" in query:
        raise Refusal("Pass listIds or segmentId, not both") if "listIds" in query else not_found("Segment")
    equals = EQUALS.fullmatch(query.get("filter", ""))
    if "filter" in query and equals is None:
        raise Refusal("Invalid filter")
    selection = Selection(
        frozenset(known_lists(state, [whole(text, "listIds") for text in call.values("listIds")])),
        call.since("modifiedSince"),
        call.since("createdSince"),
        (equals[1], equals[2]) if equals else None,
    )
    if not (ids := [whole(text, "ids") for text in call.values("ids")]):
        listed, count = state.contacts.page(selection, page)
        if not state.config.count_is_filtered:
            count = state.contacts.page(selection._replace(modified_since=None), page)[1]
        return _listing(listed, count)
    if len(ids) > 20:
        raise Refusal("ids must hold at most 20 items", "out_of_range")
    found = [c for i in sorted(set(ids)) if (c := state.contacts.get(i)) and selection.holds(c)]
    return _listing(page.of(found), len(found))


def browse_list(state: State, call: Call) -> Answer:
    selection = Selection(frozenset(known_lists(state, [call.id("listId")])), call.since("modifiedSince"))
    return _listing(*state.contacts.page(selection, call.page(50, 500)))


ROUTES = {
    "GET /contacts": browse,
    "POST /contacts": create,
    "GET /contacts/lists/{listId}/contacts": browse_list,
    "GET /contacts/{identifier}": read,
    "PUT /contacts/{identifier}": update,
    "DELETE /contacts/{identifier}": delete,
}
