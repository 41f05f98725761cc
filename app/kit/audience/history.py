"""What to remember once an audience has confirmed a write. Pure."""

from collections.abc import Iterator, Mapping, Sequence
from datetime import datetime

from msgspec.structs import replace

from app.contract import Channel, Note, StoredBlock, Write
from app.contract.consent import Event
from app.kit.audience.changes import Block, Change, Upsert
from app.kit.audience.ownership import CHANNELS, EMAIL
from app.kit.audience.policy import Policy, addresses_of


def after_write(
    policy: Policy, write: Write, changes: Sequence[Change], echoes: Mapping[str, datetime]
) -> Iterator[Note]:
    """`echoes` are those of `Audience.echoes`, read after the write."""
    upsert = None
    for change in changes:
        if isinstance(change, Upsert):
            upsert = change
            if change.block:
                yield from _blocked(policy, change.address, change.block, echoes)
                yield from policy.relays("relayed", change.address, change.block & ~write.block)
        elif isinstance(change, Block):
            yield from _blocked(policy, change.address, change.channels, echoes)
        elif policy.unlists_by_blocking:
            yield from (replace(note, event=None) for note in _blocked(policy, change.address, EMAIL, echoes))
    if upsert:
        yield from _arrived(policy, write, upsert)
    elif not write.stays:
        kept = {former.address for former in write.former if former.in_place and EMAIL not in write.block}
        for address in addresses_of(write):
            if policy.standing(address).listed and address not in kept:
                yield Note(address, "unlisted")


def _blocked(
    policy: Policy, address: str, channels: Channel, echoes: Mapping[str, datetime]
) -> Iterator[Note]:
    for channel in CHANNELS if channels else ():
        block = policy.standing(address).blocks.get(channel)
        if channel in channels and block and block.open_calls:
            echo = (block.echo or echoes.get(address)) if channel is EMAIL else None
            yield Note(address, "blocked", channel, "set", replace(block.less_a_call(), echo=echo))


def _arrived(policy: Policy, write: Write, upsert: Upsert) -> Iterator[Note]:
    address, standing = upsert.address, policy.standing(upsert.address)
    if not standing.listed:
        yield Note(address, "listed")
    for former in write.former:
        old = policy.standing(former.address)
        if old.written and (former.address == upsert.rename_from or not policy.contacts.get(former.address)):
            yield Note(former.address, "renamed")
        elif old.listed and not former.in_place:
            yield Note(former.address, "unlisted")
    for channel in CHANNELS if standing.blocks or upsert.blocked_after else ():
        block = standing.blocks.get(channel)
        if channel in upsert.blocked_after:
            theirs = StoredBlock(False, policy.now)
            if block is None or (channel in upsert.unblock and not block.may_land):
                # A block that outlasts our lifting it is not ours, unless an unanswered call made it anew.
                action = "set" if block else "add"
                yield Note(address, "opted_out_at_destination", channel, action, theirs)  # type: ignore[arg-type]
        elif block and block.ours and not block.lifted and channel in write.granted & ~upsert.block:
            only_unlisted = policy.unlists_by_blocking and channel not in write.renewed
            event: Event | None = None if only_unlisted else "unblocked"
            if block.may_land:
                yield Note(address, event, channel, "set", replace(block, since=policy.now, lifted=True))
            else:
                yield Note(address, event, channel, "drop", block)
