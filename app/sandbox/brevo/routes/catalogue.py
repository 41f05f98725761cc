"""Routes for products and categories, which work alike."""

from dataclasses import dataclass

import orjson

from app.sandbox.brevo.routes.orders import require_ecommerce
from app.sandbox.brevo.state import State
from app.sandbox.brevo.wire import NUMBER, Call, Refusal, array, iso, not_found, optional, required
from app.sandbox.wire import Answer, Json, Origin

COMMON_FIELDS: dict[str, tuple[type, ...]] = {
    **dict.fromkeys(("id", "name", "url", "deletedAt"), (str,)),
    "isDeleted": (bool,),
}
PRODUCT_FIELDS: dict[str, tuple[type, ...]] = {
    **COMMON_FIELDS,
    **dict.fromkeys(("imageUrl", "sku", "brand", "description", "parentId"), (str,)),
    **dict.fromkeys(("price", "alternativePrice", "stock"), NUMBER),
    "categories": (list,),
    "metaInfo": (dict,),
}


@dataclass(frozen=True)
class ItemType:
    plural: str
    singular: str
    fields: dict[str, tuple[type, ...]]
    largest_page: int
    blank: Json

    def _checked(self, state: State, given: Json, may_update: bool) -> Json:
        require_ecommerce(state)
        required(given, "id", str)
        required(given, "name", str)
        item = {name: optional(given, name, *types) for name, types in self.fields.items() if name in given}
        array(item, "categories", str)
        if item.get("imageUrl") in state.config.large_images:
            raise Refusal("The image is larger than 5 MB")
        meta = item.get("metaInfo", {})
        if len(meta) > 20 or len(orjson.dumps(meta).decode()) > 20_000:
            raise Refusal("metaInfo can hold at most 20 keys and 20,000 characters")
        if any(type(value) not in (str, int, bool) for value in meta.values()):
            raise Refusal("Invalid metaInfo")
        if item["id"] in state.catalogue[self.plural] and not may_update:
            raise Refusal(f"A {self.singular} with this id already exists", "duplicate_parameter")
        return item

    def _store(self, state: State, origin: Origin, item: Json) -> bool:
        """Whether the item is new. The harsher reading: a field left out keeps its value, `isDeleted` too."""
        items, now = state.catalogue[self.plural], iso(state.now())
        before = items.get(item["id"])
        after = (before or self.blank | {"isDeleted": False, "createdAt": now}) | item | {"modifiedAt": now}
        if after.pop("deletedAt", None):
            after["isDeleted"] = True
        items[item["id"]] = after
        state.record(origin, self.singular, before, after)
        return before is None

    def create(self, state: State, call: Call) -> Answer:
        item = self._checked(state, call.body, optional(call.body, "updateEnabled", bool))
        if not self._store(state, call.origin, item):
            return 204, None
        return 201, {"id": item["id"] if self.plural == "products" else next(state.ids)}

    def create_batch(self, state: State, call: Call) -> Answer:
        may_update = optional(call.body, "updateEnabled", bool)
        items = [self._checked(state, item, may_update) for item in array(call.body, self.plural, dict, 100)]
        if len({item["id"] for item in items}) < len(items):
            raise Refusal("The batch repeats an id", "duplicate_parameter")
        created = sum(self._store(state, call.origin, item) for item in items)
        counts = {"createdCount": created, "updatedCount": len(items) - created}
        # Both counts are optional, so a zero is left out.
        return 201, {name: count for name, count in counts.items() if count}

    def browse(self, state: State, call: Call) -> Answer:
        require_ecommerce(state)
        items, query = state.catalogue[self.plural], call.url.query
        ids = set(call.values("ids"))
        found = [item for item in items.values() if not ids or item["id"] in ids]
        for name, stamp in (("modifiedSince", "modifiedAt"), ("createdSince", "createdAt")):
            if (since := call.since(name)) is not None:
                found = [item for item in found if item[stamp] > iso(since)]
        if "name" in query:
            found = [item for item in found if query["name"].lower() in item["name"].lower()]
        if "isDeleted" in query:
            found = [item for item in found if item["isDeleted"] == (query["isDeleted"] == "true")]
        return 200, {self.plural: call.page(50, self.largest_page).of(found), "count": len(found)}

    def read(self, state: State, call: Call) -> Answer:
        require_ecommerce(state)
        item = state.catalogue[self.plural].get(call.params["id"])
        if item is None:
            raise not_found(self.singular.capitalize())
        return 200, item


ITEM_TYPES = (
    ItemType("products", "product", PRODUCT_FIELDS, 1000, {"s3ThumbAnalytics": "", "s3ThumbEditor": ""}),
    ItemType("categories", "category", COMMON_FIELDS, 100, {}),
)
ROUTES = {
    route: handler
    for kind in ITEM_TYPES
    for route, handler in {
        f"GET /{kind.plural}": kind.browse,
        f"POST /{kind.plural}": kind.create,
        f"POST /{kind.plural}/batch": kind.create_batch,
        f"GET /{kind.plural}/{{id}}": kind.read,
    }.items()
}
