"""Routes for the definitions of contact attributes."""

import re

from app.sandbox.brevo.state import State
from app.sandbox.brevo.store import Selection
from app.sandbox.brevo.wire import Call, Refusal, array, not_found, required
from app.sandbox.brevo.writing import Change, write
from app.sandbox.wire import Answer, Json, Origin

MAX_ATTRIBUTES = 200
TYPES = {
    "normal": ("text", "date", "float", "boolean", "multiple-choice", "user"),
    "transactional": ("text", "date", "float", "id"),
    "category": ("category",),
}


def define(state: State, category: str, name: str, body: Json) -> None:
    name, kind = name.upper(), required(body, "type", str)
    if kind not in TYPES.get(category, ()):
        raise Refusal("Invalid attribute type for this category")
    if not re.fullmatch(r"[A-Z_][A-Z0-9_]{0,49}", name):
        raise Refusal("Invalid attribute name")
    if name in state.attributes or name == "EMAIL":
        raise Refusal("Attribute name must be unique")
    if len(state.attributes) >= MAX_ATTRIBUTES:
        raise Refusal("The account has reached its limit of attributes", "out_of_range")
    definition: Json = {"name": name, "category": category}
    if kind == "category":
        definition["enumeration"] = [
            option | {"valueStr": str(required(option, "value", int))}
            for option in array(body, "enumeration", dict)
        ]
    else:
        definition["type"] = kind
    if kind == "multiple-choice":
        definition["multiCategoryOptions"] = array(body, "multiCategoryOptions", str)
        if any(len(option) > 200 for option in definition["multiCategoryOptions"]):
            raise Refusal("An option can have at most 200 characters")
    state.attributes[name] = definition


def undefine(state: State, origin: Origin, name: str) -> None:
    if state.attributes.pop(name, None) is None:
        raise not_found("Attribute")
    for contact in state.contacts.select(Selection()):
        if name in contact.attributes():
            write(state, origin, contact, Change(attributes={name: ""}), state.now(), quietly=True)


def browse(state: State, call: Call) -> Answer:
    calculated = {"name": "BLACKLIST", "category": "global", "type": "float"}
    return 200, {"attributes": [*state.attributes.values(), calculated]}


def create(state: State, call: Call) -> Answer:
    define(state, call.params["category"], call.params["name"], call.body)
    return 201, None


def delete(state: State, call: Call) -> Answer:
    undefine(state, call.origin, call.params["name"].upper())
    return 204, None


ROUTES = {
    "GET /contacts/attributes": browse,
    "POST /contacts/attributes/{category}/{name}": create,
    "DELETE /contacts/attributes/{category}/{name}": delete,
}
