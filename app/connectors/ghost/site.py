"""What a site is and holds."""

from app.connectors.ghost.client import Client
from app.connectors.ghost.options import Config, Secret
from app.contract import Account, Invalid, Json, Link
from app.core.guard import Refused

_MOST_CHOICES = 2000


async def identify(link: Link[Config, Secret]) -> Account:
    try:
        await link.outbound.guard.check_url(link.config.url.strip())
    except Refused as refusal:
        raise Invalid("connection_invalid", str(refusal), field="config.url") from None
    client = Client(link)
    site = (await client.call("GET", "/site/")).body.get("site")
    if not isinstance(site, dict) or not site.get("site_uuid"):
        message = "No Ghost 6 site answers at this URL. Use the API URL of a custom integration."
        raise Invalid("connection_invalid", message, field="config.url")
    # Ghost shows its site to anyone, so that proved nothing about the key.
    await client.read("/members/", "show its members", {"limit": 1}, needs="members")
    return Account(
        str(site["site_uuid"]), str(site.get("title") or "Ghost"), {"version": str(site.get("version"))}
    )


async def _named(link: Link[Config, Secret], resource: str, condition: str | None) -> list[dict[str, Json]]:
    found: list[dict[str, Json]] = []
    async for page in Client(link).pages(resource, condition):
        found += [{"id": item.get("id"), "name": item.get("name")} for item in page]
        if len(found) >= _MOST_CHOICES:
            break
    return found


async def newsletters(link: Link[Config, Secret]) -> list[dict[str, Json]]:
    return await _named(link, "newsletters", "status:active")


async def labels(link: Link[Config, Secret]) -> list[dict[str, Json]]:
    return await _named(link, "labels", None)


async def why_unusable(client: Client, newsletter_id: str) -> str | None:
    params = {"filter": f"id:'{newsletter_id}'"}
    found = (await client.read("/newsletters/", "show its newsletters", params, "newsletters"))["newsletters"]
    if not found:
        return f"This Ghost site has no newsletter {newsletter_id}. Choose one of its newsletters."
    if found[0]["status"] != "active":
        return f"Newsletter {newsletter_id} is archived in Ghost, which hides who gets it. Reactivate it."
    return None
