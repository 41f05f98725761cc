"""What a plan asks of the destination, given the record's ledger row. Pure."""

from msgspec import Struct
from msgspec.structs import replace

from app.contract import Channel, Consent, Destination, Former, Op, Write, to_json
from app.core.crypto import Vault
from app.engine.ledger.keys import Keys
from app.engine.ledger.rows import AT_REST, OWED, UNREAD, Doubt, Row
from app.engine.run.plan import Plan

WITHDRAWN = "This person's consent to marketing email ended at the source."
_UNSEEN = Row(b"", "unseen")
_UNCONFIRMED = ("in_doubt", "rejected")
# The marks that ask for a write even though nothing has changed.
_AGAIN = ("resend", "overtaken")
# Only a restore leaves these states without a digest.
_DISTRUSTED = ("delivered", "in_doubt")
_PARKED = frozenset({"refused", "filtered", "rejected"})
_EMAIL = int(Channel.EMAIL)
_ANY = int(Channel.EMAIL | Channel.SMS)
_CHANNELS = [Channel(bits) for bits in range(_ANY + 1)]
_UPSERTS = [b"u%d" % bits for bits in range(_ANY + 1)]
_COUNTS = {"upsert": "delivered", "withdraw": "withdrawn", "remove": "removed"}


class Step(Struct, gc=False):
    """A record that needs no write: nothing at all, or a new ledger row (`goal`)."""

    key: bytes
    # The run's count that it adds to, if all goes well.
    count: str | None
    before: Row | None = None
    goal: Row | None = None
    # Its last write is still pending, so it is fetched again when that ends.
    deferred: bool = False
    # The record's fingerprint, where the row needs nothing else.
    fingerprint: int | None = None


class Send(Struct, gc=False):
    """A record that needs a write, which leads from its row `before` to the row `goal`."""

    key: bytes
    count: str
    before: Row | None
    goal: Row
    write: Write
    # No cap holds it back. An upsert can be one too, for someone who keeps email and gives up SMS.
    withdrawal: bool = False
    # Why a payload that was confirmed is written again, as `db.tables.Repair` records it.
    repair: str | None = None
    # A call that carried the write went unanswered.
    doubted: bool = False


def _consent(consent: Consent | None, row: Row | None) -> tuple[int, int, int]:
    """The row's next consent, the channels that the source calls withdrawn, and those that were lost."""
    old = row or _UNSEEN
    if consent is None:
        if old.consent & OWED:
            # The record can no longer say so, but its withdrawal was read.
            return old.consent & ~(OWED | _EMAIL), 0, _EMAIL
        return old.consent, 0, 0
    granted = int(consent.granted)
    if unread := int(consent.unread):
        granted |= old.consent & (unread | unread << UNREAD) if row else unread << UNREAD
    had = old.consent | (_EMAIL if old.at_destination or old.consent & OWED else 0) if old.addresses else 0
    return granted, int(consent.withdrawn), had & ~granted & _ANY


def _noted(stored: int, read: int) -> int:
    """The consent to keep where nothing is written. The first reading of SMS is not worth a new row."""
    unread = stored >> UNREAD & _ANY & ~_EMAIL
    return read if (stored ^ read) & ~(unread | unread << UNREAD) else stored


def _fingerprinted(step: Step, fingerprint: int | None) -> Step:
    if step.goal:
        step.goal.fingerprint = fingerprint
    elif step.before and step.before.state in AT_REST:
        step.fingerprint = fingerprint
    return step


