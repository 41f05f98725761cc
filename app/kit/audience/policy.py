"""The consent policy: what a write asks of an audience, given its contacts and what is remembered. Pure.

A yes lifts a block of ours, unless a no still stands or the person has opted out since. Only new consent
lifts theirs, and only under `resubscribe: on_new_consent`. `ownership.py` knows whose a block is.
"""

from collections.abc import Iterator, Mapping, Sequence
from copy import deepcopy
from dataclasses import dataclass, field
from datetime import datetime

from app.contract import (
    DELIVERED,
    Channel,
    Consent,
    Former,
    Note,
    Outcome,
    Standing,
    StoredBlock,
    Write,
)
from app.kit.audience.changes import Block, Change, Unlist, Upsert
from app.kit.audience.options import AudienceOptions
from app.kit.audience.ownership import CHANNELS, EMAIL, NONE, Ownership

NOBODY_THERE = Outcome("refused", "The destination has no such contact to block.")
NOT_LISTED = Outcome("refused", "The contact is not on the list.")
NO_STANDS = Outcome("refused", "This person said no in another source, so no contact was made for them.")
KEPT_OUT = Outcome("refused", "Another record with this address says no, and a no beats a yes.")
OPTED_OUT = Outcome("refused", "This person opted out at the destination, and their contact was deleted.")
VANISHED = Outcome(
    "refused",
    "The contact was delivered and has since been deleted at the destination, perhaps after an opt-out. "
    "It comes back on new consent, or if you send the record again.",
)


@dataclass(slots=True)
class Decision:
    """What one write comes to."""

    changes: list[Change] = field(default_factory=list)
    # The write's outcome once all of its changes are made.
    outcome: Outcome = DELIVERED
    # To commit before the first call, so that a lost answer cannot change who owns a block.
    claims: list[Note] = field(default_factory=list)


def owes(options: AudienceOptions, standing: Standing, consent: Consent) -> bool:
    return any(
        not block.lifted if block.ours else channel is EMAIL and _is_later(options, consent.at, block.since)
        for channel, block in standing.blocks.items()
        if channel in consent.granted and channel not in standing.noes
    )


def _is_later(options: AudienceOptions, consent_at: datetime | None, blocked_at: datetime) -> bool:
    return options.resubscribe == "on_new_consent" and consent_at is not None and consent_at > blocked_at


def addresses_of(write: Write) -> Sequence[str]:
    """A former address that another record holds on this list is that record's now."""
    if not write.former and write.op == "upsert":
        return write.addresses
    formers = [former.address for former in write.former if write.op == "upsert" or not former.in_place]
    return list(dict.fromkeys(formers if write.op == "remove" else [*write.addresses, *formers]))


