"""Orders. Only a live one may set off the merchant's automations."""

from collections import defaultdict
from collections.abc import Sequence
from typing import Any

import orjson

from app.connectors.brevo.client import Client, each, settle
from app.connectors.brevo.contacts.stored import ALWAYS_SINGLY, Directory, Stored
from app.connectors.brevo.ecommerce import Ecommerce
from app.connectors.brevo.orders import payload
from app.connectors.brevo.orders.history import MAX_ORDERS, History, order_of
from app.contract import DELIVERED, Channel, Consent, Json, Shaped, Write


class Orders(Ecommerce):
    slots = payload.SLOTS
    batch_size = MAX_ORDERS
    removes = False
    queues = True

    def __init__(self, client: Client) -> None:
        super().__init__(client)
        self._history = History(client)
        self._directory = Directory(client, list_id=None, schema={})

    def shape(self, data: dict[str, Any], consent: Consent | None) -> Shaped:
        return payload.shape(data)

    async def write(self, writes: Sequence[Write]) -> None:
        ready = await self._with_buyers(writes)
        await each([write for write in ready if not write.history], self._send_live)
        if past := [write for write in ready if write.history]:
            await self._history.send(past)

    async def resolve(self, handle: Json, writes: Sequence[Write]) -> None:
        await self._history.resolve(handle, writes)

    async def _send_live(self, write: Write) -> None:
        reply = await self.client.call(
            "POST", "/orders/status", orjson.Fragment(write.body), carrying=[write]
        )
        write.outcome = DELIVERED if reply.ok else reply.rejection("order")

    async def _with_buyers(self, writes: Sequence[Write]) -> list[Write]:
        """An order creates its unknown buyer blocked, so one who consents is created first."""
        waiting: defaultdict[str, list[Write]] = defaultdict(list)
        for write in writes:
            identifiers = order_of(write)["identifiers"]
            if "email_id" in identifiers and Channel.EMAIL in write.granted:
                waiting[identifiers["email_id"]].append(write)
            elif "phone_id" in identifiers and Channel.SMS in write.granted:
                waiting[identifiers["phone_id"]].append(write)
        emails = [buyer for buyer in waiting if "@" in buyer]
        if len(emails) > ALWAYS_SINGLY:
            for email in await self._directory.find(emails):
                del waiting[email]

        async def create(buyer: str) -> None:
            orders = waiting[buyer]
            before = [write.outcome for write in orders]
            # Without `updateEnabled`, Brevo leaves an existing contact alone and reports a clash.
            body = {"email": buyer} if "@" in buyer else {"attributes": {"SMS": buyer}}
            reply = await self.client.call("POST", "/contacts", body, carrying=orders)
            if reply.ok or reply.clashes or reply.body.get("code") == "duplicate_parameter":
                self._directory.learn(buyer, Stored(0, Channel.NONE, listed=False))
                del waiting[buyer]
                self.client.restore(orders, before)
            else:
                settle(orders, reply.rejection("buyer's contact"))

        await each(list(waiting), create)
        held_back = {write.key for orders in waiting.values() for write in orders}
        return [write for write in writes if write.key not in held_back]
