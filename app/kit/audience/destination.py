"""The base of every marketing audience: the vendor's primitives, and the steps that lead a write to them."""

from abc import abstractmethod
from collections.abc import AsyncIterator, Collection, Mapping, Sequence
from datetime import datetime, timedelta
from typing import Any

from app.contract import (
    IN_DOUBT,
    Channel,
    Consent,
    Contact,
    Destination,
    Fault,
    Json,
    Note,
    Outcome,
    Standing,
    Write,
)
from app.core.clock import Clock
from app.kit.audience.changes import Block, Change, Upsert
from app.kit.audience.history import after_write
from app.kit.audience.options import AudienceOptions
from app.kit.audience.ownership import EMAIL
from app.kit.audience.policy import Decision, Policy, addresses_of, owes

_CLOCKS_DIFFER = timedelta(seconds=5)
_WORST_FIRST = ("in_doubt", "pending", "rejected", "refused", "delivered")


class Audience(Destination):
    """A vendor implements `shape`, `values`, `look_up`, `members`, `opt_outs` and `apply`.

    `shape` gives the contact's address, in lower case, as the only one of `Shaped.addresses`.
    """

    audience = True
    # The vendor's name, for a record's reason.
    title = "the destination"
    # Its upsert neither needs `found` nor can lift a block, so a newcomer need not be looked up.
    upserts_blindly = False
    # The channels that it can block.
    channels = Channel.EMAIL | Channel.SMS
    # Our own `Block` looks like a person's opt-out, so the vendor gives `echoes`, and ours is remembered.
    echoes_blocks = False
    # Its list is its consent, so an `Unlist` reads back as a block. That block is ours, and a yes lifts it.
    unlists_by_blocking = False

    def __init__(self, options: AudienceOptions, clock: Clock) -> None:
        self.blocks = options.on_withdraw == "block"
        self._consent_options = options
        self._clock = clock
        # Pending upserts of people of whom nothing was known, by key, so that each poll need not ask again.
        self._newcomers: dict[str, Decision] = {}
        self._opened_at = clock.now() - _CLOCKS_DIFFER

    @abstractmethod
    def values(self, data: Mapping[str, Any]) -> dict[str, Json]:
        """The values of shaped data that are not empty, as `members` would show them in a sweep."""

    @abstractmethod
    async def look_up(self, addresses: Collection[str]) -> Mapping[str, Contact]:
        """Those of these addresses that have a contact, on the list or not."""

    @abstractmethod
    def members(self) -> AsyncIterator[Mapping[str, Contact]]:
        """Everyone on the list, with `values`, a page at a time. It may hold unlisted contacts too."""

    @abstractmethod
    async def opt_outs(self, addresses: Collection[str]) -> Mapping[str, Sequence[datetime]]:
        """When each of these blocked contacts unsubscribed from email, complained or bounced."""

    async def echoes(self, addresses: Collection[str]) -> Mapping[str, datetime]:
        """When each was last blocked in a way that our own write could have caused.

        With `echoes_blocks`, `opt_outs` gives the other causes of the block, and only those that still stand.
        Without it, this is asked only to learn how old a block of theirs is.
        """
        return {}

    @abstractmethod
    async def apply(self, changes: Sequence[Change]) -> None:
        """Make the changes, `Block` and `Unlist` first, and set each one's outcome."""

    async def confirm(self, handle: Json, changes: Sequence[Change]) -> None:
        """Where `queues` is true: `resolve` for pending changes. Each counts only once all of it shows."""
        for change in changes:
            change.outcome = IN_DOUBT

    def forget(self, addresses: Collection[str]) -> None:
        """For a vendor that caches look-ups: another sync may have changed these contacts."""

    def owes(self, standing: Standing, consent: Consent) -> bool:
        return owes(self._consent_options, standing, consent)

    async def audit(self) -> AsyncIterator[Mapping[str, Contact]]:
        async for page in self.members():
            policy = await self._recall(page)
            await self.memory.note([note for each in page.items() for note in policy.observe(*each)])
            yield page

    async def rehearse(self, writes: Sequence[Write]) -> None:
        _, decisions, _ = await self._decide(writes)
        for write, decision in zip(writes, decisions, strict=True):
            write.outcome = decision.outcome

    async def _decide(self, writes: Sequence[Write]) -> tuple[Policy, list[Decision], list[Note]]:
        """It only reads. The notes are to be committed before the first change is made."""
        policy = await self._recall({address for write in writes for address in addresses_of(write)})
        contacts = policy.contacts = await self._contacts(policy, writes)
        moving = {address for write in writes if write.former for address in write.addresses}
        notes = [
            note
            for address, contact in contacts.items()
            if contact
            for note in policy.observe(address, contact, moving=address in moving)
        ]
        upserts = [write for write in writes if write.op == "upsert"] if contacts else []
        if blocked := {address for write in upserts for address in policy.needs_opt_outs(write)}:
            dated = [
                each for each in blocked if self.echoes_blocks or not policy.standing(each).blocks[EMAIL].ours
            ]
            policy.opt_outs, policy.echoes = await self.opt_outs(blocked), await self.echoes(dated)
            notes += policy.observe_opt_outs()
        decisions = policy.decide(writes)
        return policy, decisions, notes + [claim for decision in decisions for claim in decision.claims]

    async def write(self, writes: Sequence[Write]) -> None:
        policy, decisions, notes = await self._decide(writes)
        await self.memory.note(notes)
        try:
            if changes := [change for decision in decisions for change in decision.changes]:
                await self.apply(changes)
        except Exception as fault:
            await self._conclude(policy, writes, decisions)
            if isinstance(fault, Fault):
                await self._block_anyway(decisions, fault)
            raise
        except BaseException:
            _doubt(writes, decisions)
            raise
        await self._conclude(policy, writes, decisions)
        await self._block_anyway(decisions, None)

    async def resolve(self, handle: Json, writes: Sequence[Write]) -> None:
        sent = [self._newcomers.pop(write.key, None) for write in writes]
        others = [write for write, decision in zip(writes, sent, strict=True) if decision is None]
        policy = await self._recall({address for write in others for address in addresses_of(write)})
        decisions = [
            each or Decision(policy.awaited(write)) for write, each in zip(writes, sent, strict=True)
        ]
        await self.confirm(handle, [change for decision in decisions for change in decision.changes])
        await self._conclude(policy, writes, decisions)
        await self._block_latecomers([w for w in writes if w.op == "upsert" and w.outcome == IN_DOUBT])

    async def _block_latecomers(self, upserts: Sequence[Write]) -> None:
        """A queued write can create a contact after a no found none, and a stopped sync sends no repeat."""
        standings = await self.memory.recall([write.addresses[0] for write in upserts])
        blocks = [
            Write(
                f"{w.key}/block",
                w.id,
                w.version,
                "withdraw",
                None,
                b"null",
                w.addresses,
                block=noes,
                stays=True,
            )
            for w in upserts
            if (standing := standings.get(w.addresses[0]))
            and (noes := standing.noes & self.channels & ~w.block)
        ]
        if blocks:
            await self.write(blocks)

    async def _recall(self, addresses: Collection[str]) -> Policy:
        return Policy(
            self._clock.now(),
            dict(await self.memory.recall(addresses)),
            options=self._consent_options,
            channels=self.channels,
            echoes_blocks=self.echoes_blocks,
            unlists_by_blocking=self.unlists_by_blocking,
            upserts_blindly=self.upserts_blindly,
        )

    async def _contacts(self, policy: Policy, writes: Sequence[Write]) -> dict[str, Contact | None]:
        careful = not self.upserts_blindly or self._consent_options.resubscribe == "on_new_consent"

        def needs_a_look(write: Write) -> bool:
            if write.op != "upsert":
                return write.op == "withdraw" or not self.upserts_blindly
            return bool(careful or write.former or write.block or write.addresses[0] in policy.standings)

        wanted = {address for write in writes if needs_a_look(write) for address in addresses_of(write)}
        if not wanted:
            return {}
        changed = {address: policy.standing(address).changed_at for address in wanted}
        self.forget([address for address, at in changed.items() if at and at >= self._opened_at])
        found = await self.look_up(wanted)
        return {address: found.get(address) for address in wanted}

    async def _conclude(self, policy: Policy, writes: Sequence[Write], decisions: Sequence[Decision]) -> None:
        """A write counts once its history is stored, and no no has come that it should have carried."""
        outcomes = [_outcome(decision) for decision in decisions]
        done = [
            (write, decision)
            for write, decision, outcome in zip(writes, decisions, outcomes, strict=True)
            if outcome and (outcome.state == "delivered" or outcome is decision.outcome)
        ]
        for write, decision, outcome in zip(writes, decisions, outcomes, strict=True):
            write.outcome = outcome
            if outcome and outcome.state == "pending" and policy.is_newcomer(write):
                self._newcomers[write.key] = decision
        if not done:
            return
        for write, decision in done:
            write.outcome = IN_DOUBT if decision.changes else None
        changes = [change for _, decision in done for change in decision.changes]
        blocked = [change.address for change in changes if self.echoes_blocks and self._blocks_email(change)]
        echoes = await self.echoes(blocked) if blocked else {}
        await self._spare_newer_blocks(policy, changes)
        await self.memory.note(
            [
                note
                for write, decision in done
                if decision.changes or write.op != "upsert"
                for note in after_write(policy, write, decision.changes, echoes)
            ]
        )
        # A sync stores a no before it looks, so either it saw this write or this sees its no.
        latest = await self.memory.recall(
            [each.address for each in changes if isinstance(each, Upsert)], history=False
        )
        for write, decision in done:
            upsert = decision.changes[-1] if decision.changes else None
            if not isinstance(upsert, Upsert):
                write.outcome = decision.outcome
            elif (now := latest.get(upsert.address)) and (
                now.noes & self.channels & ~upsert.block or EMAIL in now.kept_out
            ):
                write.outcome = IN_DOUBT
            else:
                write.outcome = self._arrival(upsert)

    async def _spare_newer_blocks(self, policy: Policy, changes: Sequence[Change]) -> None:
        """A block that outlasts its lifting is taken for theirs, unless another sync has just made it."""
        outlasted = [
            each for each in changes if isinstance(each, Upsert) and each.unblock & each.blocked_after
        ]
        if not outlasted:
            return
        latest = await self.memory.recall([each.address for each in outlasted], history=False)
        for upsert in outlasted:
            lifted = policy.standing(upsert.address).blocks
            for channel, block in latest.get(upsert.address, Standing()).blocks.items():
                if (
                    block.ours
                    and channel in lifted
                    and (block.may_land or block.since > lifted[channel].since)
                ):
                    upsert.unblock &= ~channel

    def _arrival(self, upsert: Upsert) -> Outcome:
        assert upsert.outcome
        if not (upsert.blocked_after or upsert.block):
            return upsert.outcome
        if EMAIL in upsert.blocked_after | upsert.block:
            note = (
                f"The contact is blocked in {self.title}, so it gets no marketing email. They opted out "
                "there or said no in another source. Sending it again lifts no block."
            )
        elif Channel.SMS in upsert.block:
            return upsert.outcome
        else:
            note = f"The contact is blocked for SMS in {self.title}."
        return Outcome("delivered", " ".join(filter(None, (note, upsert.outcome.reason))))

    async def _block_anyway(self, decisions: Sequence[Decision], fault: Fault | None) -> None:
        """Carry the noes of upserts that could not be written. Their outcomes stay as they are."""
        if fault and fault.code == "connection_invalid":
            return
        blocks = [
            Block(key=f"{each.key}/block", address=address, found=each.found, channels=owed, unlist=False)
            for decision in decisions
            for each in decision.changes
            if isinstance(each, Upsert) and each.found and (owed := each.block & ~each.found.blocked)
            if (each.outcome.state == "rejected" if each.outcome else fault)
            for address in [each.rename_from or each.address]
        ]
        if blocks:
            await self.apply(blocks)

    def _blocks_email(self, change: Change) -> bool:
        if isinstance(change, Block):
            return EMAIL in change.channels
        return EMAIL in change.block if isinstance(change, Upsert) else self.unlists_by_blocking


def _outcome(decision: Decision) -> Outcome | None:
    """The worst of its changes' outcomes. None if none of them was sent."""
    if len(decision.changes) == 1:
        return decision.changes[0].outcome
    outcomes = [change.outcome for change in decision.changes if change.outcome]
    if len(outcomes) < len(decision.changes):
        return IN_DOUBT if outcomes else None
    return min(outcomes, key=lambda outcome: _WORST_FIRST.index(outcome.state), default=decision.outcome)


def _doubt(writes: Sequence[Write], decisions: Sequence[Decision]) -> None:
    """The run was interrupted, and can store no history for what was sent."""
    for write, decision in zip(writes, decisions, strict=True):
        outcome = _outcome(decision) if decision.changes else None
        write.outcome = IN_DOUBT if outcome and outcome.state == "delivered" else outcome
