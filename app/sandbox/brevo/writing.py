"""The one way in which a contact changes, whichever route asks for it."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import lru_cache

import orjson

from app.sandbox.brevo.state import State
from app.sandbox.brevo.store import Contact
from app.sandbox.brevo.values import PHONES, UNIQUE_ATTRIBUTES
from app.sandbox.brevo.wire import Refusal
from app.sandbox.wire import Json, Origin

BY_ADMIN = "adminUnsubscription"


@dataclass(slots=True)
class Change:
    """None leaves a field alone. An attribute set to "" is cleared."""

    email: str | None = None
    attributes: Json = field(default_factory=dict)
    email_blocked: bool | None = None
    sms_blocked: bool | None = None
    link: tuple[int, ...] = ()
    unlink: tuple[int, ...] = ()
    # What the contact's statistics call this change, if it blocks email.
    cause: str = BY_ADMIN


def holders(state: State, change: Change) -> dict[str, Contact]:
    """The contacts that hold the change's identifiers now."""
    found = {}
    if contact := state.contacts.find("email", change.email):
        found["email"] = contact
    for name in UNIQUE_ATTRIBUTES:
        if name in change.attributes and (contact := state.contacts.find(name, change.attributes[name])):
            found[name] = contact
    return found


def upsert_target(state: State, change: Change, held: dict[str, Contact]) -> Contact | None:
    if "email" in held:
        return held["email"]
    if "EXT_ID" in held and (change.email is None or state.config.ext_id_renames):
        return held["EXT_ID"]
    if change.email is None:
        return next((held[name] for name in PHONES if name in held), None)
    return None


def clashes(held: dict[str, Contact], target: Contact | None) -> list[str]:
    return [name for name, contact in held.items() if contact is not target]


def clash_refusal(names: Sequence[str], verb: str, code: str) -> Refusal:
    message = f"Unable to {verb} contact, {' or '.join(names)} is already associated with another Contact"
    return Refusal(message, code, clashes=names)


@lru_cache(maxsize=1024)
def _memberships(held: tuple[int, ...], link: tuple[int, ...], unlink: tuple[int, ...]) -> tuple[int, ...]:
    return tuple(sorted({*held, *link}.difference(unlink)))


def write(
    state: State, origin: Origin, before: Contact | None, change: Change, now: float, quietly: bool = False
) -> Contact:
    """Create or update a contact. The caller has ruled out clashes. `quietly` keeps `modifiedAt`."""
    if before is None:
        contact_id, created = len(state.contacts.rows), now
        email, email_blocked, sms_blocked = None, False, False
        list_ids: tuple[int, ...] = ()
        attributes = change.attributes
    else:
        contact_id, email, _, email_blocked, sms_blocked, list_ids, created, _ = before
        attributes = before.attributes() | change.attributes
    if "" in attributes.values():
        attributes = {name: value for name, value in attributes.items() if value != ""}

    if email_blocked and email is not None and change.email not in (None, email):
        # Brevo resubscribes a blocked contact whose address changes.
        email_blocked = bool(change.email_blocked) and state.config.block_survives_rename
    elif change.email_blocked is not None:
        email_blocked = change.email_blocked

    newly_blocked = email_blocked and not (before and before.email_blocked)
    # A person can still follow an old unsubscribe link, or complain, while blocked.
    if newly_blocked or change.cause != BY_ADMIN:
        state.blocks.setdefault(contact_id, []).append((change.cause, now))

    after = Contact(
        contact_id,
        change.email or email,
        orjson.dumps(attributes).decode(),
        email_blocked,
        sms_blocked if change.sms_blocked is None else change.sms_blocked,
        _memberships(list_ids, change.link, change.unlink),
        created,
        now,
    )
    if before and (quietly or (after[:-1] == before[:-1] and not state.config.noop_moves_modified_at)):
        after = after._replace(modified=before.modified)
    state.contacts.put(after, attributes)
    state.record(origin, "contact", before, after)
    return after


def delete(state: State, origin: Origin, contact: Contact) -> None:
    state.contacts.delete(contact.id)
    state.record(origin, "contact", contact, None)
