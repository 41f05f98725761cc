"""What Brevo's documents leave open."""

from datetime import datetime, timedelta

from app.kit.values import moment
from livecheck.account import Account, contact_path
from livecheck.session import Answer, Failed, Json, yes_or_no

_LIMITED = (
    "GET /processes",
    "GET /orders",
    "POST /events/batch",
    "POST /orders/status/batch",
    "POST /products/batch",
)
_EITHER = "None: Syncward is right either way."
_SENT_SINGLY = "None, except speed: a row that reads back wrong is sent again by itself."


def _answer(account: Account, question: str, assumed: str, found: str, effect: str = _EITHER) -> None:
    account.session.answers.append(Answer("Brevo", question, assumed, found, effect))


def _state(contact: Json) -> str:
    return "none" if not contact else "a blocked one" if contact["emailBlacklisted"] else "a mailable one"


async def contact_count(account: Account) -> None:
    await account.data("POST", "/contacts", {"email": account.address("counted")})
    tomorrow = moment(account.session.clock.now() + timedelta(days=1))
    count = (await account.data("GET", "/contacts", modifiedSince=tomorrow)).get("count")
    found = "absent" if count is None else "not filtered" if count else "filtered"
    effect = "An import may be read back by a slower way than it need be."
    _answer(account, "The `count` of contacts under `modifiedSince`", "filtered", found, effect)


async def imports(account: Account) -> None:
    kinds = {"flag": "boolean", "text": "text", "note": "text", "iso": "date", "day": "date"}
    flag, text, note, iso, day = [await account.add_attribute(*kind) for kind in kinds.items()]
    lists = [await account.add_list()]
    for way in ("JSON", "CSV"):
        email = account.address(way.lower())
        attributes = {flag: True, text: "old"}
        await account.data(
            "POST", "/contacts", {"email": email, "emailBlacklisted": True, "attributes": attributes}
        )
        values = {flag: False, text: "", note: "two\nlines", iso: "2024-03-04"}
        table = (
            f'EMAIL;{flag};{text};{note};{iso};{day}\r\n{email};No;;"two\nlines";2024-03-04;04-03-2024\r\n'
        )
        rows = {"fileBody": table} if way == "CSV" else {"jsonBody": [{"email": email, "attributes": values}]}
        await account.run_import(f"a {way} import", rows | {"listIds": lists})
        contact = await account.data("GET", contact_path(email))
        stored = contact["attributes"]

        effect = "Serious: an import can make someone mailable who opted out. Do not sync contacts."
        _answer(
            account, f"A block outlasts a {way} import", "yes", yes_or_no(contact["emailBlacklisted"]), effect
        )
        right = {
            "sets true to false": stored.get(flag) is False,
            "clears text with a blank": not stored.get(text),
            "keeps a line break": stored.get(note) == "two\nlines",
            "reads 2024-03-04 as 4 March": str(stored.get(iso)).startswith("2024-03-04"),
        }
        for what, holds in right.items():
            assumed = yes_or_no((way, what) != ("JSON", "sets true to false"))
            _answer(account, f"A {way} import {what}", assumed, yes_or_no(holds), _SENT_SINGLY)
    readings = {"2024-04-03": "month first", "2024-03-04": "day first"}
    _answer(
        account,
        "A CSV import reads 04-03-2024",
        "month first",
        readings.get(str(stored.get(day))[:10], "not at all"),
    )


async def blocks(account: Account) -> None:
    email, renamed = account.address("blocked"), account.address("renamed")
    await account.data("POST", "/contacts", {"email": email})
    await account.data("PUT", contact_path(email), {"emailBlacklisted": True})

    async def recorded(address: str = email) -> str:
        statistics = (await account.data("GET", contact_path(address))).get("statistics") or {}
        kinds = statistics.get("unsubscriptions") or {}
        return " and ".join(kind for kind in ("adminUnsubscription", "userUnsubscription") if kinds.get(kind))

    found = await account.session.until("Brevo's statistics show a block", recorded)
    effect = (
        "If it is `userUnsubscription`, Syncward cannot tell its own block from an opt-out, and lifts none."
    )
    _answer(account, "A block by the API is recorded as", "adminUnsubscription", found or "nothing", effect)
    await account.data("PUT", contact_path(email), {"attributes": {"EMAIL": renamed}})
    lifted = not (await account.data("GET", contact_path(renamed)))["emailBlacklisted"]
    _answer(account, "A new address lifts a block", "yes", yes_or_no(lifted))
    if found:
        effect = "An opt-out at the very moment of a rename is missed."
        _answer(
            account, "Statistics outlast a new address", "yes", yes_or_no(await recorded(renamed)), effect
        )


def _essence(order: Json) -> Json:
    lines = [(str(line["productId"]), line["quantity"], line["price"]) for line in order["products"]]
    return datetime.fromisoformat(order["updatedAt"]), order["status"], order["amount"], lines


