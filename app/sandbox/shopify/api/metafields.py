"""Metafields, which the API gives as text beside the name of their type."""

from typing import Any, NamedTuple

import orjson

from app.sandbox.shopify.api.paging import Page, list_page
from app.sandbox.shopify.api.read import Read
from app.sandbox.shopify.records import Json

# For a metafield that has no definition.
_TYPES = {str: "single_line_text_field", bool: "boolean", int: "number_integer"}


class Definition(NamedTuple):
    id: int
    namespace: str
    key: str
    name: str
    type: Json


def metafield(read: Read, args: Json, owner: Any) -> Json | None:
    name = f"{args.get('namespace')}.{args['key']}"
    value = (owner.metafields or {}).get(name)
    if value is None:
        return None
    text = value if isinstance(value, str) else orjson.dumps(value).decode()
    kind = read.store.metafield_types.get(name) or _TYPES.get(type(value), "json")
    return args | {"type": kind, "value": text, "jsonValue": value}


def definitions(read: Read, args: Json, _: None) -> Page:
    found = []
    for position, (name, kind) in enumerate(read.store.metafield_types.items()):
        namespace, key = name.split(".")
        found.append(Definition(position, namespace, key, key.replace("_", " ").title(), {"name": kind}))
    return list_page(found, args)