@dataclass(kw_only=True)
class Policy(Ownership):
    """Decides the writes of one call."""

    options: AudienceOptions
    # Those that the audience can block.
    channels: Channel = Channel.EMAIL | Channel.SMS
    _left: Mapping[str, Standing] = field(default_factory=dict)

    def is_newcomer(self, write: Write) -> bool:
        """An upsert for someone of whom nothing is remembered, which asks for nothing but itself."""
        return write.op == "upsert" and not (
            write.former or write.block or write.addresses[0] in self.standings
        )

    def needs_opt_outs(self, write: Write) -> Iterator[str]:
        """The addresses whose events decide whether this upsert lifts their block, or passes it on."""
        for address in addresses_of(write):
            contact, standing = self.contacts.get(address), self.standing(address)
            block = standing.blocks.get(EMAIL)
            if not (block and contact and EMAIL in contact.blocked) or EMAIL in standing.noes:
                continue
            if block.ours or (self.options.resubscribe == "on_new_consent" and write.consent_since):
                yield address

    def decide(self, writes: Sequence[Write]) -> list[Decision]:
        # Where an address passes from one record to another, what is known of it is its old holder's.
        self._left = {
            each.address: deepcopy(self.standing(each.address)) for w in writes for each in w.former
        }
        taken = {write.addresses[0] for write in writes if write.op == "upsert"} if self._left else ()
        for write in writes if taken else ():
            write.former = tuple(
                Former(e.address, True, True) if e.address in taken else e for e in write.former
            )
        return list(map(self._with_claims, writes))

    def _with_claims(self, write: Write) -> Decision:
        decision = self._decide(write)
        for change in decision.changes if self.unlists_by_blocking else ():
            if isinstance(change, Unlist) and change.found and EMAIL not in change.found.blocked:
                decision.claims += self._claim(change.address, EMAIL)
        return decision

    def _decide(self, write: Write) -> Decision:
        if write.op == "upsert":
            return self._upsert(write)
        if write.op == "withdraw":
            return self._withdraw(write)
        # Where it was looked up, only a listed contact needs the call.
        leaving = [each for each in addresses_of(write) if each not in self.contacts or self._listed(each)]
        return Decision([self._unlist(write, address) for address in leaving])

    def awaited(self, write: Write) -> list[Change]:
        """What a write that was accepted earlier must show before it counts, whatever it was decided on."""
        if write.op == "upsert":
            standing = self.standing(write.addresses[0])
            ours = [channel for channel, block in standing.blocks.items() if block.ours and not block.lifted]
            block = (write.block | standing.noes) & self.channels
            return [self._as_upsert(write, block, Channel(sum(ours)) & write.granted & ~block)]
        changes: list[Change] = []
        for address in addresses_of(write):
            block, unlist = self._asked_at(write, address)
            if block:
                create = write.held and EMAIL in block
                key = f"{write.key}/{address}"
                changes.append(Block(key=key, address=address, channels=block, unlist=unlist, create=create))
            elif unlist:
                changes.append(self._unlist(write, address))
        return changes

    def _listed(self, address: str) -> bool:
        contact = self.contacts.get(address)
        return contact is not None and contact.listed

    def _unlist(self, write: Write, address: str) -> Unlist:
        return Unlist(key=f"{write.key}/{address}", address=address, found=self.contacts.get(address))

    def _asked_at(self, write: Write, address: str) -> tuple[Channel, bool]:
        """What a withdrawal or a removal blocks at one of its addresses, and whether it unlists there."""
        if write.op == "remove":
            return NONE, True
        former = next((former for former in write.former if former.address == address), Former(address))
        block = write.block if write.stays or self.options.on_withdraw == "block" else NONE
        if write.spares(former):
            block = NONE
        leaves = write.held and not former.in_place and not write.stays
        return block & self.channels, EMAIL in write.block or leaves

    def _withdraw(self, write: Write) -> Decision:
        decision, addresses = Decision(), addresses_of(write)
        for address in addresses:
            self._retire(decision, write, address, *self._asked_at(write, address))
        if not decision.changes and not write.held:
            if not any(map(self.contacts.get, addresses)):
                decision.outcome = NOBODY_THERE
            elif self.options.on_withdraw != "block":
                decision.outcome = NOT_LISTED
        return decision

    def _retire(self, decision: Decision, write: Write, address: str, block: Channel, unlist: bool) -> None:
        contact = self.contacts.get(address)
        if contact is None:
            # A write of ours could still land and create the contact, so the block goes first.
            block, unlist = block if write.held and EMAIL in block else NONE, False
        else:
            block, unlist = block & ~contact.blocked, unlist and contact.listed
        if block:
            decision.claims += self._claim(address, block)
            key, create = f"{write.key}/{address}", contact is None
            change = Block(
                key=key, address=address, found=contact, channels=block, unlist=unlist, create=create
            )
            decision.changes.append(change)
        elif unlist:
            decision.changes.append(self._unlist(write, address))

    def _upsert(self, write: Write) -> Decision:
        address = write.addresses[0]
        if self.is_newcomer(write):
            return Decision([self._as_upsert(write, NONE, NONE)])
        decision, contact = Decision(), self.contacts.get(address)
        if EMAIL in self.standing(address).kept_out:
            decision.outcome = KEPT_OUT
            if contact:
                self._retire(
                    decision, write, address, self.standing(address).noes & self.channels, unlist=True
                )
            return decision

        olds = [former for former in write.former if self.contacts.get(former.address)]
        rename_from = olds[0].address if contact is None and self._may_rename(olds, address) else None
        inherited = self._inherit(decision, write, rename_from)
        standing = self.standing(address)
        block, unblock = (write.block | standing.noes | inherited) & self.channels, NONE
        for channel, stored in list(standing.blocks.items()):
            is_yes = channel in write.granted and channel not in write.block | standing.noes
            if is_yes and (stored.ours or self._is_new_consent(write, channel, stored)):
                block, unblock = block & ~channel, unblock | channel
            elif contact is None and not stored.ours:
                block |= channel

        shown = self.contacts[rename_from] if rename_from else contact
        if shown is None and not olds and (refusal := self._why_not_create(write, block, unblock)):
            return Decision(outcome=refusal, claims=decision.claims)
        for channel in CHANNELS:
            if channel in unblock and not standing.blocks[channel].ours:
                # From here on it is lifted like one of ours, also by a repeat of this write.
                ours = StoredBlock(True, self.now, self.echoes.get(address))
                decision.claims.append(self._remember(Note(address, None, channel, "set", ours)))
        unblocked_now = block & ~inherited & ~(shown.blocked if shown else NONE)
        decision.claims += self._claim(address, unblocked_now)
        decision.claims += self.relays("relay", address, block & ~write.block)
        decision.changes += [
            self._unlist(write, former.address)
            for former in olds
            if not former.in_place and former.address != rename_from and self._listed(former.address)
        ]
        upsert = self._as_upsert(write, block, unblock & shown.blocked if shown else unblock)
        upsert.found, upsert.rename_from = shown, rename_from
        upsert.ends_block = any(each in unblock and not b.lifted for each, b in standing.blocks.items())
        upsert.known_opt_outs = self.opt_outs.get(address)
        decision.changes.append(upsert)
        return decision

    def _may_rename(self, olds: Sequence[Former], address: str) -> bool:
        """Never a blocked contact, since a vendor may take its new address for a new subscription."""
        if len(olds) != 1 or olds[0].in_account or olds[0].in_place:
            return False
        contact, standing = self.contacts[olds[0].address], self.standing(address)
        barred = EMAIL in standing.noes | self.standing(olds[0].address).noes or EMAIL in standing.blocks
        return contact is not None and EMAIL not in contact.blocked and not barred

    def _inherit(self, decision: Decision, write: Write, rename_from: str | None) -> Channel:
        """Noes and their blocks follow a person to a new address. Returns the channels blocked by them."""
        address, theirs = write.addresses[0], NONE
        for former in write.former:
            old = self._left[former.address]
            if self.standing(address).listed and not old.listed:
                # The move was confirmed before, and the old address may be someone else's by now.
                continue
            if old.following:
                decision.claims.append(Note(address, action="inherit", former=former.address))
                self.standings.setdefault(address, Standing()).noes |= old.following
            for channel, block in list(old.blocks.items()):
                if not block.ours or former.address == rename_from:
                    # A block of theirs at the new address outranks ours, and an older one of theirs.
                    there = self.standing(address).blocks.get(channel, block)
                    kept = there if not there.ours and (block.ours or there.since > block.since) else block
                    decision.claims.append(self._remember(Note(address, None, channel, "set", kept)))
                    theirs |= NONE if kept.ours else channel
        return theirs

    def _is_new_consent(self, write: Write, channel: Channel, block: StoredBlock) -> bool:
        if channel in write.renewed:
            return self.options.resubscribe == "on_new_consent"
        return channel is EMAIL and _is_later(self.options, write.consent_since, block.since)

    def _why_not_create(self, write: Write, block: Channel, unblock: Channel) -> Outcome | None:
        if EMAIL in block:
            return NO_STANDS if EMAIL in self.standing(write.addresses[0]).noes else OPTED_OUT
        known = [standing for standing in map(self.standing, addresses_of(write)) if standing.written]
        # One whose block was lifted before has been mailable since, and may have opted out.
        lifts = EMAIL in unblock and not self.standing(write.addresses[0]).blocks[EMAIL].lifted
        if not known or write.resend or lifts or EMAIL in write.renewed:
            return None
        given = write.consent_since
        return (
            None if all(given and each.changed_at and given > each.changed_at for each in known) else VANISHED
        )

    def _as_upsert(self, write: Write, block: Channel, unblock: Channel) -> Upsert:
        assert write.data is not None
        return Upsert(
            key=write.key,
            address=write.addresses[0],
            found=self.contacts.get(write.addresses[0]),
            data=write.data,
            body=write.body,
            block=block,
            unblock=unblock,
            consent_at=write.consent_at,
            former=tuple([former.address for former in write.former]),
            filled=write.filled,
        )
