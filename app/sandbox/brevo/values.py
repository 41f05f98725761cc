"""Which addresses, phone numbers and attribute values Brevo keeps."""

import re
from datetime import date
from typing import Any

from app.sandbox.brevo.wire import NUMBER, Refusal
from app.sandbox.wire import Json

NAME_ATTRIBUTES = {
    "en": ("FIRSTNAME", "LASTNAME"),
    "fr": ("PRENOM", "NOM"),
    "de": ("VORNAME", "NACHNAME"),
    "es": ("NOMBRE", "APELLIDOS"),
    "it": ("NOME", "COGNOME"),
    "pt": ("NOME", "SOBRENOME"),
}
PHONES = ("SMS", "WHATSAPP", "LANDLINE_NUMBER")
UNIQUE_ATTRIBUTES = ("EXT_ID", *PHONES)

EMAIL = re.compile(r"[^@\s,;<>]+@[^@\s,;<>.]+(?:\.[^@\s,;<>.]+)+")
PHONE = re.compile(r"(?:\+|00)?([1-9][0-9]{7,14})")
ISO_DATE = re.compile(r"\d{4}-\d\d-\d\d")


def clean_email(text: Any) -> str:
    if type(text) is not str or not EMAIL.fullmatch(text):
        raise Refusal("Invalid email address")
    return text.lower()


def clean_phone(value: Any) -> str | None:
    """A number is stored, and read back, as bare digits."""
    match = PHONE.fullmatch(str(value))
    return match[1] if match else None


def _is_date(value: Any) -> bool:
    try:
        date.fromisoformat(value)
    except (TypeError, ValueError):
        return False
    return ISO_DATE.fullmatch(value) is not None


def fits(definition: Json, value: Any) -> bool:
    match definition.get("type"):
        case "text" | "user":
            return type(value) is str
        case "float" | "id":
            return type(value) in NUMBER
        case "boolean":
            return type(value) is bool
        case "date":
            return _is_date(value)
        case "multiple-choice":
            options = definition.get("multiCategoryOptions", [])
            return type(value) is list and all(choice in options for choice in value)
    return any(value == option.get("value") for option in definition.get("enumeration", []))


def kept_values(definitions: dict[str, Json], given: Json, blank_clears_any_type: bool) -> Json:
    """Drop unknown and mistyped attributes without a word. In the result "" means "clear"."""
    kept: Json = {}
    for name, value in given.items():
        definition = definitions.get(name)
        if definition is None or value is None:
            continue
        if value == "":
            if blank_clears_any_type or definition.get("type") == "text":
                kept[name] = ""
        elif name in PHONES:
            kept[name] = clean_phone(value)
            if kept[name] is None:
                raise Refusal("Invalid phone number")
        elif fits(definition, value):
            kept[name] = value
    return kept


def from_cell(definition: Json, cell: str, date_format: str) -> Any:
    """A CSV cell as a typed value. What cannot be read stays text, and is dropped as mistyped."""
    match definition.get("type"):
        case "boolean":
            return {"yes": True, "no": False}.get(cell.lower(), cell)
        case "float" | "id" | None if re.fullmatch(r"-?\d{1,18}(\.\d+)?", cell):
            return float(cell) if "." in cell else int(cell)
        case "date" if re.fullmatch(r"\d\d-\d\d-\d{4}", cell):
            parts = dict(zip(date_format.split("-"), cell.split("-"), strict=True))
            return "{yyyy}-{mm}-{dd}".format(**parts)
    return cell
