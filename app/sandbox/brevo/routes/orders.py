"""Routes for ecommerce activation, the display currency and orders."""

import re

from app.sandbox.brevo import writing
from app.sandbox.brevo.state import Order, State
from app.sandbox.brevo.store import Contact
from app.sandbox.brevo.values import clean_email, kept_values
from app.sandbox.brevo.wire import NUMBER, Call, Refusal, array, optional, parse_time, required
from app.sandbox.brevo.writing import Change
from app.sandbox.wire import Answer, Json, Origin

MAX_BATCH_BYTES = 5_000_000


def require_ecommerce(state: State) -> None:
    if state.ecommerce_from is None or state.now() < state.ecommerce_from:
        raise Refusal("eCommerce is not activated on this account", "permission_denied", 403)


def activate(state: State, call: Call) -> Answer:
    if state.ecommerce_from is None:
        state.ecommerce_from = state.now() + state.config.activation_seconds
    return 200, None


def read_currency(state: State, call: Call) -> Answer:
    require_ecommerce(state)
    if state.currency is None:
        raise Refusal("No display currency is set", "bad_request")
    return 200, {"code": state.currency}


def set_currency(state: State, call: Call) -> Answer:
    require_ecommerce(state)
    code = required(call.body, "code", str)
    if not re.fullmatch("[A-Z]{3}", code):
        raise Refusal("Invalid ISO currency code", "unprocessable_entity", 422)
    state.currency = code
    return 200, {"code": code}


def _buyer(state: State, order: Json) -> Change:
    """The contact that the order makes if its customer is unknown: an unsubscribed one."""
    identifiers = optional(order, "identifiers", dict, default={})
    email, ext_id, phone, loyalty_id = (
        optional(identifiers, name, str)
        for name in ("email_id", "ext_id", "phone_id", "loyalty_subscription_id")
    )
    if not (email or ext_id or phone or loyalty_id):
        raise Refusal("At least one identifier is required", "missing_parameter")
    values = kept_values(state.attributes, {"EXT_ID": ext_id or None, "SMS": phone or None}, False)
    return Change(clean_email(email) if email else None, values, email_blocked=True, sms_blocked=True)


def _check(state: State, order: Json) -> Change:
    for name in ("id", "status"):
        required(order, name, str)
    for name in ("createdAt", "updatedAt"):
        parse_time(required(order, name, str), name)
    required(order, "amount", *NUMBER)
    required(order, "products", list)
    for line in array(order, "products", dict):
        required(line, "productId", str)
        required(line, "price", *NUMBER)
        optional(line, "variantId", str)
        if (optional(line, "quantity", int) is None) == (optional(line, "quantityFloat", *NUMBER) is None):
            raise Refusal("Pass exactly one of quantity and quantityFloat")
    units = [line.get("quantity", line.get("quantityFloat")) for line in order["products"]]
    if not (state.config.empty_orders_accepted or (units and all(units))):
        raise Refusal("An order needs products, each with a quantity above 0")
    array(order, "coupons", str)
    optional(order, "storeId", str)
    for name, types in (("billing", (str,)), ("metaInfo", (str, int, bool))):
        if any(type(value) not in types for value in optional(order, name, dict, default={}).values()):
            raise Refusal(f"Invalid {name}")
    return _buyer(state, order)


def _contact(state: State, origin: Origin, buyer: Change) -> Contact | None:
    if held := writing.holders(state, buyer):
        return next(iter(held.values()))
    if buyer.email or buyer.attributes:
        return writing.write(state, origin, None, buyer, state.now())
    return None


def _store(state: State, origin: Origin, body: Json, buyer: Change, historical: bool) -> None:
    config, now, before = state.config, state.now(), state.orders.get(body["id"])
    created, modified = (parse_time(body[name], name) for name in ("createdAt", "updatedAt"))
    if before and modified < before.modified and not config.older_order_overwrites:
        return
    if contact := _contact(state, origin, buyer):
        body = body | {"contact_id": contact.id} | ({"email": contact.email} if contact.email else {})
    state.orders[body["id"]] = Order(body, created, modified, before.first_stored if before else now, now)
    state.order_listing = None
    state.record(origin, "order", before.body if before else None, body)
    if not historical and (before is None or config.resent_order_fires_again):
        state.automations.append(
            {"order_id": body["id"], "status": body["status"], "email": body.get("email"), "time": now}
        )


def create(state: State, call: Call) -> Answer:
    require_ecommerce(state)
    _store(state, call.origin, call.body, _check(state, call.body), historical=False)
    return 204, None


def create_batch(state: State, call: Call) -> Answer:
    require_ecommerce(state)
    if len(call.raw) > MAX_BATCH_BYTES:
        raise Refusal("The batch is larger than 5 MB")
    historical = optional(call.body, "historical", bool, default=True)
    # One malformed order sinks the batch.
    orders = [(order, _check(state, order)) for order in array(call.body, "orders", dict, 1000)]
    count = len(orders)
    if fault := state.faults.take(f"{call.origin.route} ", "dropped_orders"):
        lost = fault.args.get("ids")
        orders = [] if lost is None else [pair for pair in orders if pair[0]["id"] not in lost]

    def finish() -> None:
        for order, buyer in orders:
            _store(state, call.origin, order, buyer, historical)

    state.faults.schedule(state.config.order_batch_seconds, finish)
    return 202, {state.config.batch_id_field: next(state.ids), "count": count}


def _shown(order: Json) -> Json:
    """As in Brevo's example, a product id made of digits reads back as a number."""
    lines = [
        line | {"productId": int(line["productId"])}
        if re.fullmatch("[1-9][0-9]{0,17}", line["productId"])
        else line
        for line in order["products"]
    ]
    return order | {"products": lines}


def browse(state: State, call: Call) -> Answer:
    require_ecommerce(state)
    page, own_times = call.page(50, 100), state.config.order_times == "order"
    created_since, modified_since = call.since("createdSince") or 0, call.since("modifiedSince") or 0
    asked = (own_times, created_since, modified_since)
    if state.order_listing is None or state.order_listing[0] != asked:
        found = [
            order
            for order in state.orders.values()
            if (order.created if own_times else order.first_stored) > created_since
            and (order.modified if own_times else order.last_stored) > modified_since
        ]
        if own_times:
            found.sort(key=lambda order: order.created)
        state.order_listing = (asked, found)
    found = state.order_listing[1]
    return 200, {"orders": [_shown(order.body) for order in page.of(found)], "count": len(found)}


ROUTES = {
    "POST /ecommerce/activate": activate,
    "GET /ecommerce/config/displayCurrency": read_currency,
    "POST /ecommerce/config/displayCurrency": set_currency,
    "GET /orders": browse,
    "POST /orders/status": create,
    "POST /orders/status/batch": create_batch,
}
