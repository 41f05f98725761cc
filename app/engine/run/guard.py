"""What keeps a step back: the spend cap, the mass-change guard and erasures. None holds back a withdrawal."""

from collections import Counter
from collections.abc import Mapping

from msgspec.structs import replace

from app.contract import Channel
from app.engine.ledger import lookup, waiting
from app.engine.ledger.handle import Ledger
from app.engine.run.batch import Skip, Step
from app.engine.stop_reasons import Hold
from app.engine.supervisor import Supervisor
from app.rules.rule import Limits

NO_LIMITS = Limits(guard_mass_change=False)
# More than this many that are more than this share of the whole.
_TOO_MANY = ((100, 1 / 5), (10, 1 / 2))
_FEW = min(most for most, _ in _TOO_MANY)
_REVERSALS = {"unblock": Channel.EMAIL, "unblock_sms": Channel.SMS}
_VERBS = {
    "would_remove": "remove {:,} of the sync's {out_of:,} records from the destination",
    "would_rename": "change the address of {:,} records",
    "would_unblock": "make {:,} people who said no mailable again",
}


def is_mass(number: int, out_of: int) -> bool:
    return any(number > most and number > out_of * share for most, share in _TOO_MANY)


class Guard:
    def __init__(self, limits: Limits, supervisor: Supervisor) -> None:
        run = supervisor.run
        self._supervisor = supervisor
        self._tally = run.tally
        self._max_writes = None if "spend_cap" in run.approved else limits.max_writes
        self._spent = run.tally.counts["removed"] + run.tally.counts["delivered"]
        # None for a run without a cap.
        self.spend = None if self._max_writes is None and supervisor.max_calls is None else self._spend
        self.counts_first = limits.guard_mass_change
        # The records of the former ledgers whose removals the run counts, before any of them went.
        self.records_before = 0

    def _spend(self) -> Hold | None:
        """Count one more write, or say why not."""
        if self._max_writes is not None and self._spent >= self._max_writes:
            return Hold(
                "spend_cap",
                f"The run has made the {self._max_writes} writes that its rule allows, and has more to make. "
                "Nothing is lost. Approve it to let it finish, or cancel it.",
                max_writes=self._max_writes,
            )
        if self._supervisor.max_calls is not None and (hold := self._supervisor.over_call_cap()):
            return hold
        self._spent += 1
        return None

    def put_off(self, step: Step, released: Mapping[bytes, str]) -> Step:
        """A guarded change waits for the count, unless that has let it through. A no in it does not wait."""
        assert step.guarded
        if not self.counts_first or released.get(step.key) == step.guarded.kind:
            return step
        heard = step.heard and replace(step.heard, answers=())
        return Skip(
            step.key, None, step.before, guarded=step.guarded, heard=heard, waits=True, noted=step.noted
        )

    async def count(self, ledger: Ledger) -> bool:
        """Whether any of the run's changes wait. Raises `Hold` if they are too many."""
        changes, edited = await waiting.count(ledger)
        if not changes:
            return False
        lately = await waiting.let_through_lately(ledger) + Counter(self._tally.guarded)
        for kind, number in changes.items():
            total = number + lately[kind]
            if edited[kind] or (total > _FEW and is_mass(total, await self._whole(ledger, kind, lately))):
                out_of = await self._whole(ledger, "remove" if changes["remove"] else kind, lately)
                raise _hold(changes, out_of, lately[kind], bool(edited[kind]))
        return True

    async def _whole(self, ledger: Ledger, kind: str, lately: Counter[str]) -> int:
        """What a kind of change is measured against, as it was before those of the last hour."""
        if kind in _REVERSALS:
            return await lookup.count_noes(ledger, _REVERSALS[kind]) + lately[kind]
        return self.records_before or await lookup.count_at_destination(ledger) + lately["remove"]

    async def note_mass_withdrawal(self, ledger: Ledger) -> None:
        blocked = self._tally.guarded.get("block", 0)
        if blocked > _FEW and is_mass(blocked, await lookup.count_at_destination(ledger) + blocked):
            self._tally.mass_withdrawal = blocked


def _hold(changes: Counter[str], out_of: int, lately: int, edited: bool) -> Hold:
    figures = {
        "would_remove": changes["remove"],
        "would_rename": changes["rename"],
        "would_unblock": sum(changes[kind] for kind in _REVERSALS),
    }
    what = ", and ".join(
        _VERBS[name].format(number, out_of=out_of) for name, number in figures.items() if number
    )
    why = " That follows an edit of the rule." if edited else ""
    before = f" Another {lately:,} were already made in the last hour." if lately and not edited else ""
    return Hold(
        "mass_change",
        f"The run would {what}.{why} It has made none of these changes.{before} If the source is right, "
        "approve it. If not, cancel it, and correct the data or the rule.",
        **figures,
        out_of=out_of,
    )


def deferred(step: Step) -> Step:
    """For a record that was rechecked after its page was read, so that the page may hold an older value."""
    return Skip(step.key, None, step.before, deferred=True) if step.goal or step.heard else step


async def without_erased(ledger: Ledger, steps: list[Step]) -> list[Step]:
    """An erased person is never written again. Their no is still carried, and leaves no row."""
    hashes = [step.goal.email_hash for step in steps if step.goal and step.goal.email_hash is not None]
    erased = await lookup.erased(ledger, hashes) if hashes else set()

    def refused(step: Step) -> Step:
        if not (step.goal and step.goal.email_hash in erased):
            return step
        if step.heard:
            step.heard.answers = ()
        return (
            Skip(step.key, "refused", heard=step.heard)
            if isinstance(step, Skip) or step.write.op == "upsert"
            else step
        )

    return list(map(refused, steps))