async def orders(account: Account) -> None:
    session = account.session
    if (await account.call("GET", "/ecommerce/config/displayCurrency")).status_code == 403:
        raise Failed("Activate the eCommerce app in Brevo, wait five minutes, and run this again.")
    placed = session.clock.now().replace(microsecond=0) - timedelta(hours=1)
    buyer, line = account.address("buyer"), {"productId": session.tag, "quantity": 2, "price": 0.5}
    kinds = {"whole": [line], "with a quantity of 0": [line | {"quantity": 0}], "with no lines": []}
    session.left.append("up to three orders in Brevo, which has no call to delete one")
    sent = {}
    for number, (kind, lines) in enumerate(kinds.items()):
        order = {"id": f"{session.tag}-{number}", "status": "paid", "amount": 1.25, "products": lines}
        order |= {
            "createdAt": moment(placed),
            "updatedAt": moment(placed),
            "identifiers": {"email_id": buyer},
        }
        if (
            await account.call("POST", "/orders/status/batch", {"orders": [order], "historical": True})
        ).is_success:
            sent[order["id"]] = kind, order
    listed: dict[str, Json] = {}

    async def all_listed() -> bool:
        page = await account.data(
            "GET", "/orders", createdSince=moment(placed - timedelta(seconds=1)), limit=100
        )
        listed.update({sent[one["id"]][0]: one for one in page.get("orders") or () if one["id"] in sent})
        return len(listed) == len(sent)

    await session.until("Brevo lists past orders", all_listed)
    same = "whole" in listed and _essence(listed["whole"]) == _essence(sent[f"{session.tag}-0"][1])
    effect = "Past orders arrive, but are never confirmed and end as rejected."
    _answer(account, "A past order reads back unchanged", "yes", yes_or_no(same), effect)
    for kind in list(kinds)[1:]:
        effect = "Such an order, as after a refund, is parked as rejected with Brevo's reason."
        _answer(account, f"An order {kind} is stored", "yes", yes_or_no(kind in listed), effect)
    effect = "If it is mailable, an order can make someone mailable who gave no consent. Do not sync orders."
    _answer(
        account,
        "The contact that an order makes",
        "a blocked one",
        _state(await account.contact(buyer)),
        effect,
    )


async def events(account: Account) -> None:
    session, shopper = account.session, account.address("shopper")
    now, properties = session.clock.now(), {"delivery_key": session.tag, "items": [{"price": 0.5}]}
    event = {"event_name": "livecheck", "event_date": moment(now), "event_properties": properties}
    await account.data("POST", "/events", event | {"identifiers": {"email_id": shopper}})
    session.left.append("the event name livecheck in Brevo, which has no call to delete one")
    day = timedelta(days=1)

    async def listed() -> bool:
        page = await account.data(
            "GET", "/events", event_name="livecheck", startDate=moment(now - day), endDate=moment(now + day)
        )
        return any(one.get("event_properties") == properties for one in page.get("events") or ())

    found = await session.until("Brevo lists an event", listed)
    effect = "An event whose answer was lost ends as unconfirmed. It is still not sent twice."
    _answer(account, "An event reads back with its properties", "yes", yes_or_no(found), effect)
    _answer(
        account, "The contact that an event makes", "a mailable one", _state(await account.contact(shopper))
    )


async def currency(account: Account) -> None:
    reply = await account.call("GET", "/ecommerce/config/displayCurrency")
    if reply.status_code == 403 or (reply.is_success and reply.json().get("code")):
        account.session.steps.append(
            "Brevo: run this again on an account whose eCommerce app is active and has no display currency "
            "yet. It then shows what asking for that gives."
        )
    else:
        effect = "None for 200 or 404. Any other fails the preview of orders and products."
        _answer(
            account,
            "The status for a display currency that is not set",
            "400",
            str(reply.status_code),
            effect,
        )


async def limits(account: Account) -> None:
    for route in _LIMITED:
        method, path = route.split()
        # An empty batch is refused and writes nothing, and the refusal has the headers too.
        reply = await account.call(method, path, {} if method == "POST" else None)
        limit = reply.headers.get("x-sib-ratelimit-limit", "")
        effect = "None: Syncward follows the headers. A higher limit confirms past orders sooner."
        _answer(
            account,
            f"The rate limit of `{route}`",
            "100",
            limit if limit.isdecimal() else "not stated",
            effect,
        )


QUESTIONS = (contact_count, imports, blocks, currency, orders, events, limits)
STEPS = (
    "Brevo: send a campaign to a contact of your own, block that contact, and then follow the campaign's "
    "unsubscribe link. Read the contact by the API, and see how soon `statistics.unsubscriptions` has a "
    "`userUnsubscription`. Then change its address, and see whether that entry is still there.",
)
