"""A record as a member's values. No I/O."""

from collections.abc import Mapping
from typing import Any

from app.contract import Field, Finding, Json, Shaped, Unfit
from app.contract.fields import as_typed
from app.kit import values

FIELDS = [
    Field("email", "text", "The member's address"),
    Field("name", "text"),
    Field("note", "text", "Only staff see it"),
    Field("labels", "list", "A list, or text with commas. Labels that staff added are kept"),
]
OWN = [field.name for field in FIELDS]
TEXTS = ("name", "note")
_LONGEST = {"email": 191, "name": 191, "note": 2000, "labels": 191}


def findings(mapping: Mapping[str, str]) -> list[Finding]:
    advice = f"A member has only {', '.join(OWN)}: make it a label, or part of the note."
    return [
        Finding(
            "attribute_invalid", f"Ghost would drop {name}. {advice}", f"rule.mapping.{name}", blocking=True
        )
        for name in mapping
        if name not in OWN
    ]


def shape(data: Mapping[str, Any]) -> Shaped:
    """An empty value is "", or no labels."""
    shaped: dict[str, Any] = {"email": values.converted("email", values.email, data.get("email"))}
    for name in TEXTS:
        if name in data:
            value = as_typed(data, name)
            shaped[name] = "" if values.blank(value) else values.converted(name, values.text, value).strip()
    if "labels" in data:
        labels = as_typed(data, "labels")
        shaped["labels"] = [] if values.blank(labels) else values.converted("labels", values.texts, labels)
    for name, value in shaped.items():
        if any(len(text) > _LONGEST[name] for text in (value if name == "labels" else [value])):
            raise Unfit(f"{name} is longer than the {_LONGEST[name]} characters that Ghost takes.")
    return Shaped(shaped, (shaped["email"],))


def label_key(label: str) -> str:
    """Each label is a value of its own, so that the ledger knows which ones the sync set."""
    return f"labels/{label.lower()}"


def filled_values(data: Mapping[str, Any]) -> dict[str, Json]:
    texts = {name: data[name] for name in TEXTS if data.get(name)}
    return texts | dict.fromkeys(map(label_key, data.get("labels", ())), True)
