"""What `Account.configure` can set."""

from typing import Literal

from pydantic import BaseModel, ConfigDict

SCOPES = (
    "accounts:read",
    "profiles:read",
    "profiles:write",
    "lists:read",
    "lists:write",
    "subscriptions:write",
    "data-privacy:write",
)


class Config(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True)

    unlimited: bool = False
    scopes: tuple[str, ...] = SCOPES
    test_account: bool = False
    # Decides for a subscribe that names no list.
    double_opt_in: bool = True
    # Revisions before this one are retired.
    oldest_revision: str = "2025-01-15"
    # Real seconds that every call takes. The other durations run on the sandbox's clock.
    latency: float = 0
    import_seconds: float = 5
    subscribe_seconds: float = 15
    unsubscribe_seconds: float = 0
    deletion_seconds: float = 60
    record_writes: bool = True
    record_requests: bool = False

    # Klaviyo does not document what follows. Each default is the harshest reading under which
    # a careful client can still be right.

    # After a change of email. With "address" the profile loses its consent and its suppressions.
    consent_follows: Literal["address", "profile"] = "address"
    # Whether unsubscribing an unknown address leaves an unsubscribed profile behind.
    unsubscribe_creates_profile: bool = False
    # Whether a historical subscribe of someone who is subscribed already still adds them to its list.
    repeated_subscribe_lists: bool = True
    # Whether a queued historical subscribe lifts a suppression that came while it waited.
    # No client could tell that this had happened, so it does not.
    late_subscribe_lifts: bool = False
    import_starts_flows: bool = True
