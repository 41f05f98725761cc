"""A customer's fields."""

from dataclasses import replace

from app.connectors.shopify.streams.common import (
    EMAIL,
    EMAIL_CONSENT_AT,
    EMAIL_STATE,
    IDENTITY,
    TAGS,
    address,
    consent_of,
)
from app.connectors.shopify.streams.table import Stream, at, choice, column
from app.contract import Channel, Consent, Json

# An order changes these, and may leave the customer's `updatedAt` alone.
FROM_ORDERS = frozenset({"orders_count", "total_spent", "last_order_at"})

_SMS_STATE = "defaultPhoneNumber.smsMarketingConsent.state"
_sms_state = at(_SMS_STATE)


def _consent(customer: Json) -> Consent:
    if "defaultPhoneNumber" not in customer:
        return consent_of(customer["defaultEmailAddress"], unread=Channel.SMS)
    return consent_of(customer["defaultEmailAddress"], _sms_state(customer))


_LAST_ORDER_AT = replace(
    column("last_order_at", "datetime", "lastOrder.processedAt"),
    paths=("lastOrder.processedAt", "numberOfOrders"),
    scope="read_orders",
)


def _hidden(customer: Json) -> tuple[str, ...]:
    """Without `read_all_orders`, a last order vanishes after 60 days."""
    vanished = "lastOrder" in customer and not customer["lastOrder"] and int(customer["numberOfOrders"])
    return (_LAST_ORDER_AT.name,) if vanished else ()


CUSTOMERS = Stream(
    name="customers",
    type_name="Customer",
    columns=(
        *IDENTITY,
        TAGS,
        column("email", "text", EMAIL),
        column("first_name", "text", "firstName"),
        column("last_name", "text", "lastName"),
        column("phone", "text", "defaultPhoneNumber.phoneNumber"),
        choice("email_consent", EMAIL_STATE, "subscribed unsubscribed not_subscribed pending invalid"),
        column("email_consent_at", "datetime", EMAIL_CONSENT_AT),
        choice(
            "email_opt_in_level",
            "defaultEmailAddress.marketingOptInLevel",
            "single_opt_in confirmed_opt_in unknown",
        ),
        choice("sms_consent", _SMS_STATE, "subscribed unsubscribed never_subscribed pending redacted"),
        column("orders_count", "integer", "numberOfOrders"),
        column("total_spent", "decimal", "amountSpent.amount", "In the shop's currency."),
        _LAST_ORDER_AT,
        column("locale", "text", "locale"),
        column("note", "text", "note"),
        choice("state", "state", "enabled disabled invited declined", "Of their account."),
        column("verified_email", "boolean", "verifiedEmail"),
        column("tax_exempt", "boolean", "taxExempt"),
        *address("defaultAddress.", "Of the default address."),
    ),
    always=frozenset({"id", "updated_at", "email"}),
    paths=(EMAIL_STATE, EMAIL_CONSENT_AT, _SMS_STATE),
    optional=_SMS_STATE,
    scopes=("read_customers",),
    consent=_consent,
    hidden=_hidden,
    # Shopify describes this filter as matching whole days, and a day can have 25 hours.
    filter_slack=25 * 3600,
)
