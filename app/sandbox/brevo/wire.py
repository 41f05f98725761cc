"""Reading a call and refusing it, in Brevo's terms."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from datetime import UTC, datetime
from functools import cached_property, lru_cache
from typing import Any, NamedTuple, TypeVar

from yarl import URL

from app.sandbox.wire import Json, Origin, parsed

T = TypeVar("T")
NUMBER = (int, float)


class Refusal(ValueError):
    def __init__(
        self, message: str, code: str = "invalid_parameter", status: int = 400, clashes: Sequence[str] = ()
    ) -> None:
        super().__init__(message)
        self.status = status
        self.clashes = list(clashes)
        self.body: Json = {"code": code, "message": message}
        if clashes:
            self.body["metadata"] = {"duplicate_identifiers": self.clashes}


def not_found(what: str) -> Refusal:
    return Refusal(f"{what} does not exist", "document_not_found", 404)


@lru_cache(maxsize=4096)
def iso(moment: float) -> str:
    return datetime.fromtimestamp(moment, UTC).isoformat(timespec="milliseconds").replace("+00:00", "Z")


def parse_time(text: str, name: str) -> float:
    try:
        moment = datetime.fromisoformat(text)
    except ValueError:
        moment = None
    if moment is None or moment.tzinfo is None:
        raise Refusal(f"{name} must be a UTC date-time (YYYY-MM-DDTHH:mm:ss.SSSZ)")
    return moment.timestamp()


def optional(body: Json, name: str, *types: type, default: Any = None) -> Any:
    if name not in body:
        return default
    if type(body[name]) not in types:
        raise Refusal(f"Invalid {name}")
    return body[name]


def required(body: Json, name: str, *types: type) -> Any:
    if body.get(name) in (None, ""):
        raise Refusal(f"{name} is missing", "missing_parameter")
    return optional(body, name, *types)


def array(body: Json, name: str, kind: type[T], most: int | None = None) -> list[T]:
    """An optional array; with `most`, one that must hold from 1 to that many items."""
    items: list[T] = optional(body, name, list, default=[])
    if any(type(item) is not kind for item in items):
        raise Refusal(f"Invalid {name}")
    if most is not None and not 1 <= len(items) <= most:
        raise Refusal(f"{name} must hold from 1 to {most} items", "out_of_range")
    return items


def whole(text: str, name: str) -> int:
    if not (text.isascii() and text.isdigit() and len(text) < 20):
        raise Refusal(f"Invalid {name}")
    return int(text)


class Page(NamedTuple):
    offset: int
    limit: int
    descending: bool

    def span(self, count: int) -> range:
        """The page's positions among `count` items in ascending order."""
        start, stop = min(self.offset, count), min(self.offset + self.limit, count)
        return range(count - stop, count - start) if self.descending else range(start, stop)

    def of(self, items: Sequence[T]) -> list[T]:
        span = self.span(len(items))
        return self.ordered([items[position] for position in span])

    def ordered(self, items: list[T]) -> list[T]:
        return items[::-1] if self.descending else items


@dataclass(frozen=True)
class Call:
    origin: Origin
    url: URL
    params: Mapping[str, str]
    raw: bytes

    @cached_property
    def body(self) -> Json:
        body = parsed(self.raw)
        if not isinstance(body, dict):
            raise Refusal("Input must be a valid JSON object", "bad_request")
        return body

    def id(self, name: str) -> int:
        return whole(self.params[name], name)

    def values(self, name: str) -> list[str]:
        return self.url.query.getall(name, [])

    def since(self, name: str) -> float | None:
        return parse_time(self.url.query[name], name) if name in self.url.query else None

    def page(self, default: int, most: int) -> Page:
        query = self.url.query
        limit = whole(query.get("limit", str(default)), "limit")
        if not 1 <= limit <= most:
            raise Refusal(f"limit must be from 1 to {most}", "out_of_range")
        if query.get("sort", "desc") not in ("asc", "desc"):
            raise Refusal("Invalid sort")
        return Page(whole(query.get("offset", "0"), "offset"), limit, query.get("sort") != "asc")
