"""What a plan asks of the destination, given the record's ledger row. Pure."""

from collections.abc import Iterable

from msgspec.structs import replace

from app.contract import Channel, Destination, Former, Op, Write, to_json
from app.contract.consent import filled, is_filled
from app.core.crypto import Vault
from app.engine.consent.memory import Known
from app.engine.ledger.consent_state import ConsentState
from app.engine.ledger.keys import Keys
from app.engine.ledger.rows import AT_REST, Doubt, Row, either_filled
from app.engine.run import noes
from app.engine.run.batch import Guarded, Send, Skip, Step
from app.engine.run.consent import EMAIL, SMS, ConsentReader, Reading, noted
from app.engine.run.plan import NO_CONSENT, Plan

WITHDRAWN = "This person's consent to marketing email ended at the source."
KEPT_OUT = "Another record with this address says no, and a no beats a yes."
_UNSEEN = Row(b"", "unseen")
_UNCONFIRMED = ("in_doubt", "rejected")
# The rechecks that ask for a write even though nothing has changed.
_AGAIN = ("resend", "overtaken", "consent", "drift")
# Only a restore leaves these states without a digest.
_DISTRUSTED = ("delivered", "in_doubt")
_PARKED = frozenset({"refused", "filtered", "rejected"})
_COUNTS = {"upsert": "delivered", "withdraw": "withdrawn", "remove": "removed"}
_SOON_MILLISECONDS = 3_600_000
_REMOVAL = Guarded("remove")
_OWED = ConsentState(withdrawal_owed=True).bits
_FALSE_SINCE_EDIT = ConsentState(false_since_edit=EMAIL).bits
_RENEWAL_UNUSED = ConsentState(renewal_unused=True).bits


