"""The simulated Brevo and receiver on a loopback port, with a clock that only a test moves."""

from contextlib import asynccontextmanager
from dataclasses import dataclass

import httpx

from app.sandbox.server import Sandbox

KEY = "sandbox-key"


@dataclass
class Rig:
    now: float = 1_800_000_000.0

    def __post_init__(self):
        self.sandbox = Sandbox(lambda: self.now)
        self.brevo, self.receiver = self.sandbox.brevo, self.sandbox.receiver
        self.account = self.brevo.get(KEY)
        self.account.configure(unlimited=True)
        self.list_id = self.account.create_list()

    async def post(self, path, **body):
        return await self.http.post(path, json=body)

    async def upsert(self, email, **body):
        return await self.post("/contacts", email=email, updateEnabled=True, **body)

    async def start_import(self, rows, **options):
        rows = [{"email": email, "attributes": attributes} for email, attributes in rows.items()]
        response = await self.post("/contacts/import", jsonBody=rows, listIds=[self.list_id], **options)
        return response.json()["processId"]

    async def run_import(self, rows, **options):
        process_id = await self.start_import(rows, **options)
        self.now += 2
        return (await self.http.get(f"/processes/{process_id}")).json()


@asynccontextmanager
async def serving():
    rig = Rig()
    async with rig.sandbox.serve() as rig.root:
        rig.url = f"{rig.root}/brevo/v3"
        # Plain HTTP only: not loading certificates saves most of a test's time.
        options = {"headers": {"api-key": KEY}, "trust_env": False, "verify": False, "timeout": 60}
        async with httpx.AsyncClient(base_url=rig.url, **options) as rig.http:
            yield rig


def order(order_id, email="buyer@example.com", **fields):
    return {
        "id": order_id,
        "createdAt": "2026-01-01T00:00:00.000Z",
        "updatedAt": "2026-01-02T00:00:00.000Z",
        "status": "paid",
        "amount": 12.5,
        "products": [{"productId": "21", "price": 12.5, "quantity": 1}],
        "identifiers": {"email_id": email},
    } | fields
