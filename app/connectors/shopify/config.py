"""What a connection to a shop and a rule's source hold."""

import operator
import re
from typing import Annotated, Literal, Self, TypeAlias

from pydantic import Field, StringConstraints, field_validator, model_validator

from app.contract import Json, Link, Model, Options
from app.core.settings import BaseUrl, Settings, SettingsGroup

StreamName = Literal["customers", "orders", "products", "checkouts"]

MAX_METAFIELDS = 25

_HANDLE = r"([a-z0-9](?:[a-z0-9-]{0,61}[a-z0-9])?)"
_SPELLINGS = (
    re.compile(_HANDLE),
    re.compile(rf"(?:https?://)?{_HANDLE}\.myshopify\.com(?:/\S*)?"),
    re.compile(rf"(?:https?://)?admin\.shopify\.com/store/{_HANDLE}(?:[/?#]\S*)?"),
)
_Credential = Annotated[str, StringConstraints(strip_whitespace=True, pattern=r"^[!-~]+$", max_length=4096)]
_Metafield = Annotated[str, StringConstraints(pattern=r"^[A-Za-z0-9_$:-]{1,255}\.[A-Za-z0-9_-]{1,64}$")]
_Hidden = Annotated[_Credential | None, Field(repr=False, json_schema_extra={"format": "password"})]


class ShopifySettings(SettingsGroup):
    shopify_url: BaseUrl = "https://{shop}.myshopify.com"
    # The operator's own app, which merchants install.
    shopify_client_id: str | None = None
    shopify_client_secret: str | None = Field(default=None, repr=False)
    shopify_scopes: str = "read_customers,read_customer_merge,read_orders,read_products"


class Config(Model):
    shop: str = Field(max_length=500, description="The shop's handle, myshopify.com domain or admin URL.")

    @field_validator("shop")
    @classmethod
    def _handle(cls, value: str) -> str:
        for spelling in _SPELLINGS:
            if match := spelling.fullmatch(value.strip().lower()):
                return match[1]
        raise ValueError(
            "Give the shop's handle (acme), its myshopify domain (acme.myshopify.com) or its admin URL. "
            "A shop's own domain does not work here."
        )

    @property
    def domain(self) -> str:
        return f"{self.shop}.myshopify.com"

    def url(self, settings: Settings, path: str) -> str:
        return settings.of(ShopifySettings).shopify_url.replace("{shop}", self.shop) + path


class Secret(Model):
    access_token: _Hidden = Field(None, description="A fixed Admin API token.")
    client_id: _Credential | None = Field(None, description="Of an app in the shop's own organisation.")
    client_secret: _Hidden = Field(None, description="Of the same app.")
    refresh_token: _Hidden = Field(None, description="Set by installing the operator's app.")
    webhook_secret: _Hidden = Field(None, description="What signs webhooks, if not the client secret.")

    @model_validator(mode="after")
    def _one_way_in(self) -> Self:
        if bool(self.client_id) != bool(self.client_secret):
            raise ValueError("client_id and client_secret go together. Give both.")
        if sum(map(bool, (self.access_token, self.client_id, self.refresh_token))) != 1:
            raise ValueError(
                "Give exactly one of: access_token, client_id with client_secret, refresh_token."
            )
        return self


class SourceOptions(Options):
    stream: StreamName = Field(description="What to read.")
    include_test: bool = Field(default=False, description="Send test orders too.")
    metafields: list[_Metafield] = Field(
        default=[],
        max_length=MAX_METAFIELDS,
        description="Customer metafields that the rule may use, each as namespace.key.",
        examples=[["custom.tier"]],
        # A rule that has none must keep its digest.
        exclude_if=operator.not_,
    )

    @model_validator(mode="after")
    def _options_fit_the_stream(self) -> Self:
        if self.include_test and self.stream != "orders":
            raise ValueError("include_test applies only to the stream orders.")
        if self.metafields and self.stream != "customers":
            raise ValueError("metafields applies only to the stream customers.")
        return self

    def place(self) -> Json:
        return {"stream": self.stream}


ShopLink: TypeAlias = Link[Config, Secret]
