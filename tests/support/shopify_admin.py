"""A plain client of the simulated shop, for the sandbox's own tests."""

from contextlib import asynccontextmanager
from datetime import datetime

import httpx

from app.sandbox.server import Sandbox

NOON = datetime.fromisoformat("2027-01-10T12:00:00Z").timestamp()
DAY = 86_400
PAGE = """query($q: String, $after: String, $first: Int = 250) {
  page: ROOT(first: $first, after: $after, query: $q, sortKey: UPDATED_AT) {
    nodes { id updatedAt } pageInfo { hasNextPage endCursor }
  }
  total: ROOTCount(query: $q, limit: null) { count }
  witness: ROOT(first: 1, reverse: true, sortKey: UPDATED_AT) { nodes { id } }
}"""
CONTACTS = """{ customers(first: 250) { nodes {
  id firstName defaultEmailAddress { emailAddress marketingState } defaultAddress { city }
  defaultPhoneNumber { smsMarketingConsent { state } }
} } }"""


class Admin:
    def __init__(self):
        self.now = NOON
        self.sandbox = Sandbox(lambda: self.now)
        self.shop = self.sandbox.shopify.get("acme")

    async def post(self, query, debug="1", **variables):
        return await self.client.post(
            f"{self.sandbox.shopify_url.format(shop='acme')}/admin/api/2026-10/graphql.json",
            json={"query": query, "variables": variables},
            headers={"X-Shopify-Access-Token": "shpat_acme", "Shopify-Search-Query-Debug": debug},
        )

    async def ask(self, query, **variables):
        return (await self.post(query, **variables)).json()

    async def read(self, root="customers", **variables):
        return (await self.ask(PAGE.replace("ROOT", root), **variables))["data"]

    async def ids(self, q, root="customers"):
        return [node["id"] for node in (await self.read(root, q=q))["page"]["nodes"]]


@asynccontextmanager
async def serving():
    admin = Admin()
    async with admin.sandbox.serve(), httpx.AsyncClient(trust_env=False, timeout=60) as admin.client:
        yield admin
