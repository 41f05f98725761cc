"""Products. In Brevo each variant is a product too, and nothing is deleted, only marked so."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from app.connectors.brevo.ecommerce import Ecommerce, Slot, meta_info, objects, optional, present, required
from app.contract import DELIVERED, IN_DOUBT, Consent, Json, Outcome, Shaped, Unfit, Wait, Write
from app.kit import values
from app.kit.chunks import chunked
from app.kit.http import each

BATCH = 100
# Below this, single calls take about ten seconds at most, from a quota of their own.
BATCH_FROM = 20
MAX_META_KEYS = 20
NAMELESS = "Removed product"
ID_TAKEN = Outcome("rejected", "Another product or variant has the same id, and Brevo has one set of ids.")


@dataclass(slots=True)
class Item:
    write: Write
    body: dict[str, Json]
    outcome: Outcome | None = None


class Products(Ecommerce):
    slots = (
        Slot("id", "text", "id", required=True),
        Slot("name", "text", "title", required=True),
        Slot("description", "text", "description"),
        Slot("url", "text", "url"),
        Slot("imageUrl", "text", "image_url"),
        Slot("brand", "text", "vendor"),
        Slot("sku", "text", "sku"),
        Slot("price", "decimal", "price"),
        Slot("stock", "decimal", "stock"),
        Slot("variants", "list", "variants"),
    )
    batch_size = 500

    def shape(self, data: dict[str, Any], consent: Consent | None) -> Shaped:
        texts = ("description", "url", "imageUrl", "brand", "sku")
        parent: dict[str, Json] = {
            "id": required(data, "id", values.text),
            "name": required(data, "name", values.text),
            **{name: optional(data, name, values.text) or "" for name in texts if name in data},
            **present({name: optional(data, name, values.number) for name in ("price", "stock")}),
            "metaInfo": meta_info(data),
            "isDeleted": False,
        }
        if len(parent["metaInfo"]) > MAX_META_KEYS:
            raise Unfit(f"metaInfo has more than the {MAX_META_KEYS} entries that Brevo takes.")
        products = [parent, *(_variant(parent, item) for item in optional(data, "variants", objects) or ())]
        ids = tuple(product["id"] for product in products)
        if len(set(ids)) < len(ids):
            raise Unfit(
                "A variant has the id of its product or of another variant. Brevo has one set of ids."
            )
        return Shaped({"products": products}, ids)

    async def write(self, writes: Sequence[Write]) -> None:
        plans = await self._plan(writes)
        try:
            await self._send([item for plan in plans for item in plan])
        finally:
            for plan in plans:
                outcomes = [item.outcome for item in plan]
                if all(outcomes):
                    plan[0].write.outcome = next((o for o in outcomes if o is not DELIVERED), DELIVERED)
                elif any(outcomes):
                    plan[0].write.outcome = IN_DOUBT

    async def _plan(self, writes: Sequence[Write]) -> list[list[Item]]:
        claimed: set[str] = set()
        accepted = []
        for write in writes:
            if write.op != "upsert":
                accepted.append(write)
            elif claimed.isdisjoint(write.addresses):
                claimed.update(write.addresses)
                accepted.append(write)
            else:
                write.outcome = ID_TAKEN
        retired = {
            write.key: [f.address for f in write.former if not f.in_place and f.address not in claimed]
            for write in accepted
        }
        names = await self._names([id for ids in retired.values() for id in ids])
        plans = []
        for write in accepted:
            bodies = write.data["products"] if write.data and write.op == "upsert" else []
            if not write.held:
                # A field that is left out keeps its value, so blanks are sent only to clear one.
                bodies = [{k: v for k, v in body.items() if v not in ("", {})} for body in bodies]
            gone = [
                {"id": id, "name": names.get(id, NAMELESS), "isDeleted": True} for id in retired[write.key]
            ]
            if bodies or gone:
                plans.append([Item(write, body) for body in (*bodies, *gone)])
            else:
                write.outcome = DELIVERED
        return plans

    async def _names(self, ids: Sequence[str]) -> dict[str, str]:
        """Marking a product deleted sets its name too, and past orders show that. No removal waits for it."""
        names: dict[str, str] = {}
        with suppress(Wait):
            for chunk in chunked(ids, lambda _: 1, BATCH):
                if not self.client.spare_calls_in():
                    body = await self.client.read(
                        "/products", "list products", {"ids": chunk, "limit": BATCH}
                    )
                    names |= {str(item["id"]): item["name"] for item in body.get("products") or ()}
        return names

    async def _send(self, items: Sequence[Item]) -> None:
        singly: list[Item] = []

        async def send(chunk: Sequence[Item]) -> None:
            if len(chunk) < BATCH_FROM or self.client.spare_calls_in() or not await self._send_batch(chunk):
                singly.extend(chunk)

        # The first goes alone: its answer tells how much of the hourly quota is left.
        chunks = list(chunked(items, lambda _: 1, BATCH))
        await each(chunks[:1], send)
        await each(chunks[1:], send)
        await each(singly, self._send_one, width=2)

    async def _send_batch(self, items: Sequence[Item]) -> bool:
        """Whether Brevo counted every one of them."""
        body = {"products": [item.body for item in items], "updateEnabled": True}
        try:
            reply = await self.client.call("POST", "/products/batch", body, carrying=[i.write for i in items])
        except Wait:
            return False
        counted = sum(reply.body.get(name) or 0 for name in ("createdCount", "updatedCount"))
        if not reply.ok or counted != len(items):
            return False
        for item in items:
            item.outcome = DELIVERED
        return True

    async def _send_one(self, item: Item) -> None:
        body = item.body | {"updateEnabled": True}
        reply = await self.client.call("POST", "/products", body, carrying=[item.write])
        item.outcome = DELIVERED if reply.ok else reply.rejection("product")


def _variant(parent: Mapping[str, Json], variant: Mapping[str, Any]) -> dict[str, Json]:
    within = "A variant's "
    title = optional(variant, "title", values.text, within)
    # Shopify gives this title to the only variant of a product that has no options.
    titled = title not in (None, "Default Title")
    # Brevo has no known way to clear a number, so a price that ends with a sale goes in metaInfo.
    compare_at = optional(variant, "compare_at_price", values.text, within)
    return present(
        {
            "id": required(variant, "id", values.text, within),
            "parentId": parent["id"],
            "name": f"{parent['name']} - {title}" if titled else parent["name"],
            "url": optional(variant, "url", values.text, within) or parent.get("url", ""),
            "imageUrl": optional(variant, "image_url", values.text, within) or parent.get("imageUrl", ""),
            "brand": parent.get("brand"),
            "sku": optional(variant, "sku", values.text, within) or "",
            "price": optional(variant, "price", values.number, within),
            "stock": optional(variant, "stock", values.number, within),
            "metaInfo": present({"compare_at_price": compare_at}),
            "isDeleted": False,
        }
    )
