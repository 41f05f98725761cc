"""Upserts one call at a time, which gives the exact error, and changes of address."""

from collections import Counter
from collections.abc import Awaitable, Callable, Mapping, Sequence
from contextlib import suppress
from datetime import datetime
from functools import partial
from typing import Any, NamedTuple

from app.connectors.brevo.client import Reply
from app.connectors.brevo.contacts.attributes import PHONES
from app.connectors.brevo.contacts.calls import ListCalls, attributes_of, flags
from app.connectors.brevo.contacts.stored import BY_STAFF, BY_THE_PERSON, Raw, blocks, comparable, opt_outs
from app.contract import IN_DOUBT, Channel, Outcome
from app.kit.audience import Upsert
from app.kit.http import Stale, each

Body = dict[str, Any]

_REREADS = 3


class _Sent(NamedTuple):
    reply: Reply
    # As Brevo took them, and why that is less than was meant.
    attributes: Body
    notes: list[str]


async def upsert_all(calls: ListCalls, upserts: Sequence[Upsert]) -> list[Upsert]:
    """Returns those that arrived and still show a value which they were to clear."""
    touched = Counter(email for upsert in upserts for email in (upsert.address, *upsert.former))
    shared = {one: None for one in upserts if any(touched[email] > 1 for email in (one.address, *one.former))}
    uncleared: list[Upsert] = []

    async def send(upsert: Upsert) -> None:
        if any(attributes_of(upsert)[name] == "" for name in await _upsert(calls, upsert)):
            uncleared.append(upsert)

    await each(shared, send, width=1)
    await each([upsert for upsert in upserts if upsert not in shared], send)
    return uncleared


async def _upsert(calls: ListCalls, upsert: Upsert) -> list[str]:
    """A rename that has had to wait starts again from its read, though not for ever."""
    for _ in range(_REREADS):
        with suppress(Stale):
            return await _attempt(calls, upsert, promptly=True)
    return await _attempt(calls, upsert, promptly=False)


async def _attempt(calls: ListCalls, upsert: Upsert, promptly: bool) -> list[str]:
    """Each step leaves a state from which all of them can run again. Returns the attributes not stored.

    Brevo resubscribes a blocked contact whose address changes, and has no conditional write. So the old
    contact is read last thing before a rename, and a block that the rename lifted all the same is restored.
    """
    directory, block = calls.directory, upsert.block
    taken = await directory.contact(upsert.address) if upsert.former and not upsert.rename_from else None
    olds = {email: contact for email in upsert.former if (contact := await directory.contact(email))}
    known = opt_outs(BY_THE_PERSON + BY_STAFF, taken, *olds.values())
    renamed = olds.get(upsert.rename_from or "")
    if renamed:
        block |= blocks(renamed) & ~upsert.unblock
    if len(olds) < len(upsert.former) and opt_outs(BY_THE_PERSON, taken, *olds.values()):
        # An unconfirmed rename may have landed, and lifted the block that one of these set.
        block |= Channel.EMAIL & ~upsert.unblock
    body = {"attributes": attributes_of(upsert), "listIds": [calls.list_id]}
    body |= flags(upsert.unblock, blocked=False) | flags(block)

    may_rename = renamed and Channel.EMAIL not in blocks(renamed)
    sent = await _rename(calls, upsert, body, promptly) if may_rename else None
    sent = sent or await _write(calls, upsert, body, olds)
    if sent is None:
        return []
    upsert.blocked_after = block
    if not upsert.former:
        upsert.outcome = _arrived(sent.notes)
    return await _read_back(calls, upsert, sent, known)


def _arrived(notes: Sequence[str]) -> Outcome:
    return Outcome("delivered", " ".join(notes) or None)


async def _rename(calls: ListCalls, upsert: Upsert, body: Body, promptly: bool) -> _Sent | None:
    assert upsert.rename_from
    rename = partial(calls.update, upsert, upsert.rename_from, promptly=promptly)
    sent = await _send(rename, body | {"attributes": body["attributes"] | {"EMAIL": upsert.address}})
    return sent if sent.reply.ok else None


