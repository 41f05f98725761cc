"""Abandoned checkouts, sent to Brevo as events."""

import asyncio
import time
from collections import Counter
from typing import Any

from chaos.checker.evidence import Carts
from chaos.destinations import Brevo
from chaos.rounds import Spec
from chaos.sources import EMAIL_STATES, Shop
from chaos.syncs import Sync
from chaos.tenant import Tenant

_SHOPPERS = 60
# A shopper has one of these throughout. The last subscribed at the shop and is blocked in Brevo.
_WORDS = ("yes", "yes", "yes", "no", "none", "opted out")


class CheckoutSync(Sync):
    source: Shop
    destination: Brevo
    # An event whose call was lost is looked for during an hour.
    pending_ends = False

    def __init__(self, tenant: Tenant, name: str, spec: Spec, seed: int) -> None:
        super().__init__(tenant, name, spec, seed)
        self.carts = self.trace.carts = Carts()
        self._shoppers: dict[str, str] = {}

    def _rule(self, edition: str) -> dict[str, Any]:
        target = {"connection_id": self._ends["destination"]["connection_id"], "object": "events"}
        return {
            "source": self._ends["source"],
            "destination": target | {"event_name": "cart_abandoned"},
            "mapping": {"edition": f"'{edition}'"},
        }

    def _add_shoppers(self) -> None:
        for number in range(_SHOPPERS):
            email, word = f"{self.name}.{number}.0@example.com", _WORDS[number % len(_WORDS)]
            state = EMAIL_STATES.get(word, EMAIL_STATES["yes"])
            self._shoppers[self.source.shop.add_customer(email=email, email_state=state)] = word
            if word == "opted out":
                self.destination.account.add_contact(email)
                self.destination.account.unsubscribe(email)

    async def change(self, count: int) -> None:
        """New checkouts, and shoppers who come back and change theirs."""
        if not self._shoppers:
            self._add_shoppers()
            await asyncio.sleep(1)
        for _ in range(count):
            if self.carts.consents and self._random.random() < 0.5:
                checkout = self._random.choice(list(self.carts.consents))
                lines = [{"quantity": self._random.randint(1, 9)}]
                self.source.shop.update_checkout(str(checkout), lines=lines)
            else:
                shopper = self._random.choice(list(self._shoppers))
                checkout = len(self.carts.consents) + 1
                self.source.shop.add_checkout(id=checkout, customer=shopper, created_at=time.time())
                self.carts.consents[checkout] = self._shoppers[shopper] == "yes"
        self.changes += count

    async def observe(self) -> None:
        pending = await self.tenant.cluster.all_of(
            f"{self.tenant.path}{self.path}/records", self.tenant.key, state="pending"
        )
        self.carts.pending = {int(record["id"]) for record in pending}
        events = self.destination.account.events()
        self.carts.events = Counter(int(event["event_properties"]["checkout_id"]) for event in events)
