"""Orders. Only a live one may set off the merchant's automations."""

from collections import defaultdict
from collections.abc import Sequence
from typing import Any

import orjson

from app.connectors.brevo.client import Client
from app.connectors.brevo.contacts.buyers import Buyers
from app.connectors.brevo.ecommerce import Ecommerce
from app.connectors.brevo.options import Target
from app.connectors.brevo.orders import payload
from app.connectors.brevo.orders.history import MAX_ORDERS, History, order_of
from app.contract import DELIVERED, Channel, Consent, Json, Shaped, Write
from app.kit.http import each


class Orders(Ecommerce):
    slots = payload.SLOTS
    batch_size = MAX_ORDERS
    removes = False
    queues = True

    def __init__(self, client: Client, target: Target) -> None:
        super().__init__(client)
        self._history = History(client)
        self._buyers = Buyers(client, target)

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
        by_email: defaultdict[str, list[Write]] = defaultdict(list)
        by_phone: defaultdict[str, list[Write]] = defaultdict(list)
        for write in writes:
            identifiers = order_of(write)["identifiers"]
            if "email_id" in identifiers:
                by_email[identifiers["email_id"]].append(write)
            elif "phone_id" in identifiers and Channel.SMS in write.granted:
                by_phone[identifiers["phone_id"]].append(write)
        held_back = await self._buyers.prepare(self.memory, by_email, by_phone)
        return [write for write in writes if write.key not in held_back]
