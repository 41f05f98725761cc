"""What a sync may set for itself, over the operator's defaults."""

from collections.abc import Mapping
from dataclasses import dataclass, fields
from datetime import datetime
from typing import Annotated, Any

from pydantic import BaseModel, ConfigDict, Field

from app.core.settings import Settings
from app.engine.queue.schedule import DAY, next_midnight, next_sweep

Count = Annotated[int, Field(ge=1, le=10_000, strict=True)]
Period = Annotated[int, Field(ge=1, le=366 * 86400, strict=True)]


class Policy(BaseModel):
    """A field that is left out takes the operator's default. Changing one does not unpublish the sync."""

    model_config = ConfigDict(extra="forbid")

    pause_after_failures: Count | None = Field(
        default=None, description="Pause after this many failed runs in a row.", examples=[5]
    )
    silence_seconds: Period | None = Field(
        default=None, description="Alert when no run has succeeded for this long.", examples=[86400]
    )
    empty_runs: Count | None = Field(
        default=None, description="Warn after this many runs in a row with nothing new.", examples=[10]
    )
    sweep_seconds: Period | None = Field(
        default=None, description="How often everything is read, to find deletions.", examples=[86400]
    )
    auto_resume: bool | None = Field(
        default=None, description="Resume a sync that failures paused, once the cause has cleared."
    )
    repair_drift: bool | None = Field(
        default=None, description="Write again the contacts that a sweep finds changed at the destination."
    )


@dataclass(frozen=True, slots=True)
class EffectivePolicy:
    pause_after_failures: int
    silence_seconds: int
    empty_runs: int
    sweep_seconds: int
    auto_resume: bool
    repair_drift: bool = False


_FIELDS = [field.name for field in fields(EffectivePolicy)]


def effective_policy(settings: Settings, overrides: dict[str, Any] | None) -> EffectivePolicy:
    chosen = {name: value for name, value in (overrides or {}).items() if value is not None}
    return EffectivePolicy(*[chosen.get(name, getattr(settings, name)) for name in _FIELDS])


def sweep_after(settings: Settings, sync: Mapping[str, Any]) -> datetime:
    """The next sweep of a sync's row. A rule that counts days can change its mind at each midnight."""
    period = effective_policy(settings, sync["policy"]).sweep_seconds
    slot = next_sweep(sync["id"], period, sync["now"])
    if not sync["uses_today"]:
        return slot
    midnight = next_midnight(sync["now"])
    return midnight if period >= DAY else min(slot, midnight)
