"""What a connection and a rule say about Ghost."""

import re

from pydantic import Field, field_validator

from app.contract import Model
from app.kit.audience import AudienceOptions


class Config(Model):
    url: str = Field(
        title="API URL",
        max_length=2000,
        description="As Ghost shows it for a custom integration.",
        examples=["https://example.ghost.io"],
    )


class Secret(Model):
    admin_api_key: str = Field(
        title="Admin API key",
        description="From a custom integration, under Integrations in Ghost's settings.",
        repr=False,
        json_schema_extra={"format": "password", "writeOnly": True},
    )

    @field_validator("admin_api_key")
    @classmethod
    def _has_two_parts(cls, key: str) -> str:
        if not re.fullmatch("[0-9a-f]{24}:[0-9a-f]{64}", key.strip()):
            raise ValueError(
                "An Admin API key has two parts with a colon between. A Content API key has one."
            )
        return key.strip()


class Target(AudienceOptions):
    newsletter_id: str = Field(pattern=r"^[0-9a-f]{24}$", description="The newsletter that members get.")
