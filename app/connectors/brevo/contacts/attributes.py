"""How a mapping fits an account's contact attributes, and a record shaped to them. No I/O.

The pinned schema is `{NAME: {"type": ...}}`, with `options` for a category. It reads the same before and
after publishing has created the missing attributes.
"""

import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from datetime import date
from decimal import Decimal
from functools import partial
from typing import Any

from app.contract import Channel, Consent, Field, FieldType, Finding, Inspection, Invalid, Json, Shaped
from app.contract.fields import as_typed
from app.kit import values

PHONES = ("SMS", "WHATSAPP", "LANDLINE_NUMBER")
MESSAGED_PHONES = ("SMS", "WHATSAPP")
# Brevo names these in the language that the account was opened in.
NAMES = {
    "first_name": ("FIRSTNAME", "PRENOM", "VORNAME", "NOMBRE", "NOME", "FIRST_NAME", "FNAME"),
    "last_name": ("LASTNAME", "NOM", "NACHNAME", "APELLIDOS", "COGNOME", "SOBRENOME", "LAST_NAME", "LNAME"),
}
FIELD_TYPES: dict[str, FieldType] = {
    "float": "decimal",
    "id": "integer",
    "boolean": "boolean",
    "date": "date",
    "multiple-choice": "list",
}
_NATURAL_TYPES = {
    "integer": "float",
    "decimal": "float",
    "boolean": "boolean",
    "date": "date",
    "datetime": "date",
}
_CONVERTERS: dict[str, Callable[[Any], Json]] = {
    "float": values.number,
    "id": values.number,
    "boolean": values.boolean,
    "date": values.day,
    "multiple-choice": lambda value: sorted(values.texts(value)) or "",
}
_VALID_NAME = re.compile(r"[A-Z_][A-Z0-9_]{0,49}")
_BLOCKLIST = re.compile(r"(EMAIL|SMS|WHATSAPP)?_?BL[AO]CKLIST(ED)?")

Attributes = Mapping[str, Mapping[str, Json]]


def reserved(name: str) -> str | None:
    """Why no mapping may write this attribute."""
    if name == "EXT_ID":
        return "Brevo would rename the contact that has that id, which lifts its block. Use another name"
    if _BLOCKLIST.fullmatch(name):
        return "blocks follow consent, and no mapping can set or lift one. Remove it"
    return None


def default_mapping(account: Attributes, fields: Sequence[Field]) -> dict[str, str]:
    offered = {field.name for field in fields}
    mapping = {"email": "email"} if not fields or "email" in offered else {}
    for field, names in NAMES.items():
        if field in offered:
            mapping[next((name for name in names if name in account), names[0])] = field
    return mapping


def fit(mapping: Mapping[str, str], account: Attributes, fields: Sequence[Field]) -> Inspection:
    types = {field.name: field.type for field in fields}
    spelt: dict[str, str] = {}
    schema: dict[str, Json] = {}
    findings: list[Finding] = []
    for given, expression in mapping.items():
        name, path = given.strip().upper(), f"rule.mapping.{given}"
        key = "email" if name == "EMAIL" else name
        if key in spelt:
            message = f"{name} is mapped twice, since Brevo's names ignore case. Remove one."
            findings.append(Finding("attribute_repeated", message, path, blocking=True))
            continue
        spelt[key] = expression
        if key != "email":
            source_type = types.get(expression.strip(), "any")
            schema[name] = _pinned(name, account.get(name), source_type)
            if finding := _finding(name, account.get(name), schema[name]["type"], source_type, path):
                findings.append(finding)
    if "email" not in spelt:
        message = 'A contact needs an address. Add "email" to the mapping, with the field that holds it.'
        raise Invalid("invalid_rule", message, field="rule.mapping.email")
    return Inspection(spelt, schema, findings)


def _pinned(name: str, existing: Mapping[str, Json] | None, source_type: FieldType) -> dict[str, Json]:
    if existing is None:
        if name in PHONES:
            return {"type": "text"}
        return {"type": None if source_type == "any" else _NATURAL_TYPES.get(source_type, "text")}
    if existing["type"] == "category":
        return {"type": "category", "options": existing["options"]}
    return {"type": existing["type"]}


