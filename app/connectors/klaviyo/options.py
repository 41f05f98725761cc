"""What a connection and a rule say about Klaviyo."""

from typing import Annotated

from pydantic import Field, StringConstraints

from app.contract import Model
from app.core.settings import BaseUrl, SettingsGroup
from app.kit.audience import AudienceOptions


class KlaviyoSettings(SettingsGroup):
    klaviyo_url: BaseUrl = "https://a.klaviyo.com/api"


class Config(Model):
    pass


class Secret(Model):
    api_key: Annotated[str, StringConstraints(strip_whitespace=True, pattern=r"^[!-~]+$", max_length=500)] = (
        Field(
            title="Private API key",
            description="With read access to accounts, and full access to lists, profiles and subscriptions.",
            repr=False,
            json_schema_extra={"format": "password", "writeOnly": True},
        )
    )


class Target(AudienceOptions):
    list_id: str = Field(pattern=r"^[A-Za-z0-9]{1,40}$", description="The list that profiles are put on.")
