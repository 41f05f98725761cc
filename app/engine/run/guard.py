"""The spend cap and the mass-change guard. Neither ever holds back a withdrawal."""

from app.engine.ledger import queries
from app.engine.run.context import Context
from app.engine.stop_reasons import Hold

# A run is held if it would remove more than this many records, and more than this share of them.
_MANY = 100
_SHARE = 1 / 5


class Guards:
    def __init__(self, ctx: Context) -> None:
        limits, approved = ctx.publication.rule.limits, ctx.run.approved
        self._ctx = ctx
        self._max_writes = None if "spend_cap" in approved else limits.max_writes
        self._guards_mass = limits.guard_mass_change and "mass_change" not in approved
        self._removals = ctx.run.tally.counts["removed"]
        self._spent = self._removals + ctx.run.tally.counts["delivered"]
        self._population: int | None = None

    def spend(self) -> Hold | None:
        """Count one more write, or say why not."""
        if self._max_writes is not None and self._spent >= self._max_writes:
            return Hold(
                "spend_cap",
                f"The run has made the {self._max_writes} writes that its rule allows, and has more to make. "
                "Nothing is lost. Approve it to let it finish, or cancel it.",
                max_writes=self._max_writes,
            )
        if self._ctx.meter.max_calls is not None and (hold := self._ctx.meter.refusal()):
            return hold
        self._spent += 1
        return None

    async def too_many(self, removals: int) -> Hold | None:
        """Whether the run may remove this many more."""
        wanted = self._removals + removals
        if not self._guards_mass or not removals or wanted <= _MANY:
            return None
        if self._population is None:
            self._population = await queries.count_held(self._ctx) + self._ctx.run.tally.counts["removed"]
        if wanted <= self._population * _SHARE:
            return None
        return Hold(
            "mass_change",
            f"The run would remove at least {wanted} of the sync's {self._population} records from the "
            "destination. If the source is right, approve it. If not, cancel it and they stay.",
            would_remove=wanted,
            out_of=self._population,
        )

    async def remove(self, removals: int) -> Hold | None:
        """Count these removals, or say why not."""
        hold = await self.too_many(removals)
        if hold is None:
            self._removals += removals
        return hold
