"""The questions that a read asks of one stream."""

from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass
from datetime import UTC, datetime

from app.connectors.shopify import errors
from app.connectors.shopify.client import Answer, Client
from app.connectors.shopify.streams.table import (
    COUNT_COST,
    PAGE_INFO,
    Selection,
    next_cursor,
    page_cost,
    short_id,
)
from app.contract import Json
from app.core.several import several

MAX_PAGE = 250
SHRINKS = 2
# Where Shopify stops counting unless told not to. A count that reaches it proves nothing.
QUICK_COUNT = 10_000
ORDER_DAYS = 60
_COUNTS_A_REQUEST = 48
_LATEST_COST = page_cost(1, 1)
_ORDERED = "ordered: orders(first: 1, sortKey: UPDATED_AT, query: $ordered) { nodes { id } }"


@dataclass(frozen=True, slots=True)
class Span:
    """From `start` up to `end`, in Unix seconds. None is no bound."""

    start: int | None
    end: int | None
    # Read in the order of creation, which does not depend on Shopify's search by the time of last change.
    by_creation: bool = False


_ANY_TIME = Span(86_400, None)


@dataclass(frozen=True, slots=True)
class Sighting:
    id: str
    time: int
    # For a real order: until when Shopify shows it to every app, with a day to spare.
    shown_until: int | None = None


@dataclass(frozen=True, slots=True)
class Found:
    nodes: list[Json]
    # Shopify's cursor for the next page, if there is one.
    after: str | None
    time: int | None
    # With a span's first page: its exact count, and the stream's most recently changed record.
    count: int | None = None
    newest: Sighting | None = None
    # Only from `Search.opening`: a search by time misses some of the records that the shop counts.
    index_lacks_records: bool = False
    # Only from `Search.opening`: an order has changed since the time that was given.
    has_orders: bool = False


@dataclass(frozen=True, slots=True)
class Audit:
    count: int | None
    newest: Sighting | None
    # The id of a record that the search index places inside the span.
    inside: str | None


def changed_at(node: Json) -> int:
    return int(datetime.fromisoformat(node["updatedAt"]).timestamp())


def _quoted(time: int) -> str:
    # Unquoted, Shopify drops the time of day and uses the shop's zone.
    return f"'{datetime.fromtimestamp(time, UTC):%Y-%m-%dT%H:%M:%SZ}'"


def _exact(count: Json) -> int | None:
    return int(count["count"]) if count and count["precision"] == "EXACT" else None


def _sightings(connection: Json) -> list[Sighting]:
    return [Sighting(short_id(n["id"]), changed_at(n), _shown_until(n)) for n in connection["nodes"]]


def _shown_until(node: Json) -> int | None:
    # A new shop's only order is often a test, which its owner then deletes.
    if "createdAt" not in node or node["test"]:
        return None
    return int(datetime.fromisoformat(node["createdAt"]).timestamp()) + (ORDER_DAYS - 1) * 86_400


