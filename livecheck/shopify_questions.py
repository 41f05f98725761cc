"""What Shopify's documents leave open."""

import secrets
from collections.abc import Awaitable, Callable
from datetime import datetime, timedelta

from livecheck.session import IN_TIME, TOO_LATE, Answer, Json, yes_or_no
from livecheck.shop import Shop

_SEARCH = """query($search: String) {
    customers(first: 250, reverse: true, sortKey: UPDATED_AT, query: $search) { nodes { id } }
    customersCount(query: $search) { count }
}"""
_UNSUBSCRIBE = """mutation($id: ID!) {
    customerEmailMarketingConsentUpdate(
        input: {customerId: $id, emailMarketingConsent: {marketingState: UNSUBSCRIBED}}
    ) { userErrors { field } }
}"""
_TAG = 'mutation($id: ID!) { tagsAdd(id: $id, tags: ["livecheck"]) { userErrors { field } } }'
_SET_METAFIELD = """mutation($id: ID!) {
    metafieldsSet(
        metafields: [{ownerId: $id, namespace: "livecheck", key: "n", type: "number_integer", value: "1"}]
    ) { userErrors { field } }
}"""
_SEARCHES = {
    "status": '{ products(first: 1, query: "status:active,archived,draft,unlisted") { nodes { id } } }',
    "id": '{ customersCount(query: "id:<=9223372036854775807") { count } }',
}
_PHONE = "query($id: ID!) { customer(id: $id) { defaultPhoneNumber { phoneNumber } } }"
_SMS_CONSENT = (
    "query($id: ID!) { customer(id: $id) { defaultPhoneNumber { smsMarketingConsent { state } } } }"
)
_LAST_ORDERS = "{ customers(first: 250) { nodes { numberOfOrders lastOrder { id } } } }"
_EITHER = "None: Syncward is right either way."


def _answer(shop: Shop, question: str, assumed: str, found: str, effect: str = _EITHER) -> None:
    shop.session.answers.append(Answer("Shopify", question, assumed, found, effect))


async def _updated_at(shop: Shop, id: str) -> datetime:
    data = await shop.data("query($id: ID!) { customer(id: $id) { updatedAt } }", id=id)
    return datetime.fromisoformat(data["customer"]["updatedAt"])


async def _changed(shop: Shop, start: datetime, seconds: int) -> tuple[list[str], int]:
    """The customers that a search of these seconds lists, and how many it counts."""
    bounds = (f"{time:%Y-%m-%dT%H:%M:%SZ}" for time in (start, start + timedelta(seconds=seconds)))
    data = await shop.data(_SEARCH, search="updated_at:>='{}' AND updated_at:<'{}'".format(*bounds))
    return [node["id"] for node in data["customers"]["nodes"]], data["customersCount"]["count"]


async def _searchable(shop: Shop, id: str, what: str) -> bool:
    async def look() -> bool:
        return id in (await _changed(shop, await _updated_at(shop, id), 60))[0]

    return await shop.session.until(f"Shopify's search shows {what}", look)


async def time_filter(shop: Shop) -> None:
    id = await shop.add_customer("timed")
    in_time = await _searchable(shop, id, "a new customer")
    effect = "A change can wait for a webhook or the sweep."
    _answer(shop, "Search shows a new customer", IN_TIME, IN_TIME if in_time else TOO_LATE, effect)
    at = await _updated_at(shop, id)
    minutes = [await _changed(shop, at + timedelta(seconds=offset), 60) for offset in (-62, -30, 2)]
    exact = [id in ids for ids, _ in minutes] == [False, True, False]
    effect = "None, except that each run reads up to a day of customers again."
    _answer(shop, "`updated_at` filters customers to the second", "yes", yes_or_no(exact), effect)
    agree = all(len(ids) == count for ids, count in minutes)
    effect = "Reads can be called `short` although nothing is missing."
    _answer(shop, "`customers` and `customersCount` agree on a minute", "yes", yes_or_no(agree), effect)


