"""Pages, keyset cursors and counts over a sorted index."""

import base64
from bisect import bisect_left, bisect_right
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import islice
from operator import attrgetter
from typing import Any

import orjson

from app.sandbox.shopify.api.search import Filter
from app.sandbox.shopify.records import Json
from app.sandbox.shopify.table import Table, sort_key

MAX_PAGE = 250
INVALID_CURSOR = "Invalid cursor for current pagination sort."


class BadRequest(Exception):
    """Arguments that Shopify refuses inside an HTTP 200."""


@dataclass
class Page:
    nodes: list[Any]
    cursors: Callable[[Any], str]
    page_info: Json

    @property
    def edges(self) -> list[Json]:
        return [{"node": node, "cursor": self.cursors(node)} for node in self.nodes]


def page_size(args: Json) -> int:
    sizes = [args[name] for name in ("first", "last") if args.get(name) is not None]
    if len(sizes) != 1:
        raise BadRequest("you must provide one of first or last")
    if not 0 <= sizes[0] <= MAX_PAGE:
        raise BadRequest(f"The page size must be between 0 and {MAX_PAGE}.")
    return int(sizes[0])


def search_page(table: Table[Any], wanted: Filter, args: Json) -> Page:
    """Search finds and orders records by their indexed version, and serves their current one."""
    column = (args["sortKey"] or "ID").lower()
    index, key = table.index(column), sort_key(column)
    start, stop, rest = _span(index, column, wanted)

    def present(span: range) -> Iterator[Any]:
        return (record for record in _scan(index, span, rest) if record.id in table.rows)

    page = _page(index, range(start, stop), key, column, args, present)
    page.nodes = [table.rows[record.id] for record in page.nodes]
    return page


def list_page(items: Sequence[Any], args: Json) -> Page:
    """A page of a record's own lines, variants or media."""
    positions = {id(item): position for position, item in enumerate(items)}

    def key(item: Any) -> tuple[int, int]:
        return positions[id(item)], 0

    return _page(items, range(len(items)), key, "position", args, lambda span: map(items.__getitem__, span))


def count(table: Table[Any], wanted: Filter, limit: int | None) -> Json:
    options = []
    for column in wanted.bounds or ["updated_at"]:
        index = table.index(column)
        start, stop, rest = _span(index, column, wanted)
        options.append((range(start, stop), index, rest))
    span, index, rest = min(options, key=lambda option: len(option[0]))
    total = len(span) if rest == Filter() else sum(1 for _ in _scan(index, span, rest))
    if limit is not None and total > limit:
        return {"count": limit, "precision": "AT_LEAST"}
    return {"count": total, "precision": "EXACT"}


def _span(index: Sequence[Any], column: str, wanted: Filter) -> tuple[int, int, Filter]:
    """The stretch of the index that the bounds on its column allow, and what is left to test."""
    rest = Filter({name: span for name, span in wanted.bounds.items() if name != column}, wanted.tests)
    if column not in wanted.bounds:
        return 0, len(index), rest
    low, high = wanted.bounds[column]
    start = bisect_left(index, low, key=attrgetter(column))
    return start, bisect_right(index, high, lo=start, key=attrgetter(column)), rest


def _scan(index: Sequence[Any], span: range, rest: Filter) -> Iterable[Any]:
    records = map(index.__getitem__, span)
    return records if rest == Filter() else filter(rest.matches, records)


def _page(
    index: Sequence[Any],
    span: range,
    key: Callable[[Any], tuple[int, int]],
    sort: str,
    args: Json,
    scan: Callable[[range], Iterable[Any]],
) -> Page:
    size, reverse, from_end = page_size(args), bool(args["reverse"]), args.get("last") is not None
    after, before = args.get("after"), args.get("before")
    lower, upper = (before, after) if reverse else (after, before)
    if lower is not None:
        span = range(max(span.start, bisect_right(index, _position(lower, sort), key=key)), span.stop)
    if upper is not None:
        span = range(span.start, min(span.stop, bisect_left(index, _position(upper, sort), key=key)))
    found = list(islice(scan(span[::-1] if reverse != from_end else span), size + 1))
    more, nodes = len(found) > size, found[:size]
    if from_end:
        nodes.reverse()
    keys = {node.id: key(node) for node in nodes}

    def cursor(node: Any) -> str:
        value, id = keys[node.id]
        return base64.b64encode(orjson.dumps({"last_id": id, "last_value": value, "sort": sort})).decode()

    info = {
        "hasNextPage": before is not None if from_end else more,
        "hasPreviousPage": more if from_end else after is not None,
        "startCursor": cursor(nodes[0]) if nodes else None,
        "endCursor": cursor(nodes[-1]) if nodes else None,
    }
    return Page(nodes, cursor, info)


def _position(cursor: str, sort: str) -> tuple[int, int]:
    try:
        content = orjson.loads(base64.b64decode(cursor))
        if content["sort"] == sort:
            return int(content["last_value"]), int(content["last_id"])
    except (ValueError, TypeError, KeyError):
        pass
    raise BadRequest(INVALID_CURSOR)