class Search:
    def __init__(
        self, client: Client, selection: Selection, *, recent_only: bool, lean: Selection | None = None
    ) -> None:
        """`recent_only`: Shopify hides this app's records after `ORDER_DAYS`.

        `lean` takes the place of `selection` if Shopify withholds phone numbers, and SMS consent with them.
        """
        self.client = client
        self.selection = selection
        self.recent_only = recent_only
        self.phones_withheld = False
        self._lean = lean or selection
        self._stream = selection.stream
        self._size = self._ceiling = MAX_PAGE

    async def opening(self, span: Span, limit: int, orders_since: int | None) -> Found:
        """A read's first page, with the questions that decide how the read goes on."""
        extras = {}
        if span.start is None:
            extras["dated"] = (self._count("dated", "$dated", "$limit"), self._counted(_ANY_TIME))
        if orders_since is not None:
            extras["ordered"] = (_ORDERED, f"updated_at:>={_quoted(orders_since)}")
        try:
            return await self._page(span, None, limit, extras)
        except errors.Denied as denial:
            # Customers are still read if the app has lost its access to orders.
            if "ordered" not in extras or not denial.only_under("ordered"):
                raise
            return await self.opening(span, limit, None)

    async def page(self, span: Span, after: str | None, limit: int) -> Found:
        """A span's first page comes with its count and the witness, in one request."""
        return await self._page(span, after, limit, {})

    async def _page(
        self, span: Span, after: str | None, limit: int, extras: dict[str, tuple[str, str | None]]
    ) -> Found:
        """`extras` are further questions by name, each with the search for its variable of that name."""
        sort_key = "CREATED_AT" if span.by_creation else self._stream.sort_key
        head = "$first: Int!, $after: String, $filter: String"
        if after is None:
            extras = extras | {
                "count": (self._count("count", "$count", "$limit"), self._counted(span)),
                "newest": (self._latest("newest", "$newest"), self._filter(Span(None, None))),
            }
            head += ", $limit: Int" + "".join(f", ${name}: String" for name in extras)
        beside = "".join(f"{text} " for text, _ in extras.values())
        beside_cost = sum(COUNT_COST if name in ("count", "dated") else _LATEST_COST for name in extras)

        def ask(size: int) -> Awaitable[Answer]:
            variables: Json = {"first": size, "after": after, "filter": self._filter(span)}
            if after is None:
                variables |= {name: search for name, (_, search) in extras.items()}
                variables["limit"] = None if self._size == self._ceiling else QUICK_COUNT
            page = (
                f"page: {self._stream.root}(first: $first, after: $after, query: $filter, "
                f"sortKey: {sort_key}) {{ nodes {{ {self.selection.text} }} {PAGE_INFO} }}"
            )
            cost = page_cost(self.selection.cost, size) + beside_cost
            return self.client.query(f"({head}) {{ {beside}{page} }}", variables, cost=cost)

        answer = await self._shrinking(ask, limit)
        with errors.well_formed():
            data = answer.data
            nodes, following = data["page"]["nodes"], next_cursor(data["page"], after)
            self._check_filter(span, nodes)
            if after is not None:
                return Found(nodes, following, answer.time)
            count, dated = _exact(data["count"]), _exact(data.get("dated"))
            return Found(
                nodes,
                following,
                answer.time,
                count,
                next(iter(_sightings(data["newest"])), None),
                index_lacks_records=count is not None and dated is not None and dated < count,
                has_orders="ordered" in extras and bool(data["ordered"]["nodes"]),
            )

    async def audit(self, span: Span) -> Audit:
        """Count again, and look for the span's last record from the other end."""
        answer = await self.client.query(
            "($counted: String, $all: String, $to_end: String, $to_start: String) { "
            f"{self._count('count', '$counted')} {self._latest('newest', '$all')} "
            f"{self._latest('last', '$to_end')} {self._latest('earlier', '$to_start', 5)} }}",
            {
                "counted": self._counted(span),
                "all": self._filter(Span(None, None)),
                "to_end": self._filter(Span(None, span.end)),
                "to_start": self._filter(Span(None, span.start or 0)),
            },
            cost=COUNT_COST + 2 * _LATEST_COST + page_cost(1, 5),
        )
        with errors.well_formed():
            newest, last, earlier = (_sightings(answer.data[key]) for key in ("newest", "last", "earlier"))
            count = _exact(answer.data["count"])
        # A lagging index files a record under its old time and shows it with its new one.
        filed_earlier = {seen.id for seen in earlier}
        candidates = [seen for seen in newest if span.end is None or seen.time < span.end] + last
        inside = [s.id for s in candidates if s.time >= (span.start or 0) and s.id not in filed_earlier]
        return Audit(count, next(iter(newest), None), next(iter(inside), None))

    async def counts(self, spans: Sequence[Span]) -> list[int]:
        """For planning and progress: they need not be exact."""
        return await self._counts([self._counted(span) for span in spans])

    async def counts_by_id(self, span: Span, ranges: Sequence[range]) -> list[int]:
        return await self._counts([self._counted(span, f"id:>={r[0]}", f"id:<={r[-1]}") for r in ranges])

    async def _counts(self, filters: Sequence[str | None]) -> list[int]:
        counts = []
        for start in range(0, len(filters), _COUNTS_A_REQUEST):
            counts += await self._count_together(filters[start : start + _COUNTS_A_REQUEST])
        return counts

    async def _count_together(self, filters: Sequence[str | None]) -> list[int]:
        names = [f"c{index}" for index in range(len(filters))]
        head = ", ".join(f"${name}: String" for name in names)
        body = " ".join(self._count(name, f"${name}") for name in names)
        variables = dict(zip(names, filters, strict=True))
        answer = await self.client.query(f"({head}) {{ {body} }}", variables, cost=COUNT_COST * len(filters))
        with errors.well_formed():
            return [int(answer.data[name]["count"]) for name in names]

    async def by_id(self, ids: Sequence[str]) -> list[Json]:
        """Those that exist. This does not go through the search index."""
        kind = self._stream.type_name
        nodes: list[Json] = []
        asked: list[str] = []

        def ask(size: int) -> Awaitable[Answer]:
            text = f"($ids: [ID!]!) {{ nodes(ids: $ids) {{ ... on {kind} {{ {self.selection.text} }} }} }}"
            asked[:] = [f"gid://shopify/{kind}/{id}" for id in ids[len(nodes) : len(nodes) + size]]
            return self.client.query(text, {"ids": asked}, cost=page_cost(self.selection.cost, len(asked)))

        while len(nodes) < len(ids):
            found = (await self._shrinking(ask, MAX_PAGE)).data.get("nodes")
            if not isinstance(found, list) or len(found) != len(asked):
                raise errors.malformed()
            nodes += found
        return [node for node in nodes if node is not None]

    async def completed(self, nodes: list[Json]) -> list[Json]:
        """With all their lines or variants, and without those that were deleted meanwhile.

        Those that were cut short are fetched again together: a page's cost grows only with its logarithm.
        """
        with errors.well_formed():
            cut = {node["id"] for node in nodes if next_cursor(node[self._stream.nested], None)}
        whole: dict[str, Json] = {}

        async def complete(node: Json) -> None:
            if await self._complete(node):
                whole[node["id"]] = node

        await several(await self.by_id(sorted(map(short_id, cut))), complete, width=8)
        return [whole.get(node["id"], node) for node in nodes if node["id"] in whole or node["id"] not in cut]

    async def _complete(self, node: Json) -> bool:
        nested, selection = self._stream.nested, self.selection
        with errors.well_formed():
            after = next_cursor(node[nested], None)
        while after:
            answer = await self.client.query(
                f"($id: ID!, $after: String) {{ parent: node(id: $id) {{ ... on {self._stream.type_name} {{ "
                f"{nested}(first: {MAX_PAGE}, after: $after) "
                f"{{ nodes {{ {selection.nested_text} }} {PAGE_INFO} }} }} }} }}",
                {"id": node["id"], "after": after},
                cost=1 + page_cost(selection.nested_cost, MAX_PAGE),
            )
            with errors.well_formed():
                if answer.data["parent"] is None:
                    return False
                node[nested]["nodes"] += answer.data["parent"][nested]["nodes"]
                after = next_cursor(answer.data["parent"][nested], after)
        return True

    async def _shrinking(self, ask: Callable[[int], Awaitable[Answer]], limit: int) -> Answer:
        """A page that failed is asked for smaller. The size creeps back, but never to one too costly."""
        shrinks = 0
        while True:
            size, asked = min(limit, self._size), self.selection
            try:
                answer = await ask(size)
            except errors.Denied as denial:
                if asked.text == self._lean.text or not denial.only_under("defaultPhoneNumber"):
                    raise
                self.selection, self.phones_withheld = self._lean, True
            except errors.TooCostly:
                if size == 1:
                    raise
                self._size = self._ceiling = size // 2
            except errors.Hiccup:
                shrinks += 1
                if size == 1 or shrinks > SHRINKS:
                    raise
                self._size = max(1, size // 4)
            else:
                self._size = min(self._ceiling, self._size + self._size // 8 + 1)
                return answer

    def _check_filter(self, span: Span, nodes: list[Json]) -> None:
        # Only the lower bound tells: a lagging index rightly finds records that have changed again since.
        oldest = min(map(changed_at, nodes), default=None)
        if span.start is not None and oldest is not None and oldest < span.start - self._stream.filter_slack:
            raise errors.FilterIgnored

    def _filter(self, span: Span, *more: str) -> str | None:
        # Times are stored more finely than they are shown. Should `<` include its bound, spans only overlap.
        terms = [
            "" if span.start is None else f"updated_at:>={_quoted(span.start)}",
            "" if span.end is None else f"updated_at:<{_quoted(span.end)}",
            self._stream.terms,
            *more,
        ]
        return " AND ".join(filter(None, terms)) or None

    def _counted(self, span: Span, *more: str) -> str | None:
        if not self.recent_only:
            return self._filter(span, *more)
        # Whether counts include hidden orders is not documented, so only surely visible ones are counted.
        visible_from = int(self.client.link.clock.time()) - ORDER_DAYS * 86_400 + 3600
        return self._filter(span, *more, f"created_at:>={_quoted(visible_from)}")

    def _count(self, alias: str, query: str, limit: str = "null") -> str:
        return f"{alias}: {self._stream.root}Count(query: {query}, limit: {limit}) {{ count precision }}"

    def _latest(self, alias: str, query: str, first: int = 1) -> str:
        arguments = f"first: {first}, reverse: true, sortKey: {self._stream.sort_key}, query: {query}"
        fields = "id updatedAt createdAt test" if self._stream.name == "orders" else "id updatedAt"
        return f"{alias}: {self._stream.root}({arguments}) {{ nodes {{ {fields} }} }}"
