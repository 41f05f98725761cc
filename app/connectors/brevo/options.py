"""What a connection and a rule say about Brevo."""

import operator
from typing import Annotated, Literal, Self

from pydantic import Field, StringConstraints, model_validator

from app.contract import Json, Model
from app.core.settings import BaseUrl, SettingsGroup
from app.kit.audience import AudienceOptions

# Of an event, and of each of its properties.
NAME = r"^[A-Za-z0-9_-]{1,255}$"


class BrevoSettings(SettingsGroup):
    brevo_url: BaseUrl = "https://api.brevo.com/v3"


class Config(Model):
    pass


class Secret(Model):
    api_key: Annotated[str, StringConstraints(strip_whitespace=True, pattern=r"^[!-~]+$", max_length=500)] = (
        Field(
            title="API key",
            description="A v3 API key, from SMTP & API in Brevo's settings. An SMTP key does not work.",
            repr=False,
            json_schema_extra={"format": "password", "writeOnly": True},
        )
    )


class Target(AudienceOptions):
    object: Literal["contacts", "orders", "products", "events"] = Field(
        "contacts", description="What to write."
    )
    list_id: int | None = Field(None, gt=0, lt=2**53, description="The list that contacts are put on.")
    event_name: str | None = Field(
        None,
        pattern=NAME,
        description="What an automation in Brevo knows the event by.",
        examples=["cart_abandoned"],
        # A rule for another object must keep its digest.
        exclude_if=operator.not_,
    )

    @model_validator(mode="after")
    def _options_fit_the_object(self) -> Self:
        if self.object == "contacts" and self.list_id is None:
            raise ValueError("list_id is required for contacts: name the Brevo list to put them on")
        if self.object != "contacts" and self.list_id is not None:
            raise ValueError(f"list_id is for contacts only: leave it out for {self.object}")
        if (self.object == "events") != (self.event_name is not None):
            raise ValueError("event_name is required for events, and is for events only")
        return self

    def place(self) -> Json:
        return self.model_dump(include={"object", "list_id", "event_name"})
