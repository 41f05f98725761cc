"""What a sync may set for itself, over the operator's defaults."""

from dataclasses import dataclass
from typing import Annotated, Any

from pydantic import BaseModel, ConfigDict, Field

from app.core.settings import Settings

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


@dataclass(frozen=True, slots=True)
class EffectivePolicy:
    pause_after_failures: int
    silence_seconds: int
    empty_runs: int
    sweep_seconds: int
    auto_resume: bool


def effective_policy(settings: Settings, overrides: dict[str, Any] | None) -> EffectivePolicy:
    chosen = {name: value for name, value in (overrides or {}).items() if value is not None}
    return EffectivePolicy(
        **{name: chosen.get(name, getattr(settings, name)) for name in Policy.model_fields}
    )