class Decider:
    def __init__(
        self, keys: Keys, vault: Vault, destination: Destination, began_at: float | None, *, thorough: bool
    ) -> None:
        """`thorough` (a sweep) makes repairs and tries rejected records without waiting for their turn."""
        self._keys = keys
        self._vault = vault
        self._audience = destination.audience
        self._removes = destination.removes
        self._removal = keys.digest(b"r")
        self._needs_data = destination.needs_data
        self._began_at = began_at
        self._thorough = thorough
        # New versions follow the clock, so they never repeat: not after pruning, nor after a restore.
        self.version = 0
        # For this long after a newer write the doubtful one may yet land, so a repair is not final.
        self.late_milliseconds = 0

    def decide(
        self,
        plan: Plan,
        key: bytes,
        row: Row | None,
        cause: str | None = None,
        fingerprint: int | None = None,
    ) -> Step | Send:
        """`cause` is that of the mark that the record was fetched for."""
        old = row or _UNSEEN
        granted, explicit, lost = _consent(plan.consent, row)
        again = cause in _AGAIN or (self._thorough and old.doubt == Doubt.REPAIR)

        op: Op
        if plan.data is not None:
            op = "upsert"
            digest = self._keys.digest(_UPSERTS[explicit] + plan.body)
        elif lost or (explicit and plan.addresses) or self._repeats_withdrawal(old, again):
            op = "withdraw"
            digest = self._keys.digest(b"w%d%b" % (explicit, to_json(plan.addresses)))
        elif (
            plan.outcome != "rejected"
            and self._removes
            and (old.at_destination or self._repeats_removal(old, again))
        ):
            op = "remove"
            digest = self._removal
        else:
            return _fingerprinted(self._park(plan, key, row, _noted(old.consent, granted)), fingerprint)

        same = digest == old.digest
        if old.state == "pending" and (same or op != "withdraw"):
            return Step(key, None, row, deferred=True)
        if same and not (again or lost) and old.state != "in_doubt":
            if old.state != "rejected" or not old.tries:
                return _fingerprinted(self._unchanged(plan, old, granted), fingerprint)
            if not (cause or self._thorough):
                return Step(key, "rejected", row)

        version = self.version if self.version > old.version else old.version + 1
        repair = None
        if same and old.state in _UNCONFIRMED:
            version = old.version
        elif again and (same or (op != "upsert" and old.state in ("removed", "withdrawn"))):
            repair = cause if cause in _AGAIN else "late_write"
        elif row and old.digest is None and old.state in _DISTRUSTED:
            repair = "restore"
        record = plan.record
        data = plan.data if self._needs_data else None
        write = Write(
            self._keys.delivery_key(record.id, version, digest), record.id, version, op, data, plan.body
        )
        # A doubtful withdrawal of someone whom we never wrote cannot have created them.
        write.held = old.at_destination or (old.doubt != 0 and not old.consent & OWED)
        if record.consent is not None:
            write.granted = record.consent.granted
        if record.occurred_at is not None:
            write.history = self._began_at is None or record.occurred_at.timestamp() < self._began_at
            if record.changed_at and old.state == "delivered":
                write.history |= record.changed_at.timestamp() * 1000 <= old.version
        goal = Row(
            key, "delivered", plan.reason, digest, version, True, granted, 0, 0, self._email(plan, old)
        )
        if op == "upsert":
            goal.fingerprint = fingerprint
        if old.doubt or old.state == "pending":
            goal.doubt = self._doubt(old, same)
        if plan.addresses or old.addresses or op != "upsert":
            self._address(plan, old, write, goal, explicit, lost)
        return Send(key, _COUNTS[op], row, goal, write, op == "withdraw" or lost != 0, repair)

    def _repeats_withdrawal(self, old: Row, again: bool) -> bool:
        return again and old.state == "withdrawn" and old.addresses is not None

    def _repeats_removal(self, old: Row, again: bool) -> bool:
        """Like any other write, a repeated removal goes under its key until it is confirmed."""
        return old.digest == self._removal if old.state in _UNCONFIRMED else again and old.state == "removed"

    def _doubt(self, old: Row, same: bool) -> int:
        if not same:
            return Doubt.REPAIR
        repairing = self._thorough and old.doubt == Doubt.REPAIR and old.state not in _UNCONFIRMED
        final = self.version - old.version >= self.late_milliseconds
        return Doubt.NONE if repairing and final else old.doubt

    def _address(self, plan: Plan, old: Row, write: Write, goal: Row, explicit: int, lost: int) -> None:
        """Say where the write goes, what it retires and blocks, and what the row is afterwards."""
        had: list[str] = self._vault.open_json(old.addresses) if old.addresses else []
        write.block = _CHANNELS[explicit | lost]
        if write.op == "upsert":
            write.addresses = plan.addresses
            write.renewed = _CHANNELS[goal.consent & ~(old.consent | old.consent >> UNREAD) & _ANY]
            # A late write can bring a former address back, so the repair must still know of it.
            kept = [*plan.addresses, *had] if goal.doubt else plan.addresses
            goal.addresses = self._vault.seal_json(list(dict.fromkeys(kept)))
        else:
            was_there = old.at_destination or old.state == "removed" or write.op == "remove"
            goal.at_destination, goal.addresses, goal.deleted = False, old.addresses, plan.record.deleted
            goal.state = "removed" if was_there else plan.outcome
        if write.op == "withdraw":
            write.addresses = tuple(address for address in plan.addresses if explicit or address in had)
            if not goal.consent & _EMAIL and (had or explicit & _EMAIL):
                write.block |= Channel.EMAIL
                goal.state, goal.reason = "withdrawn", plan.reason if explicit & _EMAIL else WITHDRAWN
        write.former = tuple(Former(address) for address in had if address not in write.addresses)
        if write.op == "withdraw" and Channel.EMAIL not in write.block:
            # It only leaves the list, so who else holds its present address matters too.
            write.former += tuple(map(Former, write.addresses))

    def _email(self, plan: Plan, old: Row) -> int | None:
        if self._audience and plan.addresses:
            return self._keys.email_hash(plan.addresses[0])
        email = plan.record.fields.get("email") or (plan.data and plan.data.get("email"))
        return self._keys.email_hash(email) if email and isinstance(email, str) else old.email_hash

    def _unchanged(self, plan: Plan, row: Row, granted: int) -> Step:
        count = row.state if row.state in _PARKED else "unchanged"
        if granted != row.consent:
            granted = _noted(row.consent, granted)
        if granted == row.consent and plan.record.deleted == row.deleted:
            return Step(row.key, count, row)
        return Step(row.key, count, row, replace(row, consent=granted, deleted=plan.record.deleted))

    def _park(self, plan: Plan, key: bytes, row: Row | None, granted: int) -> Step:
        """Nothing is to be written. The row says why."""
        state = "refused" if plan.outcome == "withdrawn" else plan.outcome
        count = None if state == "removed" else state
        if row is None and plan.record.deleted:
            return Step(key, count)
        old = row or _UNSEEN
        if old.state == "pending":
            return Step(key, None, row, deferred=True)
        goal = replace(old, key=key, state=state, reason=plan.reason, consent=granted, tries=0)
        goal.deleted = plan.record.deleted
        if (old.state, state) in (("withdrawn", "refused"), ("removed", "filtered"), ("removed", "removed")):
            goal.state, goal.reason = old.state, old.reason if old.state == "withdrawn" else plan.reason
        else:
            goal.digest = None
        if not old.at_destination:
            goal.email_hash = self._email(plan, old)
        return Step(key, count, row, None if goal == row else goal)
