"""JSON:API as Klaviyo speaks it: errors, bodies, filters, pages and times."""

import re
import uuid
from bisect import bisect_right
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass
from datetime import UTC, datetime
from typing import Any, TypeVar

import orjson
from yarl import URL

from app.sandbox.wire import Json, Origin, parsed

T = TypeVar("T")

KILOBYTE, MEGABYTE = 1000, 1000_000
_ERRORS = {
    400: ("invalid", "Invalid input."),
    401: ("not_authenticated", "Authentication credentials were not provided."),
    403: ("permission_denied", "You do not have permission to perform this action."),
    404: ("not_found", "Not found."),
    409: ("duplicate_profile", "Conflict."),
    410: ("gone", "Gone."),
    413: ("payload_too_large", "Payload too large."),
    429: ("throttled", "Request was throttled."),
}
_EMAIL = re.compile(r"[^@\s,\"]+@(?:[^@\s.,_]+\.)+[^@\s.,_\d]{2,}")
_PHONE = re.compile(r"\+[1-9]\d{7,14}")
_CONDITION = re.compile(r'([a-z-]+)\(([\w.]+),((?:"(?:[^"\\]|\\.)*"|[^")])*)\)(?:,|$)')


class Refusal(ValueError):
    def __init__(
        self, detail: str, status: int = 400, *, pointer: str = "", parameter: str = "", **meta: Any
    ) -> None:
        super().__init__(detail)
        code, title = _ERRORS[status]
        source = {"parameter": parameter} if parameter else {"pointer": pointer or "/data/"}
        error = {"id": str(uuid.uuid4()), "status": status, "code": code, "title": title, "detail": detail}
        self.status = status
        self.body: Json = {"errors": [error | {"source": source, "meta": meta}]}


def stamp(time: float | None) -> str | None:
    """Times are kept with their fractions and shown without."""
    return None if time is None else datetime.fromtimestamp(int(time), UTC).isoformat()


def parse_time(text: Any, **source: Any) -> float:
    try:
        moment = datetime.fromisoformat(text)
    except (TypeError, ValueError):
        raise Refusal("Invalid date provided.", **source) from None
    return moment.replace(tzinfo=moment.tzinfo or UTC).timestamp()


def email_at(value: Any, pointer: str) -> str:
    if not isinstance(value, str) or len(value) > 254 or not _EMAIL.fullmatch(value):
        raise Refusal(f"Invalid email address: {value}", pointer=pointer)
    return value.lower()


def is_phone(value: Any) -> bool:
    return isinstance(value, str) and _PHONE.fullmatch(value) is not None


def object_at(value: Any, pointer: str, allowed: Collection[str]) -> Json:
    if not isinstance(value, dict):
        raise Refusal("An object is required.", pointer=pointer)
    for name in value:
        if name not in allowed:
            raise Refusal(f"'{name}' is not a valid field for this resource.", pointer=f"{pointer}/{name}")
    return value


def resource_at(value: Any, pointer: str, kind: str, attributes: Collection[str] = ()) -> Json:
    found = object_at(value, pointer, ("type", "id", "attributes", "relationships", "meta"))
    if found.get("type") != kind:
        raise Refusal(f"The type must be '{kind}'.", pointer=f"{pointer}/type")
    if attributes:
        object_at(found.get("attributes"), f"{pointer}/attributes", attributes)
    return found


def rows_at(holder: Any, pointer: str, most: int) -> list[tuple[str, Any]]:
    """The items of `holder["data"]`, each with its pointer."""
    rows = object_at(holder, pointer, ("data",)).get("data")
    if not isinstance(rows, list) or not 1 <= len(rows) <= most:
        raise Refusal(f"Between 1 and {most} items are required.", pointer=f"{pointer}/data")
    return [(f"{pointer}/data/{index}", row) for index, row in enumerate(rows)]


@dataclass(frozen=True)
class Condition:
    operator: str
    field: str
    values: list[str]

    def holds_for(self, time: float) -> bool:
        bound = parse_time(self.values[0], parameter="filter")
        return {
            "greater-than": time > bound,
            "greater-or-equal": time >= bound,
            "less-than": time < bound,
            "less-or-equal": time <= bound,
        }[self.operator]


@dataclass(frozen=True)
class Call:
    origin: Origin
    url: URL
    path: Mapping[str, str]
    raw: bytes

    def body(self, most_bytes: int = 5 * MEGABYTE) -> Json:
        if len(self.raw) > most_bytes:
            raise Refusal(f"The payload is larger than {most_bytes} bytes.", 413)
        try:
            return object_at(orjson.loads(self.raw), "", ("data",))
        except orjson.JSONDecodeError:
            raise Refusal("The body is not JSON.") from None

    def names(self, parameter: str) -> list[str]:
        return [name for text in self.url.query.getall(parameter, []) for name in text.split(",")]

    def link(self, path: str) -> Json:
        return {"self": f"{self.url.origin()}{self.url.path.partition('/api')[0]}/api/{path}/"}

    def conditions(self, allowed: Mapping[str, Collection[str]]) -> list[Condition]:
        text, found, position = self.url.query.get("filter", ""), [], 0
        if text.startswith("and("):
            text = text[4:-1]
        while position < len(text):
            match = _CONDITION.match(text, position)
            if not match or match[1] not in allowed.get(match[2], ()):
                raise Refusal("Invalid filter provided.", parameter="filter")
            found.append(Condition(match[1], match[2], _operands(match[1], match[3])))
            position = match.end()
        return found

    def page(self, rows: Sequence[T], key: Callable[[T], int], most: int = 100) -> tuple[Sequence[T], Json]:
        """One page of `rows`, which are in the order of `key`, and the links that go with it."""
        size = self.url.query.get("page[size]", str(min(20, most)))
        if not size.isdigit() or not 1 <= int(size) <= most:
            raise Refusal(f"Page size must be an integer between 1 and {most}.", parameter="page[size]")
        try:
            after = int(bytes.fromhex(self.url.query.get("page[cursor]", "")) or -1)
        except ValueError:
            raise Refusal("Invalid cursor provided.", parameter="page[cursor]") from None
        start = bisect_right(rows, after, key=key)
        page, following = rows[start : start + int(size)], None
        if start + int(size) < len(rows):
            cursor = str(key(page[-1])).encode().hex()
            following = str(self.url.update_query({"page[cursor]": cursor}))
        return page, {"self": str(self.url), "next": following, "prev": None}


def _operands(operator: str, text: str) -> list[str]:
    if operator not in ("any", "equals"):
        return [text]
    values = parsed(text if operator == "any" else f"[{text}]")
    if not isinstance(values, list) or len(values) > 100 or not all(isinstance(v, str) for v in values):
        raise Refusal("A filter takes up to 100 quoted values.", parameter="filter")
    return values