async def _write(calls: ListCalls, upsert: Upsert, body: Body, olds: Mapping[str, Raw]) -> _Sent | None:
    """None, with the upsert rejected, if Brevo refuses it or will not unlist a contact that kept its name."""
    for email, contact in olds.items():
        if phones := _same_phones(body["attributes"], contact):
            await calls.update(upsert, email, {"attributes": dict.fromkeys(phones, "")})
    sent = await _send(partial(calls.upsert, upsert, upsert.address), body)
    if not sent.reply.ok:
        upsert.outcome = sent.reply.rejection("contact")
        return None
    if upsert.rename_from and upsert.rename_from in olds:
        reply = await calls.update(upsert, upsert.rename_from, {"unlinkListIds": [calls.list_id]})
        if not reply.ok and reply.status != 404:
            upsert.outcome = reply.rejection("removal of the old address")
            return None
    return sent


async def _read_back(calls: ListCalls, upsert: Upsert, sent: _Sent, known: set[tuple[str, str]]) -> list[str]:
    lost: list[str] = []
    if sent.reply.status != 201 and (stored := await calls.directory.contact(upsert.address)):
        if lost := calls.directory.differences(sent.attributes, stored):
            sent.notes.append(f"Brevo accepted the contact but shows another value for {', '.join(lost)}.")
        # A block that a rename lifted shows only in the contact's history.
        lifted_by_rename = upsert.former and (
            Channel.EMAIL in upsert.blocked_after or opt_outs(BY_THE_PERSON + BY_STAFF, stored) - known
        )
        upsert.blocked_after = blocks(stored)
        if (
            lifted_by_rename or _lifted_too_much(upsert, stored)
        ) and Channel.EMAIL not in upsert.blocked_after:
            if not (await calls.update(upsert, upsert.address, flags(Channel.EMAIL))).ok:
                upsert.outcome = IN_DOUBT
                return []
            upsert.blocked_after |= Channel.EMAIL
    upsert.outcome = _arrived(sent.notes)
    return lost


def _lifted_too_much(upsert: Upsert, stored: Raw) -> bool:
    """The person opted out after we decided to unblock, perhaps once another sync had done so first."""
    if Channel.EMAIL not in upsert.unblock or upsert.known_opt_outs is None:
        return False
    times = {datetime.fromisoformat(time) for _, time in opt_outs(BY_THE_PERSON, stored)}
    return not times.issubset(upsert.known_opt_outs)


def _same_phones(attributes: Body, contact: Raw) -> list[str]:
    """A number belongs to one contact, so the old one must give it up first."""
    stored = contact.get("attributes") or {}
    return [
        name
        for name in PHONES
        if attributes.get(name)
        and comparable(name, "text", attributes[name]) == comparable(name, "text", stored.get(name))
    ]


async def _send(call: Callable[[Body], Awaitable[Reply]], body: Body) -> _Sent:
    """A phone number that Brevo will not take is cleared, and the rest is sent without it."""
    attributes, notes = body["attributes"], list[str]()
    while True:
        reply = await call(body | {"attributes": attributes})
        names, why = _refused_phones(reply, attributes)
        if not names:
            return _Sent(reply, attributes, notes)
        attributes = attributes | dict.fromkeys(names, "")
        notes.append(f"{' and '.join(names)} was left out: {why}.")


def _refused_phones(reply: Reply, attributes: Body) -> tuple[list[str], str]:
    if reply.ok:
        return [], ""
    sent = [name for name in PHONES if attributes.get(name)]
    if clashing := [name for name in sent if name in reply.clashes]:
        return clashing, "another contact in Brevo has that number"
    about_phones = any(word in reply.message.lower() for word in ("phone", "sms", "whatsapp", "landline"))
    return sent if about_phones else [], "Brevo does not accept that number"
