"""What an account is and holds."""

from typing import Any

from app.connectors.brevo.client import Client
from app.connectors.brevo.options import Config, Secret
from app.contract import Account, Json, Link
from app.kit.http import unexpected

LISTS_PER_PAGE = 50


async def identify(link: Link[Config, Secret]) -> Account:
    body = await Client(link).read("/account", "show the account", needs="organization_id")
    identity = str(body["organization_id"])
    return Account(identity, str(body.get("companyName") or f"Brevo account {identity}"))


async def lists(link: Link[Config, Secret]) -> list[dict[str, Json]]:
    client, found = Client(link), list[dict[str, Json]]()
    while True:
        params = {"limit": LISTS_PER_PAGE, "offset": len(found), "sort": "asc"}
        page = (await client.read("/contacts/lists", "show its lists", params)).get("lists") or []
        found += [
            {"id": item["id"], "name": item["name"], "folder_id": item.get("folderId")} for item in page
        ]
        if len(page) < LISTS_PER_PAGE:
            return found


async def has_list(client: Client, list_id: int) -> bool:
    reply = await client.call("GET", f"/contacts/lists/{list_id}")
    if not reply.ok and reply.status != 404:
        raise unexpected("show the list", reply)
    return reply.ok


async def attributes(client: Client) -> dict[str, dict[str, Json]]:
    """By name: `type`, `writable`, and the `options` of a multiple-choice or category attribute."""
    body = await client.read("/contacts/attributes", "show its attributes", needs="attributes")
    return {item["name"].upper(): _attribute(item) for item in body["attributes"]}


def _attribute(item: dict[str, Any]) -> dict[str, Json]:
    kind = "category" if item["category"] == "category" else item.get("type", "text")
    computed = item["category"] not in ("normal", "category") or item.get("calculatedValue")
    described = {"type": kind, "writable": not computed}
    if kind == "category":
        described["options"] = {str(entry["label"]): entry["value"] for entry in item.get("enumeration", [])}
    elif kind == "multiple-choice":
        described["options"] = item.get("multiCategoryOptions") or []
    return described


async def attribute_catalog(link: Link[Config, Secret]) -> list[dict[str, Json]]:
    return [{"name": name} | described for name, described in (await attributes(Client(link))).items()]
