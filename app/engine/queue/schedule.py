"""When runs and sweeps are due. Every time that is returned is in UTC."""

import math
from collections.abc import Iterator
from datetime import UTC, datetime, timedelta
from functools import cache
from hashlib import sha256
from itertools import pairwise
from typing import Any, TypeAlias
from uuid import UUID
from zoneinfo import ZoneInfo, available_timezones

from cronsim import CronSim, CronSimError
from pydantic import BaseModel, ConfigDict, Field, field_validator

_ALIASES = {
    "@hourly": "0 * * * *",
    "@daily": "0 0 * * *",
    "@midnight": "0 0 * * *",
    "@weekly": "0 0 * * 0",
    "@monthly": "0 0 1 * *",
    "@yearly": "0 0 1 1 *",
    "@annually": "0 0 1 1 *",
}
_REFERENCE = datetime(2024, 1, 1, tzinfo=UTC)
DAY = 86400
_timezones = cache(available_timezones)


class Every(BaseModel):
    """A fixed interval. The first run is due on publishing."""

    model_config = ConfigDict(extra="forbid", frozen=True)

    every_seconds: int | float = Field(gt=0, le=366 * DAY, examples=[900])

    @field_validator("every_seconds", mode="before")
    @classmethod
    def _is_a_number(cls, value: Any) -> Any:
        if type(value) not in (int, float) or not value >= 0.001:
            raise ValueError("The interval must be a positive number of seconds.")
        return value


class Cron(BaseModel):
    """A crontab line, read in a time zone."""

    model_config = ConfigDict(extra="forbid", frozen=True)

    cron: str = Field(
        max_length=500,
        description="Minute, hour, day, month and weekday. Sunday is 0 or 7.",
        examples=["0 9 * * 1"],
    )
    timezone: str = Field(default="UTC", description="An IANA name.", examples=["Europe/Rome"])

    @field_validator("cron")
    @classmethod
    def _fires(cls, line: str) -> str:
        if len(_expand(line).split()) != 5:
            raise ValueError("A cron line has five fields: minute, hour, day, month and weekday.")
        try:
            first = next(_ticks(line, "UTC", _REFERENCE), None)
        except (CronSimError, ValueError) as error:
            raise ValueError(f"The cron line is not valid: {str(error).lower()}.") from None
        if first is None:
            raise ValueError("The cron line names a day that never comes.")
        return line

    @field_validator("timezone")
    @classmethod
    def _is_known(cls, name: str) -> str:
        if name not in _timezones() or name == "localtime":
            raise ValueError("The time zone is not known. Use an IANA name such as Europe/Rome.")
        return name


Schedule: TypeAlias = Every | Cron


def parse_schedule(stored: dict[str, Any] | None) -> Schedule | None:
    if stored is None:
        return None
    return Cron.model_validate(stored) if "cron" in stored else Every.model_validate(stored)


def shortest_gap(schedule: Schedule) -> float:
    """Seconds between the two closest ticks, by the wall clock."""
    if isinstance(schedule, Every):
        return schedule.every_seconds
    minute, hour, *calendar = _expand(schedule.cron).split()
    line = CronSim(f"{minute} {hour} * * *", _REFERENCE)
    times = sorted(hours * 3600 + minutes * 60 for hours in line.hours for minutes in line.minutes)
    days = zip(range(100), _ticks(" ".join(["0", "0", *calendar]), "UTC", _REFERENCE), strict=False)
    between_days = min((b - a for (_, a), (_, b) in pairwise(days)), default=timedelta(days=366))
    overnight = between_days.total_seconds() - (times[-1] - times[0])
    return min([overnight, *(later - earlier for earlier, later in pairwise(times))])


def first_due(schedule: Schedule, now: datetime) -> datetime:
    return now if isinstance(schedule, Every) else next_due(schedule, now, now)


def next_due(schedule: Schedule, last_due: datetime, now: datetime) -> datetime:
    """The first tick after both times. Missed ticks collapse, and an interval keeps its phase."""
    last_due = last_due.astimezone(UTC)
    after = max(last_due, now.astimezone(UTC))
    if isinstance(schedule, Every):
        interval = timedelta(seconds=schedule.every_seconds)
        return last_due + ((after - last_due) // interval + 1) * interval
    # In the hour that repeats in autumn, cronsim may first offer a tick of that hour's first pass.
    return next(tick for tick in _ticks(schedule.cron, schedule.timezone, after) if tick > after)


def next_sweep(sync_id: UUID, period: float, now: datetime) -> datetime:
    """Each sync has its own slot in the period, so sweeps do not all come at once."""
    slot = int.from_bytes(sha256(sync_id.bytes).digest()[:4]) / 2**32 * period
    earliest = now.timestamp() + period / 2
    return datetime.fromtimestamp(slot + math.ceil((earliest - slot) / period) * period, UTC)


def next_midnight(now: datetime) -> datetime:
    return datetime.fromtimestamp((now.timestamp() // DAY + 1) * DAY, UTC)


def _expand(line: str) -> str:
    return _ALIASES.get(line.strip().lower(), line)


def _ticks(line: str, timezone: str, after: datetime) -> Iterator[datetime]:
    return (tick.astimezone(UTC) for tick in CronSim(_expand(line), after.astimezone(ZoneInfo(timezone))))
