"""What can be configured on a shop."""

from collections.abc import Sequence
from typing import Literal
from zoneinfo import ZoneInfo

from pydantic import ConfigDict
from pydantic.dataclasses import dataclass

# Points restored a second, and the size of the bucket.
PLANS = {
    "standard": (100, 2_000),
    "advanced": (200, 4_000),
    "plus": (1_000, 20_000),
    "enterprise": (2_000, 40_000),
}


@dataclass(frozen=True, config=ConfigDict(extra="forbid"))
class Settings:
    name: str
    token: str | None
    client_id: str
    client_secret: str
    currency: str = "USD"
    timezone: str = "America/Los_Angeles"
    plan: str = "standard"
    unlimited: bool = False
    latency: float = 0
    scopes: Sequence[str] = ("read_customers", "read_orders", "read_all_orders", "read_products")
    protected_data_level: Literal[0, 1, 2] = 2
    # Protected fields that the app is not approved for, such as "phoneNumber".
    withheld_fields: Sequence[str] = ()
    development_store: bool = False
    index_lag: float = 0
    delete_lag: float = 0
    whole_day_customer_filter: bool = False
    client_token_lifetime: int = 86_399
    access_token_lifetime: int = 3_600
    refresh_token_lifetime: int = 90 * 86_400
    new_token_cancels_old: bool = True
    same_organisation: bool = True
    webhook_url: str | None = None
    record_served: bool = False

    # Shopify does not document what follows.

    # Whether SMS consent is withheld from an app that is not approved for phone numbers.
    sms_consent_needs_phone: bool = True
    # Whether a refusal of protected data has `extensions.code`.
    refusals_have_code: bool = True
    # Whether a change of consent, tags or metafields, or an order, made by the API moves `updatedAt`.
    edits_move_updated_at: bool = False
    # What `lastOrder` gives for an order that is too old for the app to see.
    hidden_last_order: Literal["null", "error"] = "null"
    # Search fields that draw a warning and filter nothing.
    unknown_search_fields: Sequence[str] = ()

    def __post_init__(self) -> None:
        if self.plan not in PLANS:
            raise ValueError(f"Unknown plan {self.plan!r}. Choose from {sorted(PLANS)}.")
        ZoneInfo(self.timezone)
