"""Whose each block is, kept in line with what contacts show and with the calls that we make. Pure.

A block is ours if our write blocked a contact that was mailable or absent, and otherwise theirs.
"""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from datetime import datetime, timedelta
from typing import Literal

from msgspec.structs import replace

from app.contract import Channel, Contact, Note, Standing, StoredBlock
from app.contract.consent import LANDED_AFTER

EMAIL, NONE = Channel.EMAIL, Channel.NONE
CHANNELS = (Channel.EMAIL, Channel.SMS)
NOTHING_KNOWN = Standing()

# A look-up can be this old when a block is made, and the vendor's clock is not ours.
_LOOK_UP_AGE = timedelta(minutes=20)
# Where the answer to a block was lost, an echo up to this long after it was claimed is its echo.
_ECHO_WITHIN = timedelta(minutes=2)


def _caused(block: StoredBlock, echo: datetime) -> bool:
    return block.ours and (echo == block.echo if block.echo else echo <= block.since + _ECHO_WITHIN)


@dataclass
class Ownership:
    """It keeps `standings` up to date with the notes that it hands out."""

    now: datetime
    standings: dict[str, Standing]
    # Only the addresses that were looked up. None is an address without a contact.
    contacts: Mapping[str, Contact | None] = field(default_factory=dict)
    opt_outs: Mapping[str, Sequence[datetime]] = field(default_factory=dict)
    echoes: Mapping[str, datetime] = field(default_factory=dict)
    # `Audience` explains these.
    echoes_blocks: bool = False
    unlists_by_blocking: bool = False
    upserts_blindly: bool = False

    def standing(self, address: str) -> Standing:
        return self.standings.get(address, NOTHING_KNOWN)

    def _remember(self, note: Note) -> Note:
        blocks = self.standings.setdefault(note.address, Standing()).blocks
        if note.action == "drop":
            blocks.pop(note.channel, None)
        elif note.block:
            blocks[note.channel] = note.block
        return note

    def observe(self, address: str, contact: Contact, *, moving: bool = False) -> Iterator[Note]:
        """Bring what is remembered in line with a contact. One that is `moving` may be owed a block."""
        standing = self.standing(address)
        for channel in CHANNELS if contact.blocked or standing.blocks else ():
            block = standing.blocks.get(channel)
            if channel in contact.blocked:
                if block is None:
                    theirs = StoredBlock(False, self.now)
                    yield self._remember(Note(address, "opted_out_at_destination", channel, "add", theirs))
                elif block.open_calls == 1 or block.lifted:
                    landed = replace(block.less_a_call(), lifted=False)
                    if self.unlists_by_blocking:
                        # A reader's own removal is no echo there, so a late one of ours is safe to adopt.
                        landed = replace(landed, since=self.now, echo=None)
                    yield self._remember(Note(address, "blocked", channel, "set", landed))
                elif block.open_calls and self.now - block.since > LANDED_AFTER:
                    yield self._remember(Note(address, None, channel, "set", replace(block, open_calls=0)))
            elif block and channel not in standing.noes and not moving:
                if not block.ours:
                    yield self._remember(Note(address, "unblocked", channel, "drop", block))
                elif block.lifted and self.now - block.since > LANDED_AFTER:
                    yield self._remember(Note(address, None, channel, "drop", block))

    def observe_opt_outs(self) -> Iterator[Note]:
        """An opt-out since our block makes it theirs. For theirs, the latest one says how old it is."""
        for address in {*self.opt_outs, *self.echoes}:
            block, times = self.standing(address).blocks[EMAIL], list(self.opt_outs.get(address, ()))
            if (echo := self.echoes.get(address)) and not _caused(block, echo):
                times.append(echo)
            elif echo and block.may_land and not block.echo:
                # It is remembered after it is lifted, and an opt-out just then must not pass for its echo.
                yield self._remember(Note(address, None, EMAIL, "set", replace(block, echo=echo)))
            latest = max(times, default=None)
            if latest is None:
                continue
            if not block.ours:
                yield self._remember(Note(address, None, EMAIL, "set", StoredBlock(False, latest)))
            elif self.echoes_blocks or latest >= block.since - _LOOK_UP_AGE:
                theirs = StoredBlock(False, latest)
                yield self._remember(Note(address, "opted_out_at_destination", EMAIL, "set", theirs))

    def _claim(self, address: str, channels: Channel) -> Iterator[Note]:
        """Our write is about to block these. A block of theirs that outlived its contact stays theirs."""
        for channel in CHANNELS:
            block = self.standing(address).blocks.get(channel)
            if channel in channels and (block is None or block.ours or self.contacts.get(address)):
                calls = (block.open_calls if block else 0) + 1
                ours = StoredBlock(True, self.now, open_calls=calls)
                yield self._remember(Note(address, None, channel, "set", ours))

    def relays(self, action: Literal["relay", "relayed"], address: str, channels: Channel) -> Iterator[Note]:
        """An upsert passes on another record's no. A blind one blocks anew, perhaps after the next yes."""
        for channel, block in self.standing(address).blocks.items() if self.upserts_blindly else ():
            if block.ours and channel in channels:
                yield Note(address, None, channel, action, block)
