"""Which shop a connection leads to, and what it may read there."""

from collections.abc import Collection

from app.connectors.shopify import errors
from app.connectors.shopify.client import Client
from app.connectors.shopify.config import ShopLink
from app.connectors.shopify.streams.table import PAGE_INFO, next_cursor, page_cost, short_id
from app.contract import Account

_SHOP = "{ shop { id name myshopifyDomain currencyCode } currentAppInstallation { accessScopes { handle } } }"
_DEFINITIONS = (
    "($after: String) { metafieldDefinitions(ownerType: CUSTOMER, first: 250, after: $after) "
    f"{{ nodes {{ namespace key type {{ name }} }} {PAGE_INFO} }} }}"
)


async def identify(link: ShopLink) -> Account:
    return await look_up(Client(link))


async def look_up(client: Client) -> Account:
    data = (await client.query(_SHOP, cost=5)).data
    with errors.well_formed():
        shop, scopes = data["shop"], data["currentAppInstallation"]["accessScopes"]
        details = {
            "shop_id": short_id(shop["id"]),
            "handle": client.link.config.shop,
            "domain": shop["myshopifyDomain"],
            "currency": shop["currencyCode"],
            "scopes": sorted(scope["handle"] for scope in scopes),
        }
        return Account(details["shop_id"], f"{shop['name']} ({details['domain']})", details)


async def metafield_types(client: Client) -> dict[str, str]:
    """The type of each customer metafield that the shop defines, by "namespace.key"."""
    found: dict[str, str] = {}
    after = None
    while True:
        data = (await client.query(_DEFINITIONS, {"after": after}, cost=page_cost(2, 250))).data
        with errors.well_formed():
            page = data["metafieldDefinitions"]
            found |= {f"{node['namespace']}.{node['key']}": node["type"]["name"] for node in page["nodes"]}
            after = next_cursor(page, after)
        if after is None:
            return found


def granted(scope: str, scopes: Collection[str]) -> bool:
    return scope in scopes or scope.replace("read_", "write_", 1) in scopes
