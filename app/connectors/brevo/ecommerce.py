"""What orders and products share: a fixed set of fields, and an account that must be ready for them."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar, TypeVar

from app.connectors.brevo.client import ACTIVATE_ECOMMERCE, Client
from app.contract import Destination, Field, FieldType, Finding, Inspection, Invalid, Json, Unfit
from app.contract.fields import as_typed
from app.kit import values
from app.kit.http import unexpected

T = TypeVar("T")

META = "metaInfo."


@dataclass(frozen=True, slots=True)
class Slot:
    """A field of Brevo's, and the source's field that fills it by default."""

    name: str
    type: FieldType
    default: str | None = None
    required: bool = False
    # Takes the place of `default` where the source is a shop.
    from_shop: str | None = None


def optional(data: Mapping[str, Any], name: str, convert: Callable[[Any], T], within: str = "") -> T | None:
    value = as_typed(data, name) if convert in (values.text, values.texts, values.phone) else data.get(name)
    return None if values.blank(value) else values.converted(within + name, convert, value)


def required(data: Mapping[str, Any], name: str, convert: Callable[[Any], T], within: str = "") -> T:
    value = optional(data, name, convert, within)
    if value is None:
        raise Unfit(f"{within}{name} is empty, and Brevo requires it.")
    return value


def objects(value: object) -> Sequence[Mapping[str, Any]]:
    if not isinstance(value, list | tuple) or not all(isinstance(item, Mapping) for item in value):
        raise ValueError("is not a list of objects")
    return value


def present(fields: Mapping[str, Json]) -> dict[str, Json]:
    return {name: value for name, value in fields.items() if value is not None}


def meta_info(data: Mapping[str, Any]) -> dict[str, Json]:
    """Brevo takes text, integers and booleans here, and no decimals."""
    return {
        name.removeprefix(META): value
        if isinstance(value, int)
        else values.converted(name, values.text, value)
        for name, value in data.items()
        if name.startswith(META) and not values.blank(value)
    }


def _folded(name: str) -> str:
    return name.strip().replace("_", "").lower()


class Ecommerce(Destination):
    slots: ClassVar[Sequence[Slot]]

    def __init__(self, client: Client) -> None:
        self.client = client

    async def describe(self) -> list[Field]:
        return [Field(slot.name, slot.type, "Required" if slot.required else "") for slot in self.slots]

    async def inspect(
        self, mapping: Mapping[str, str] | None, fields: Sequence[Field], source: Mapping[str, Json]
    ) -> Inspection:
        offered = {field.name for field in fields}
        filled = {
            # Where the source's fields are not known, a record may lack any that Brevo does not require.
            slot.name: slot.default if fields or slot.required else f"{slot.default} | default(none)"
            for slot in self.slots
            if slot.default and (slot.default in offered or not fields)
        }
        if "shop_id" in source:
            filled |= {
                slot.name: slot.from_shop
                for slot in self.slots
                if slot.from_shop and slot.from_shop in offered
            }
        names = {_folded(slot.name): slot.name for slot in self.slots}
        findings = []
        for given, expression in (mapping or {}).items():
            prefix, _, key = given.partition(".")
            if key and _folded(prefix) == "metainfo":
                filled[META + key] = expression
            elif _folded(given) in names:
                filled[names[_folded(given)]] = expression
            else:
                message = f"Brevo has no field {given}. Use {META}{given}, or {', '.join(names.values())}."
                findings.append(Finding("unknown_field", message, f"rule.mapping.{given}", blocking=True))
        for slot in self.slots:
            if slot.required and slot.name not in filled:
                message = f"Brevo requires {slot.name}, and the source has no field {slot.default}. Map it."
                raise Invalid("invalid_rule", message, field=f"rule.mapping.{slot.name}")
        return Inspection(filled, None, findings + await self._readiness(source.get("currency")))

    async def _readiness(self, currency: Json) -> list[Finding]:
        reply = await self.client.call("GET", "/ecommerce/config/displayCurrency", probing=True)
        if reply.status == 403:
            return [Finding("ecommerce_inactive", ACTIVATE_ECOMMERCE, "rule.destination.object")]
        # An account that has chosen no currency yet may answer with a refusal.
        if not reply.ok and reply.status not in (400, 404):
            raise unexpected("show its currency", reply)
        shown = reply.ok and reply.body.get("code")
        if not currency or not shown or shown == currency:
            return []
        message = (
            f"Amounts are in {currency}, and Brevo would show them unconverted as {shown}. "
            f"Set Brevo's display currency to {currency}."
        )
        return [Finding("currency_mismatch", message)]
