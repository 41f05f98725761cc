"""dlt, Shopify to Brevo: the leanest query, full pages, and imports of 10,000 that it does not wait for."""

import time
from collections.abc import Iterator

import dlt
from dlt.sources.helpers import requests
from jobs import serve

IMPORT_SIZE = 10_000
QUERY = """query($after: String) {
  customers(first: 250, after: $after) {
    nodes { firstName lastName defaultEmailAddress { emailAddress marketingState } }
    pageInfo { hasNextPage endCursor }
  }
}"""


def pages(url: str, token: str) -> Iterator[list[dict]]:
    after = None
    while True:
        body = {"query": QUERY, "variables": {"after": after}}
        answer = requests.post(url, json=body, headers={"X-Shopify-Access-Token": token}).json()
        if answer.get("data"):
            page = answer["data"]["customers"]
            yield page["nodes"]
            if not page["pageInfo"]["hasNextPage"]:
                return
            after = page["pageInfo"]["endCursor"]
        elif answer["errors"][0]["extensions"]["code"] != "THROTTLED":
            raise RuntimeError(answer["errors"])
        cost = answer["extensions"]["cost"]
        bucket = cost["throttleStatus"]
        time.sleep(max(0, cost["requestedQueryCost"] - bucket["currentlyAvailable"]) / bucket["restoreRate"])


def work(name: str, shop_url: str, token: str, brevo_url: str, key: str, list_id: int) -> None:
    dlt.config["normalize.data_writer.file_max_items"] = IMPORT_SIZE

    @dlt.resource
    def subscribers() -> Iterator[list[dict]]:
        for page in pages(shop_url, token):
            yield [
                {"email": address["emailAddress"], "first": node["firstName"], "last": node["lastName"]}
                for node in page
                if (address := node["defaultEmailAddress"]) and address["marketingState"] == "SUBSCRIBED"
            ]

    @dlt.destination(batch_size=IMPORT_SIZE, skip_dlt_columns_and_tables=True)
    def brevo(batch: list[dict], table: dict) -> None:
        contacts = [
            {
                "email": row["email"],
                "attributes": {"FIRSTNAME": row.get("first") or "", "LASTNAME": row.get("last") or ""},
            }
            for row in batch
        ]
        body = {"jsonBody": contacts, "listIds": [list_id], "updateExistingContacts": True}
        requests.post(f"{brevo_url}/contacts/import", json=body, headers={"api-key": key})

    dlt.pipeline(name, destination=brevo).run(subscribers)


serve(work)
