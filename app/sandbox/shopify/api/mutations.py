"""The few writes that the live check makes."""

from collections.abc import Callable
from typing import Any

from app.sandbox.shopify.api.read import Read
from app.sandbox.shopify.records import Json, number

_DONE: Json = {"userErrors": []}


def _edit(read: Read, id: str, **fields: Any) -> Json:
    read.store.update_customer(id, touch=read.settings.edits_move_updated_at, **fields)
    return _DONE


def _create_customer(read: Read, args: Json, _: None) -> Json:
    given = args["input"]
    state = given.get("emailMarketingConsent", {}).get("marketingState", "NOT_SUBSCRIBED")
    id = read.store.add_customer(email=given.get("email"), phone=given.get("phone"), email_state=state)
    return _DONE | {"customer": read.node(id)}


def _delete_customer(read: Read, args: Json, _: None) -> Json:
    id = args["input"]["id"]
    has_orders = any(order.customer == number(id) for order in read.store.tables["orders"].rows.values())
    if has_orders or read.node(id) is None:
        return {"userErrors": [{"field": ["id"]}]}
    read.store.delete_customer(id)
    return _DONE


def _set_consent(read: Read, args: Json, _: None) -> Json:
    given = args["input"]
    return _edit(read, given["customerId"], email_state=given["emailMarketingConsent"]["marketingState"])


def _add_tags(read: Read, args: Json, _: None) -> Json:
    return _edit(read, args["id"], tags=[*read.node(args["id"], "Customer").tags, *args["tags"]])


def _set_metafields(read: Read, args: Json, _: None) -> Json:
    for given in args["metafields"]:
        held = read.node(given["ownerId"], "Customer").metafields or {}
        _edit(
            read, given["ownerId"], metafields=held | {f"{given['namespace']}.{given['key']}": given["value"]}
        )
    return _DONE


def _create_order(read: Read, args: Json, _: None) -> Json:
    buyer = args["order"]["customer"]["toAssociate"]["id"]
    lines = [
        {
            "title": line["title"],
            "quantity": line["quantity"],
            "price": line["priceSet"]["shopMoney"]["amount"],
        }
        for line in args["order"]["lineItems"]
    ]
    id = read.store.add_order(lines, customer=buyer)
    _edit(read, buyer)
    return _DONE | {"order": read.node(id)}


def _delete_order(read: Read, args: Json, _: None) -> Json:
    read.store.delete_order(args["orderId"])
    return _DONE


MUTATIONS: dict[str, Callable[[Read, Json, Any], Json]] = {
    "customerCreate": _create_customer,
    "customerDelete": _delete_customer,
    "customerEmailMarketingConsentUpdate": _set_consent,
    "tagsAdd": _add_tags,
    "metafieldsSet": _set_metafields,
    "orderCreate": _create_order,
    "orderDelete": _delete_order,
}
