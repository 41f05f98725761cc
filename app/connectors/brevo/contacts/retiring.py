"""Withdrawals and removals. Contacts are blocked or taken off the list, never deleted."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial

from app.connectors.brevo.client import each
from app.connectors.brevo.contacts.audience import Audience, flags
from app.connectors.brevo.contacts.imports import IMPORT_FROM, Row
from app.connectors.brevo.contacts.stored import Stored
from app.contract import DELIVERED, IN_DOUBT, Channel, Former, Outcome, Write

UNLIST_AT_ONCE = 150
NOBODY_THERE = Outcome("refused", "Consent was withdrawn, and Brevo has no such contact to block.")
NOT_LISTED = Outcome("refused", "Consent was withdrawn, and the contact is not on the list.")


@dataclass(slots=True)
class Step:
    """What is still to do at one address."""

    write: Write
    email: str
    block: Channel = Channel.NONE
    unlist: bool = False
    done: bool = False
    rejection: Outcome | None = None


def addresses(write: Write) -> list[str]:
    """One that another record holds on this list is that record's now."""
    formers = [former.address for former in write.former if not former.in_place]
    return list(dict.fromkeys([*write.addresses, *formers] if write.op == "withdraw" else formers))


def to_block(audience: Audience, write: Write) -> Channel:
    blocking = write.op == "withdraw" and audience.target.on_withdraw == "block"
    return write.block if blocking else Channel.NONE


def _step(audience: Audience, write: Write, email: str, stored: Stored | None) -> Step | None:
    block = to_block(audience, write)
    former = next((former for former in write.former if former.address == email), Former(email))
    if former.in_account and write.addresses and email not in write.addresses:
        # The person has moved on from it, and someone else has consented under it.
        block = Channel.NONE
    if stored is None:
        # A write of ours could still land and create the contact, so the block goes first.
        return Step(write, email, block) if write.held and Channel.EMAIL in block else None
    block &= ~stored.blocked
    unlist = stored.listed and (Channel.EMAIL in write.block or (write.held and not former.in_place))
    return Step(write, email, block, unlist) if block or unlist else None


async def retire(
    audience: Audience, writes: Sequence[Write], importable: Callable[[Write], bool]
) -> list[Row]:
    """Settles what single calls and bulk unlisting can. The rows returned are to be blocked by import."""
    found = await audience.directory.find(
        {email for write in writes if write.op == "withdraw" for email in addresses(write)}
    )
    plans: list[list[Step]] = []
    for write in writes:
        emails = addresses(write)
        if write.op == "remove":
            steps = [Step(write, email, unlist=True) for email in emails]
        else:
            steps = [step for email in emails if (step := _step(audience, write, email, found.get(email)))]
        if steps:
            plans.append(steps)
        elif write.op == "remove" or write.held:
            write.outcome = DELIVERED
        elif not any(email in found for email in emails):
            write.outcome = NOBODY_THERE
        else:
            write.outcome = DELIVERED if to_block(audience, write) else NOT_LISTED

    def suits_import(steps: list[Step]) -> bool:
        # An import puts its rows on the list for a while, which is harmless only once email is blocked.
        first = steps[0]
        return len(steps) == 1 and Channel.EMAIL in first.block and importable(first.write)

    rows = [Row(steps[0].write, steps[0].email, steps[0].block) for steps in plans if suits_import(steps)]
    if len(rows) < IMPORT_FROM:
        rows = []
    await _carry_out(audience, [steps for steps in plans if not (rows and suits_import(steps))])
    return rows


async def only_block(audience: Audience, upserts: Sequence[Write]) -> None:
    """Carries the opt-outs of upserts that cannot be written, and leaves their outcomes as they are."""
    emails = {
        write.key: [*write.addresses, *(former.address for former in write.former if not former.in_account)]
        for write in upserts
        if write.block
    }
    found = await audience.directory.find({email for some in emails.values() for email in some})

    async def block(write: Write) -> None:
        outcome = write.outcome
        for email in emails[write.key]:
            if email in found and write.block not in found[email].blocked:
                await audience.update(write, email, flags(write.block))
        write.outcome = outcome

    await each([write for write in upserts if write.block], block)


async def _carry_out(audience: Audience, plans: list[list[Step]]) -> None:
    steps = [step for plan in plans for step in plan]
    unlisting = [step for step in steps if not step.block]
    chunks = [unlisting[start : start + UNLIST_AT_ONCE] for start in range(0, len(unlisting), UNLIST_AT_ONCE)]
    try:
        await each([step for step in steps if step.block], partial(_change, audience))
        await each(chunks, partial(_unlist, audience))
    finally:
        for plan in plans:
            if all(step.done for step in plan):
                plan[0].write.outcome = next((step.rejection for step in plan if step.rejection), DELIVERED)
            elif any(step.done for step in plan):
                plan[0].write.outcome = IN_DOUBT


async def _change(audience: Audience, step: Step) -> None:
    write, body = step.write, flags(step.block)
    if write.held and Channel.EMAIL in step.block and not step.unlist:
        reply = await audience.upsert(write, step.email, body)
    else:
        unlink = {"unlinkListIds": [audience.list_id]} if step.unlist else {}
        reply = await audience.update(write, step.email, body | unlink)
    if not reply.ok and reply.status != 404:
        step.rejection = reply.rejection("withdrawal" if write.op == "withdraw" else "removal")
    step.done = True


async def _unlist(audience: Audience, steps: list[Step]) -> None:
    by_email: defaultdict[str, list[Step]] = defaultdict(list)
    for step in steps:
        by_email[step.email].append(step)
    path = f"/contacts/lists/{audience.list_id}/contacts/remove"
    try:
        reply = await audience.client.call(
            "POST", path, {"emails": list(by_email)}, carrying=[step.write for step in steps]
        )
    finally:
        audience.directory.forget(by_email)
    # Brevo answers 400 when none of them was on the list, and lists such addresses as failures otherwise.
    if reply.ok or "already removed" in reply.message.lower():
        for step in steps:
            step.done = True
    else:
        await audience.require_list()
        await each(steps, partial(_change, audience))
