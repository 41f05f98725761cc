"""Upserts one call at a time, which gives the exact error, and changes of address."""

from collections import defaultdict
from collections.abc import Awaitable, Callable, Mapping, Sequence
from contextlib import suppress
from functools import partial
from typing import Any

from app.connectors.brevo.client import Reply, Stale, each
from app.connectors.brevo.contacts.attributes import PHONES
from app.connectors.brevo.contacts.audience import Audience, arrival, attributes_of, flags
from app.connectors.brevo.contacts.stored import Contact, blocks, comparable, opt_outs
from app.contract import IN_DOUBT, Channel, Former, Write

Body = dict[str, Any]
Olds = Sequence[tuple[Former, Contact]]

_REREADS = 3


def lifted(audience: Audience, write: Write) -> Channel:
    """The only blocks that are ever lifted."""
    if audience.target.resubscribe == "on_new_consent":
        return write.renewed & ~write.block
    return Channel.NONE


async def upsert_all(audience: Audience, writes: Sequence[Write]) -> list[Write]:
    """Returns those that arrived and still show a value which they were to clear."""
    claims: defaultdict[str, list[Write]] = defaultdict(list)
    for write in writes:
        claims[write.addresses[0]].append(write)
    left = {former.address for write in writes for former in write.former}
    # Where an address passes from one record to another, its block is its old holder's: read it first.
    handed_over: dict[str, Channel] = {}
    for email in left & claims.keys():
        contact = await audience.directory.contact(email)
        handed_over[email] = blocks(contact) if contact else Channel.NONE

    def shares_a_contact(write: Write) -> bool:
        addresses = (write.addresses[0], *(former.address for former in write.former))
        return len(claims[addresses[0]]) > 1 or any(email in handed_over for email in addresses)

    uncleared: list[Write] = []

    async def upsert(write: Write) -> None:
        lost = await _upsert(audience, handed_over, write)
        if any(attributes_of(write)[name] == "" for name in lost):
            uncleared.append(write)

    await each([write for write in writes if shares_a_contact(write)], upsert, width=1)
    await each([write for write in writes if not shares_a_contact(write)], upsert)
    return uncleared


async def _upsert(audience: Audience, handed_over: Mapping[str, Channel], write: Write) -> list[str]:
    """A rename that has had to wait starts again from its read, though not for ever."""
    for _ in range(_REREADS):
        with suppress(Stale):
            return await _attempt(audience, handed_over, write, promptly=True)
    return await _attempt(audience, handed_over, write, promptly=False)


async def _attempt(
    audience: Audience, handed_over: Mapping[str, Channel], write: Write, promptly: bool
) -> list[str]:
    """Each step leaves a state from which all of them can run again. Returns the attributes not stored."""
    email, lift = write.addresses[0], lifted(audience, write)
    formers = [former for former in write.former if former.address != email]
    taken = await audience.directory.contact(email) if formers else None
    # Read last, to leave the least time for an opt-out before a rename.
    olds = [
        (former, contact)
        for former in formers
        if (contact := await audience.directory.contact(former.address))
    ]
    block, known = write.block, opt_outs(taken, *(contact for _, contact in olds))
    for former, contact in olds:
        block |= handed_over.get(former.address, blocks(contact)) & ~lift
    if known and len(olds) < len(formers):
        # An unconfirmed rename may have landed, and lifted the block that one of these set.
        block |= Channel.EMAIL & ~lift
    body = {"attributes": attributes_of(write), "listIds": [audience.list_id]}
    body |= flags(lift, blocked=False) | flags(block)

    reply = None
    if len(olds) == 1 and not taken and _may_rename(*olds[0], handed_over):
        rename = partial(audience.update, write, olds[0][0].address, promptly=promptly)
        reply, sent, notes = await _send(
            rename, body | {"attributes": attributes_of(write) | {"EMAIL": email}}
        )
    if reply is None or not reply.ok:
        await _free_phones(audience, write, olds)
        reply, sent, notes = await _send(partial(audience.upsert, write, email), body)
        if not reply.ok:
            write.outcome = reply.rejection("contact")
            return []
        if not await _leave(audience, write, [old for old in olds if old[0].address not in handed_over]):
            return []

    lost: list[str] = []
    if not formers:
        write.outcome = arrival(write, block, notes)
    if reply.status != 201 and (stored := await audience.directory.contact(email)):
        if lost := audience.directory.differences(sent, stored):
            notes.append(f"Brevo accepted the contact but shows another value for {', '.join(lost)}.")
        # Brevo has no conditional write. A block that a rename lifted shows only in the contact's history.
        opted_out = formers and (Channel.EMAIL in block or opt_outs(stored) - known)
        block = blocks(stored)
        if opted_out and Channel.EMAIL not in block:
            if not (await audience.update(write, email, flags(Channel.EMAIL))).ok:
                write.outcome = IN_DOUBT
                return []
            block |= Channel.EMAIL
    write.outcome = arrival(write, block, notes)
    return lost


async def _free_phones(audience: Audience, write: Write, olds: Olds) -> None:
    for former, contact in olds:
        if phones := _same_phones(attributes_of(write), contact):
            await audience.update(write, former.address, {"attributes": dict.fromkeys(phones, "")})


async def _leave(audience: Audience, write: Write, olds: Olds) -> bool:
    """Takes the old addresses off the list. False, with the write rejected, if Brevo refuses."""
    for former, contact in olds:
        if not former.in_place and audience.directory.summary(contact).listed:
            reply = await audience.update(write, former.address, {"unlinkListIds": [audience.list_id]})
            if not reply.ok and reply.status != 404:
                write.outcome = reply.rejection("removal of the old address")
                return False
    return True


def _may_rename(former: Former, contact: Contact, handed_over: Mapping[str, Channel]) -> bool:
    # Brevo resubscribes a blocked contact whose address changes.
    shared = former.in_account or former.in_place or former.address in handed_over
    return not shared and Channel.EMAIL not in blocks(contact)


def _same_phones(attributes: Body, contact: Contact) -> list[str]:
    """A number belongs to one contact, so the old one must give it up first."""
    held = contact.get("attributes") or {}
    return [
        name
        for name in PHONES
        if attributes.get(name)
        and comparable(name, "text", attributes[name]) == comparable(name, "text", held.get(name))
    ]


async def _send(call: Callable[[Body], Awaitable[Reply]], body: Body) -> tuple[Reply, Body, list[str]]:
    """A phone number that Brevo will not take is cleared. Gives the attributes as sent, and notes."""
    attributes, notes = body["attributes"], list[str]()
    while True:
        reply = await call(body | {"attributes": attributes})
        names, why = _refused_phones(reply, attributes)
        if not names:
            return reply, attributes, notes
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
