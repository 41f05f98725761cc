"""What `Account.configure` can set."""

from typing import Literal

from pydantic import BaseModel, ConfigDict


class Config(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True)

    tier: Literal["general", "advanced", "extended"] = "general"
    unlimited: bool = False
    # Replaces the tier's hourly quota for the routes that have none of their own.
    other_per_hour: int | None = None
    language: Literal["en", "fr", "de", "es", "it", "pt"] = "en"
    # How a date such as 04-03-2024 is read in an imported file.
    date_format: Literal["dd-mm-yyyy", "mm-dd-yyyy"] = "mm-dd-yyyy"
    # The addresses of product images that are larger than the 5 MB that Brevo copies.
    large_images: list[str] = []
    # Real seconds that every call takes. The other durations run on the sandbox's clock.
    latency: float = 0
    import_seconds: float = 2
    order_batch_seconds: float = 2
    # Until GET /events lists an event.
    event_seconds: float = 2
    activation_seconds: float = 300
    record_writes: bool = True
    record_requests: bool = False

    # Brevo does not document what follows. Each default is the harshest reading under which
    # a careful client can still be right.

    # A write that changes nothing, and a contact's own opt-out, are invisible to `modifiedSince`.
    noop_moves_modified_at: bool = False
    unsubscribe_moves_modified_at: bool = False
    # An upsert or import row with a known EXT_ID and a new address renames that contact, which
    # lifts its block. Otherwise it is a clash.
    ext_id_renames: bool = True
    # Whether `emailBlacklisted: true` keeps the block that a rename in the same call lifts.
    block_survives_rename: bool = False
    # No client could import safely if `emailBlacklist: false` lifted blocks, so it does not.
    import_lifts_blocks: bool = False
    # An import row with a bad or clashing phone is lost whole, not stored without the phone.
    import_drops_bad_phone_rows: bool = True
    # Whether an empty string clears more than text in a single write. An import can always erase.
    blank_clears_any_type: bool = True
    # GET /orders filters and sorts by the order's own timestamps, or by when Brevo stored it.
    order_times: Literal["order", "arrival"] = "order"
    older_order_overwrites: bool = True
    resent_order_fires_again: bool = True
    # Whether an order may have no lines, or a line of no units.
    empty_orders_accepted: bool = True
    # Whether the contact that an event makes for an unknown address is blocked.
    event_creates_blocked: bool = False
    # Whether the `count` of GET /contacts obeys `modifiedSince`.
    count_is_filtered: bool = True
    batch_id_field: Literal["batch_id", "batchId"] = "batch_id"
