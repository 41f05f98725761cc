"""A rule: the part of a sync that is previewed and published."""

from typing import Annotated, Any, Self
from uuid import UUID

import rfc8785
from pydantic import AfterValidator, BaseModel, BeforeValidator, ConfigDict, Field, model_validator

from app.rules.expressions import MAX_LENGTH, compile_expression

MAX_MAPPED_FIELDS = 500
MAX_MAPPING_LENGTH = 64_000
MAX_OPTIONS_BYTES = 128_000


def _storable(text: str) -> str:
    if "\x00" in text:
        raise ValueError("A NUL character is not allowed.")
    return text


def _compiles(source: str) -> str:
    compile_expression(_storable(source))
    return source


def _stays_put(source: str) -> str:
    if compile_expression(source).uses_today:
        raise ValueError("A time that moves with the day would make every yes look new. Name a field.")
    return source


def _small_enough(mapping: Any) -> Any:
    """Runs before the expressions are compiled, so that an oversized mapping is refused at once."""
    if isinstance(mapping, dict):
        if len(mapping) > MAX_MAPPED_FIELDS:
            raise ValueError(f"A mapping may have at most {MAX_MAPPED_FIELDS} fields.")
        lengths = (min(len(source), MAX_LENGTH) for source in mapping.values() if isinstance(source, str))
        if sum(lengths) > MAX_MAPPING_LENGTH:
            raise ValueError(f"A mapping's expressions may have {MAX_MAPPING_LENGTH:,} characters in all.")
    return mapping


ExpressionText = Annotated[str, Field(max_length=MAX_LENGTH), AfterValidator(_compiles)]
FieldName = Annotated[str, Field(min_length=1, max_length=200), AfterValidator(_storable)]
Mapping = Annotated[dict[FieldName, ExpressionText], Field(min_length=1), BeforeValidator(_small_enough)]
Cap = Annotated[int, Field(ge=1, le=2_000_000_000, strict=True)]


class End(BaseModel):
    """A connection, and beside it the options of its kind. `GET /v1/connectors` describes those."""

    model_config = ConfigDict(extra="allow")

    connection_id: UUID = Field(description="A connection of this workspace.")

    @property
    def options(self) -> dict[str, Any]:
        return dict(self.model_extra or {})

    @model_validator(mode="after")
    def _has_a_digest(self) -> Self:
        try:
            canonical = rfc8785.dumps(self.options)
        except (ValueError, RecursionError):
            raise ValueError("Options must be plain JSON, with valid text and numbers below 2^53.") from None
        if len(canonical) > MAX_OPTIONS_BYTES:
            raise ValueError(f"Options may take at most {MAX_OPTIONS_BYTES:,} bytes.")
        if b"\\u0000" in canonical.replace(b"\\\\", b""):
            raise ValueError("A NUL character is not allowed.")
        return self


class Limits(BaseModel):
    """A run that reaches a limit is held until a person approves or cancels it."""

    model_config = ConfigDict(extra="forbid")

    max_writes: Cap | None = Field(default=None, description="Most records written by one run.")
    max_calls: Cap | None = Field(default=None, description="Most vendor calls made by one run.")
    guard_mass_change: bool = Field(
        default=True,
        description="Hold a run whose removals exceed both 100 and 20% of the sync's records.",
    )


class Rule(BaseModel):
    """A sync's two ends, the filter and mapping between them, and the limits of a run."""

    model_config = ConfigDict(extra="forbid")

    source: End = Field(
        description="Where records are read.",
        examples=[{"connection_id": "6f1c1f0e-5d0b-4a57-9d55-0c8f3a1b2c3d", "stream": "customers"}],
    )
    destination: End = Field(
        description="Where they are written.",
        examples=[
            {"connection_id": "0b7e4c52-91a3-4f6e-8a10-7d2e5f4a6b8c", "object": "contacts", "list_id": 7}
        ],
    )
    filter: ExpressionText | None = Field(
        default=None,
        description="An expression. Only records for which it holds are written.",
        examples=["orders_count > 0"],
    )
    consent: ExpressionText | None = Field(
        default=None,
        description="Email consent: `true` is a yes, `false` a no, and anything else unknown. "
        "It can only narrow a source's own.",
        examples=["accepts_email_marketing == 'yes'"],
    )
    sms_consent: ExpressionText | None = Field(
        default=None, description="The same for SMS.", examples=["accepts_sms_marketing == 'yes'"]
    )
    consent_at: Annotated[ExpressionText, AfterValidator(_stays_put)] | None = Field(
        default=None,
        description="When consent was given. Without it, the source's own time, or our first reading.",
        examples=["subscribed_at"],
        # Left out when unset, so that it is no part of the digest of a rule without it.
        exclude_if=lambda expression: expression is None,
    )
    mapping: Mapping | None = Field(
        default=None,
        description="An expression for each field at the destination. Without it the default applies.",
        examples=[{"email": "email", "FIRSTNAME": "first_name | trim", "TOTAL_SPENT": "total_spent"}],
    )
    limits: Limits = Field(default_factory=Limits)