def _finding(
    name: str, existing: Mapping[str, Json] | None, kind: str | None, source_type: FieldType, path: str
) -> Finding | None:
    if why := reserved(name):
        return Finding("attribute_reserved", f"{name} cannot be mapped: {why}.", path, blocking=True)
    if source_type == "object":
        message = f"{name} is mapped to an object, which no attribute can hold. Map one of its fields."
        return Finding("attribute_mistyped", message, path, blocking=True)
    if existing is None and not _VALID_NAME.fullmatch(name):
        message = f"Brevo cannot create {name}: use up to 50 letters, digits and _, with no digit first."
        return Finding("attribute_invalid", message, path, blocking=True)
    if existing is None:
        typed = f"as {kind}" if kind else "with the type of the sample's values"
        message = f"Brevo has no attribute {name}. Publishing creates it {typed}."
        return Finding("attribute_missing", message, path)
    if not existing["writable"]:
        message = f"{name} is calculated or transactional in Brevo, and cannot be written. Use another name."
        return Finding("attribute_calculated", message, path, blocking=True)
    natural = _NATURAL_TYPES.get(source_type, "text")
    if source_type == "any" or kind in (natural, "category", "multiple-choice") or name in PHONES:
        return None
    mismatch = f"{name} is a {kind} attribute in Brevo, and the field is {source_type}."
    if kind in ("text", "user"):
        return Finding("attribute_mistyped", f"{mismatch} Values are stored as text.", path)
    if source_type == "text" or (source_type == "integer" and kind in ("boolean", "id")):
        message = f"{mismatch} Values are converted, and a record whose value cannot be is rejected."
        return Finding("attribute_mistyped", message, path)
    message = f"{mismatch} Brevo cannot change a type, so map it to another attribute."
    return Finding("attribute_mistyped", message, path, blocking=True)


def sampled_type(samples: Iterable[object]) -> str:
    """Text holds anything, so it is the answer unless the values agree on another type."""
    kinds = {_type_of(value) for value in samples if not values.blank(value)}
    return kinds.pop() if len(kinds) == 1 else "text"


def _type_of(value: object) -> str:
    match value:
        case bool():
            return "boolean"
        case int() | float() | Decimal():
            return "float"
        case date():
            return "date"
    return "text"


def _category(options: Mapping[str, Json], value: object) -> Json:
    given = values.text(value).strip().casefold()
    labelled = (code for label, code in options.items() if label.casefold() == given)
    numbered = (code for code in options.values() if str(code) == given)
    for code in (*labelled, *numbered):
        return code
    raise ValueError("is not one of the category's options: add it in Brevo and publish again")


def shaper(schema: Attributes) -> Callable[[Mapping[str, Any], Consent | None], Shaped]:
    """The payload is an import's row, in which "" clears an attribute."""
    phones = [name for name in schema if name in PHONES]
    plain = [
        (
            name,
            partial(_category, pinned["options"]) if "options" in pinned else _CONVERTERS.get(pinned["type"]),
        )
        for name, pinned in schema.items()
        if name not in PHONES
    ]

    def shape(data: Mapping[str, Any], consent: Consent | None) -> Shaped:
        email = values.converted("email", values.email, data.get("email"))
        attributes: dict[str, Json] = {}
        for name, convert in plain:
            value = data.get(name) if convert else as_typed(data, name)
            if convert is None and type(value) is str:
                attributes[name] = value.strip()
            elif values.blank(value):
                attributes[name] = ""
            else:
                attributes[name] = values.converted(name, convert or values.text, value)
        note = None
        for name in phones:
            value, attributes[name] = data.get(name), ""
            allowed = name not in MESSAGED_PHONES or (consent and Channel.SMS in consent.granted)
            if allowed and not values.blank(value):
                attributes[name] = values.phone(value) or ""
                if not attributes[name]:
                    note = f"{name} was left out: it is not a phone number with a country code."
        return Shaped({"email": email, "attributes": attributes}, (email,), note)

    return shape