async def search_fields(shop: Shop) -> None:
    for name, query in _SEARCHES.items():
        searches = (await shop.ask(query))["extensions"].get("search") or ()
        warns = any(search.get("warnings") for search in searches)
        _answer(shop, f"The search by `{name}` draws a warning", "no", yes_or_no(warns))
    cost = (await shop.ask("{ customersCount { count } }"))["extensions"]["cost"]["requestedQueryCost"]
    _answer(shop, "Points for a count", "10", f"{float(cost):g}", "None: Syncward follows the stated price.")


async def edits(shop: Shop) -> None:
    id = await shop.add_customer("edited")
    changes: dict[str, Callable[[], Awaitable[Json]]] = {
        "an unsubscription": lambda: shop.change(_UNSUBSCRIBE, id=id),
        "a new tag": lambda: shop.change(_TAG, id=id),
        "a metafield": lambda: shop.change(_SET_METAFIELD, id=id),
        "an order": lambda: shop.add_order(id),
    }
    for what, change in changes.items():
        before = await _updated_at(shop, id)
        # Shopify shows whole seconds, and may apply a change's side effects a moment later.
        await shop.session.clock.sleep(1)
        await change()
        await shop.session.clock.sleep(1)
        if moved := await _updated_at(shop, id) > before:
            await _searchable(shop, id, what)
        effect = "None. It then arrives with the next run, without a webhook or a sweep."
        _answer(shop, f"A customer's `updatedAt` moves with {what}", "no", yes_or_no(moved), effect)


async def deletion(shop: Shop) -> None:
    id = await shop.add_customer("deleted")
    await _searchable(shop, id, "a customer who is to be deleted")
    at = await _updated_at(shop, id)
    await shop.delete_customer(id)

    async def gone() -> bool:
        ids, count = await _changed(shop, at, 60)
        return id not in ids and len(ids) == count

    at_once = await gone()
    if not at_once:
        await shop.session.until("A deleted customer leaves Shopify's count", gone)
    effect = "None, except for the points that it costs to tell a deleted record from a missing one."
    _answer(shop, "A deleted customer stays in the count", "no", yes_or_no(not at_once), effect)


async def sms_consent(shop: Shop) -> None:
    # These numbers are reserved for fiction.
    id = await shop.add_customer("phone", phone=f"+120255501{secrets.randbelow(100):02}")
    if (await shop.ask(_PHONE, id=id)).get("errors"):
        refused = (await shop.ask(_SMS_CONSENT, id=id)).get("errors")
        _answer(shop, "SMS consent is withheld along with phone numbers", "yes", yes_or_no(refused))
    else:
        shop.session.steps.append(
            "Shopify: switch off the app's access to phone numbers, keep email on, and run this again. "
            "It then shows whether SMS consent is withheld too."
        )


async def old_order(shop: Shop) -> None:
    answer = await shop.ask(_LAST_ORDERS)
    refused = any(error.get("path", [""])[-1] == "lastOrder" for error in answer.get("errors") or ())
    customers = answer["data"]["customers"]["nodes"]
    if refused or any(int(one["numberOfOrders"]) and not one["lastOrder"] for one in customers):
        _answer(shop, "`lastOrder` for an order over 60 days old", "null", "an error" if refused else "null")
    else:
        shop.session.steps.append(
            "Shopify: run this again, without read_all_orders, on a store where a customer's last order is "
            "over 60 days old. It then shows whether `lastOrder` is null or an error."
        )


# `old_order` comes before any new order, whose buyer's totals may lag.
QUESTIONS = (old_order, time_filter, search_fields, edits, deletion, sms_consent)
STEPS = (
    "Shopify: send yourself a campaign, and unsubscribe by its footer link. Run a customers sync, and see "
    "whether that run carries the opt-out or only a sweep does.",
    "Shopify: connect a Dev Dashboard app on a shop with the Basic plan, and preview a customers sync. See "
    "whether email is shown or withheld.",
)