class Decider:
    def __init__(
        self,
        keys: Keys,
        vault: Vault,
        destination: Destination,
        began_at: float | None,
        *,
        thorough: bool,
        only_noes: bool = False,
        consent: ConsentReader | None = None,
    ) -> None:
        """`thorough` (a sweep) makes repairs and tries rejected records without waiting for their turn."""
        self._keys = keys
        self._vault = vault
        self._destination = destination
        self._consent = consent or ConsentReader(keys, {}, {})
        # What an upsert's digest begins with, by the channels that the source itself says no to.
        self._upserts = [b"u%d%b" % (bits, destination.framing) for bits in range((EMAIL | SMS) + 1)]
        self._removal = keys.digest(b"r")
        self._began_at = began_at
        self._thorough = thorough
        self._only_noes = only_noes
        # New versions follow the clock, so they never repeat: not after pruning, nor after a restore.
        self.version = 0
        # For this long after a newer write the doubtful one may yet land, so a repair is not final.
        self.late_milliseconds = 0

    def first_writes(
        self, plans: list[Plan], keys: list[bytes], fingerprints: Iterable[int | None]
    ) -> list[Step] | None:
        """What `decide` makes of records that have no row, in less time: most of a table's first load.

        None unless each is only a payload, with no address, consent or time that would need a decision.
        """
        if self._destination.audience or any(
            plan.data is None or plan.addresses or plan.record.consent or plan.record.occurred_at
            for plan in plans
        ):
            return None
        version, start, needs_data = self.version, self._upserts[0], self._destination.needs_data
        digests = [self._keys.digest(start + plan.body) for plan in plans]
        emails = [self._email(plan, _UNSEEN) for plan in plans]
        delivery_keys = [
            self._keys.delivery_key(plan.record.id, version, digest)
            for plan, digest in zip(plans, digests, strict=True)
        ]
        return [
            Send(
                key,
                "delivered",
                None,
                Row(key, "delivered", plan.reason, digest, version, True, email_hash=email, fingerprint=mark),
                Write(
                    delivery_key,
                    plan.record.id,
                    version,
                    "upsert",
                    plan.data if needs_data else None,
                    plan.body,
                ),
            )
            for plan, key, digest, email, delivery_key, mark in zip(
                plans, keys, digests, emails, delivery_keys, fingerprints, strict=False
            )
        ]

    def decide(
        self,
        plan: Plan,
        key: bytes,
        row: Row | None,
        cause: str | None = None,
        fingerprint: int | None = None,
        known: Known | None = None,
    ) -> Step:
        """`cause` is that of the recheck that the record was fetched for. `known` is of its address."""
        if not self._destination.audience:
            if row and self._destination.once and (row.at_destination or row.doubt):
                pending = row.state == "pending"
                return Skip(key, None if pending else "unchanged", row, deferred=pending)
            return self._step(plan, key, row, cause, fingerprint, None)

        reading = self._consent.read(plan.record, plan.consent, key, row, known)
        if reading.kept_out and plan.data is not None:
            plan = replace(plan, outcome="refused", reason=KEPT_OUT, data=None, body=b"null")
            fingerprint = None
        elif reading.meaning.bits & _FALSE_SINCE_EDIT and plan.outcome == "refused":
            plan.reason = NO_CONSENT
        if (
            known
            and cause not in _AGAIN
            and noes.asks_again(self._destination, plan, key, row, reading, known)
        ):
            cause = "consent"
        step = self._step(plan, key, row, cause, fingerprint, reading)
        if self._only_noes and not (isinstance(step, Send) and step.write.op == "withdraw"):
            step, reading.answers = Skip(key, None, row, noted=noted(row, reading, plan.consent)), ()
        elif step.guarded:
            step.noted = noted(row, reading, plan.consent)
        if reading.meaning.no or reading.answers or reading.left is not None or (row and row.consent & _OWED):
            noes.hear(self._keys, step, plan, reading, known)
            if block := noes.blocks_at_once(self._destination, step, reading, known):
                self._add_lone_block(step, plan, block, own=bool(block & reading.meaning.own))
        return step

    def _add_lone_block(self, step: Step, plan: Plan, block: Channel, *, own: bool) -> None:
        """An expression's no blocks only where the sync wrote the person."""
        assert step.heard
        old, id = step.before or _UNSEEN, plan.record.id
        if addresses := tuple(self._had(old)) or (plan.addresses if own else ()):
            key = self._keys.delivery_key(id, self.version, block.value)
            write = step.heard.block = Write(key, id, self.version, "withdraw", None, b"null", addresses)
            write.block, write.held, write.stays = block, old.at_destination, EMAIL not in block

    def _step(
        self,
        plan: Plan,
        key: bytes,
        row: Row | None,
        cause: str | None,
        fingerprint: int | None,
        reading: Reading | None,
    ) -> Step:
        old = row or _UNSEEN
        again = cause in _AGAIN or (self._thorough and old.doubt == Doubt.REPAIR)
        own = reading.meaning.own.value if reading else 0

        op: Op
        if plan.data is not None:
            op = "upsert"
            digest = self._keys.digest(self._upserts[own] + plan.body)
        elif reading and self._withdraws(plan, old, reading, again):
            op = "withdraw"
            digest = self._keys.digest(b"w%d%b" % (own, to_json(plan.addresses)))
        elif self._removes(plan, old, again):
            op = "remove"
            digest = self._removal
        else:
            return _fingerprinted(self._park(plan, key, row, reading), fingerprint)

        same = digest == old.digest
        if old.state == "pending" and (same or op != "withdraw"):
            return Skip(key, None, row, deferred=True)
        lost = bool(reading and reading.meaning.lost)
        if same and not (again or lost) and old.state != "in_doubt":
            if old.state != "rejected" or not old.tries:
                return _fingerprinted(self._unchanged(plan, old, reading), fingerprint)
            if not (cause or self._thorough):
                return Skip(key, "rejected", row)

        repeat = same and old.state in _UNCONFIRMED
        version = old.version if repeat else self.version if self.version > old.version else old.version + 1
        record = plan.record
        data = plan.data if self._destination.needs_data else None
        write = Write(
            self._keys.delivery_key(record.id, version, digest), record.id, version, op, data, plan.body
        )
        goal = Row(key, "delivered", plan.reason, digest, version, True, email_hash=self._email(plan, old))
        send = Send(key, _COUNTS[op], row, goal, write, op == "withdraw" or (lost and op == "upsert"))
        if row:
            # A doubtful withdrawal of someone whom we never wrote cannot have created them.
            write.held = row.at_destination or (row.doubt != 0 and not row.consent & _OWED)
            write.resend = cause == "resend"
            if row.doubt or row.state == "pending":
                goal.doubt = self._doubt(row, same)
            if not repeat:
                send.repair = _repair(row, op, same, cause if again else None, again)
        if record.consent is not None or record.occurred_at is not None:
            self._describe(write, plan, old, same)
            goal.history = write.history or None
        if op == "upsert":
            goal.fingerprint = fingerprint
        if plan.addresses or old.addresses or op != "upsert":
            self._address(send, plan, old, reading, repeat)
        if reading:
            self._consent_of(send, plan, old, reading, repeat)
        return send

    def _withdraws(self, plan: Plan, old: Row, reading: Reading, again: bool) -> bool:
        meaning = reading.meaning
        if EMAIL in meaning.lost or (EMAIL in meaning.own and plan.addresses):
            return True
        # A repair repeats a withdrawal for as long as no yes has followed it.
        stands = EMAIL in ConsentState.of(meaning.bits).no
        return (
            again
            and stands
            and (EMAIL in meaning.block or (old.state == "withdrawn" and bool(old.addresses)))
        )

    def _removes(self, plan: Plan, old: Row, again: bool) -> bool:
        """A rejected record keeps its last good value, but in an audience only while it says yes."""
        if plan.outcome == "rejected" and (plan.consent is None or EMAIL in plan.consent.granted):
            return False
        # Like any other write, a repeated removal goes under its key until it is confirmed.
        repeats = (
            old.digest == self._removal if old.state in _UNCONFIRMED else again and old.state == "removed"
        )
        return self._destination.removes and (old.at_destination or repeats)

    def _doubt(self, old: Row, same: bool) -> int:
        if not same:
            return Doubt.REPAIR
        repairing = self._thorough and old.doubt == Doubt.REPAIR and old.state not in _UNCONFIRMED
        final = self.version - old.version >= self.late_milliseconds
        return Doubt.NONE if repairing and final else old.doubt

    def _describe(self, write: Write, plan: Plan, old: Row, same: bool) -> None:
        """What a source says of a record that is no part of its payload."""
        record = plan.record
        if record.consent is not None:
            write.granted, write.withdrawn = record.consent.granted, record.consent.withdrawn
        if record.occurred_at is not None:
            before = self._began_at is None or record.occurred_at.timestamp() < self._began_at
            write.history = record.history or before
            if record.changed_at and (old.state == "delivered" or old.history):
                # The time is rounded up. A change in the very second of a write is read soon after it.
                slack = 1000 if self.version - old.version > _SOON_MILLISECONDS else 0
                write.history |= same or record.changed_at.timestamp() * 1000 <= old.version + slack

    def _had(self, old: Row) -> list[str]:
        return self._vault.open_json(old.addresses) if old.addresses else []

    def _address(self, send: Send, plan: Plan, old: Row, reading: Reading | None, repeat: bool) -> None:
        """Say where the write goes, which addresses it leaves, and what the row is afterwards."""
        write, goal, had = send.write, send.goal, self._had(old)
        if write.op == "upsert":
            write.addresses = plan.addresses
            # A late write can bring a former address back, so the repair must still know of it.
            kept = [*plan.addresses, *had] if goal.doubt else plan.addresses
            goal.addresses = self._vault.seal_json(list(dict.fromkeys(kept)))
            if plan.addresses and not reading:
                goal.address_hash = self._keys.address_hash(plan.addresses[0])
            moves = had and goal.digest != old.digest and set(had).isdisjoint(plan.addresses)
            if moves and (reading or old.at_destination):
                send.guarded = Guarded("rename", bool(reading and reading.source_edited))
        else:
            goal.at_destination, goal.addresses, goal.deleted = False, old.addresses, plan.record.deleted
            goal.state, goal.filled = "removed", old.filled
            if write.op == "remove" and old.at_destination and not repeat:
                send.guarded = _REMOVAL
        if write.op == "withdraw":
            assert reading
            own = EMAIL in reading.meaning.own
            # An expression's no blocks only where the sync wrote, since a wrong address may be a stranger's.
            wrote_there = not had or reading.listed
            write.addresses = tuple(each for each in plan.addresses if own or wrote_there or each in had)
            goal.state, goal.reason = (
                "withdrawn",
                plan.reason if own and plan.outcome == "withdrawn" else WITHDRAWN,
            )
        write.former = tuple([Former(address) for address in had if address not in write.addresses])

    def _consent_of(self, send: Send, plan: Plan, old: Row, reading: Reading, repeat: bool) -> None:
        """For an audience: what the write blocks and may lift, and which values it may clear."""
        write, goal, meaning = send.write, send.goal, reading.meaning
        goal.consent = reading.meaning.bits
        goal.consent_version, goal.consent_inputs = reading.version, reading.inputs
        if write.op == "withdraw":
            write.block = meaning.block | EMAIL
        elif plan.data is not None and plan.consent:
            write.block, write.renewed = meaning.block, meaning.renewed
            write.granted, write.consent_at = plan.consent.granted, plan.consent.at
            write.renewed_after = reading.renewed_after
            goal.consent &= ~_RENEWAL_UNUSED
            write.filled = old.filled if old.addresses else b""
            if plan.clearable is not None:
                write.filled = filled(tuple(name for name in plan.clearable if is_filled(write.filled, name)))
            self._note_values(goal, plan)
            if goal.doubt:
                # A late write can bring back a value that this one clears.
                goal.filled = either_filled(goal.filled, write.filled)
        counted_before = repeat and all(answer.record == send.key for answer in reading.answers)
        if reading.answers and not counted_before and (write.op == "upsert" or not send.guarded):
            send.guarded = noes.reversal(reading)

    def _note_values(self, goal: Row, plan: Plan) -> None:
        assert plan.data is not None
        values = self._destination.values(plan.data)
        goal.filled, goal.expected = filled(tuple(values)), self._keys.values_digest(values)

    def _email(self, plan: Plan, old: Row) -> int | None:
        if self._destination.audience and plan.addresses:
            return self._keys.email_hash(plan.addresses[0])
        email = plan.record.fields.get("email") or (plan.data.get("email") if plan.data else plan.email)
        return self._keys.email_hash(email) if email and isinstance(email, str) else old.email_hash

    def _unchanged(self, plan: Plan, row: Row, reading: Reading | None) -> Skip:
        count = row.state if row.state in _PARKED else "unchanged"
        if reading is None and plan.record.deleted == row.deleted:
            return Skip(row.key, count, row)
        goal = _with_consent(replace(row, deleted=plan.record.deleted), reading)
        if reading and plan.data is not None and row.expected is None and row.state == "delivered":
            self._note_values(goal, plan)
        return Skip(row.key, count, row, None if goal == row else goal)

    def _park(self, plan: Plan, key: bytes, row: Row | None, reading: Reading | None) -> Skip:
        """Nothing is to be written. The row says why."""
        state = "refused" if plan.outcome == "withdrawn" else plan.outcome
        count = None if state == "removed" else state
        if row is None and plan.record.deleted:
            return Skip(key, count)
        old = row or _UNSEEN
        if old.state == "pending":
            return Skip(key, None, row, deferred=True)
        goal = replace(old, key=key, state=state, reason=plan.reason, sealed_reason=None, tries=0)
        goal = _with_consent(goal, reading)
        goal.deleted = plan.record.deleted
        if (old.state, state) == ("withdrawn", "refused") and EMAIL in ConsentState.of(goal.consent).no:
            goal.state, goal.reason, goal.sealed_reason = old.state, old.reason, old.sealed_reason
        elif old.state == "removed" and state != "rejected":
            goal.state = old.state
        else:
            goal.digest = None
        if not old.at_destination:
            goal.email_hash = self._email(plan, old)
        return Skip(key, count, row, None if goal == row else goal)


def _with_consent(goal: Row, reading: Reading | None) -> Row:
    if reading:
        goal.consent = reading.meaning.bits
        goal.consent_version, goal.consent_inputs = reading.version, reading.inputs
    return goal


def _repair(old: Row, op: Op, same: bool, cause: str | None, again: bool) -> str | None:
    if again and (same or (op != "upsert" and old.state in ("removed", "withdrawn"))):
        return cause if cause in _AGAIN else "late_write"
    return "restore" if old.digest is None and old.state in _DISTRUSTED else None


def _fingerprinted(skip: Skip, fingerprint: int | None) -> Skip:
    if skip.goal:
        skip.goal.fingerprint = fingerprint
    elif skip.before and skip.before.state in AT_REST:
        skip.fingerprint = fingerprint
    return skip
