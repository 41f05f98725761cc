"""What an account is and holds."""

from app.connectors.klaviyo.client import Client, job
from app.connectors.klaviyo.consent import UNSUBSCRIBE
from app.connectors.klaviyo.options import Config, Secret
from app.connectors.klaviyo.reading import pages
from app.contract import Account, Json, Link


async def identify(link: Link[Config, Secret]) -> Account:
    client = Client(link)
    account = (await client.read("/accounts", "show the account", needs="data"))["data"][0]
    await client.read("/lists", "show its lists", {"page[size]": 1})
    await client.read("/profiles", "show its profiles", {"page[size]": 1})
    # No call lists a key's scopes. Unsubscribing nobody needs all three that write, and changes nothing.
    await client.call("POST", f"/{UNSUBSCRIBE}s", job(UNSUBSCRIBE, []))
    name = (account["attributes"].get("contact_information") or {}).get("organization_name")
    details = {"test_account": bool(account["attributes"].get("test_account"))}
    return Account(account["id"], name or f"Klaviyo account {account['id']}", details)


async def lists(link: Link[Config, Secret]) -> list[dict[str, Json]]:
    return [
        {"id": item["id"]} | {name: item["attributes"].get(name) for name in ("name", "opt_in_process")}
        async for page in pages(Client(link), "/lists", {})
        for item in page
    ]
