"""The questions that a read asks of one stream."""

from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass
from datetime import UTC, datetime

from app.connectors.shopify import errors
from app.connectors.shopify.client import Answer, Client
from app.connectors.shopify.streams.table import PAGE_INFO, Selection, page_cost, short_id
from app.contract import Json
from app.core.several import several

MAX_PAGE = 250
SHRINKS = 2
# Where Shopify stops counting unless told not to. A count that reaches it proves nothing.
QUICK_COUNT = 10_000
ORDER_DAYS = 60


@dataclass(frozen=True, slots=True)
class Span:
    """From `start` up to `end`, in Unix seconds. None is no bound."""

    start: int | None
    end: int | None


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
    def __init__(self, client: Client, selection: Selection, *, recent_only: bool) -> None:
        """`recent_only`: Shopify hides this app's records after `ORDER_DAYS`."""
        self.client = client
        self.selection = selection
        self.recent_only = recent_only
        self._stream = selection.stream
        self._size = self._ceiling = MAX_PAGE

    async def page(self, span: Span, after: str | None, limit: int) -> Found:
        """A span's first page comes with its count and the witness, in one request."""
        name = self._stream.name
        page = (
            f"page: {name}(first: $first, after: $after, query: $filter, sortKey: UPDATED_AT) "
            f"{{ nodes {{ {self.selection.text} }} {PAGE_INFO} }}"
        )
        head = "$first: Int!, $after: String, $filter: String"
        if after is None:
            head += ", $counted: String, $limit: Int, $all: String"
            page = f"{self._count('count', '$counted', '$limit')} {self._latest('newest', '$all')} {page}"

        def ask(size: int) -> Awaitable[Answer]:
            variables: Json = {"first": size, "after": after, "filter": self._filter(span)}
            if after is None:
                variables["counted"] = self._counted(span)
                variables["limit"] = None if self._size == self._ceiling else QUICK_COUNT
                variables["all"] = self._filter(Span(None, None))
            cost = page_cost(self.selection.cost, size) + (4 if after is None else 0)
            return self.client.query(f"({head}) {{ {page} }}", variables, cost=cost)

        answer = await self._shrinking(ask, limit)
        with errors.well_formed():
            nodes, following = answer.data["page"]["nodes"], _next(answer.data["page"], after)
            self._check_filter(span, nodes)
            if after is not None:
                return Found(nodes, following, answer.time)
            newest = next(iter(_sightings(answer.data["newest"])), None)
            return Found(nodes, following, answer.time, _exact(answer.data["count"]), newest)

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
            cost=12,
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
        names = [f"c{index}" for index in range(len(filters))]
        head = ", ".join(f"${name}: String" for name in names)
        body = " ".join(self._count(name, f"${name}") for name in names)
        variables = dict(zip(names, filters, strict=True))
        answer = await self.client.query(f"({head}) {{ {body} }}", variables, cost=len(filters))
        with errors.well_formed():
            return [int(answer.data[name]["count"]) for name in names]

    async def by_id(self, ids: Sequence[str]) -> list[Json]:
        """Those that exist. This does not go through the search index."""
        kind = self._stream.type_name
        text = f"($ids: [ID!]!) {{ nodes(ids: $ids) {{ ... on {kind} {{ {self.selection.text} }} }} }}"
        nodes: list[Json] = []
        asked: list[str] = []

        def ask(size: int) -> Awaitable[Answer]:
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
            cut = {node["id"] for node in nodes if _next(node[self._stream.nested], None)}
        whole: dict[str, Json] = {}

        async def complete(node: Json) -> None:
            if await self._complete(node):
                whole[node["id"]] = node

        await several(await self.by_id(sorted(map(short_id, cut))), complete, width=8)
        return [whole.get(node["id"], node) for node in nodes if node["id"] in whole or node["id"] not in cut]

    async def _complete(self, node: Json) -> bool:
        nested, selection = self._stream.nested, self.selection
        with errors.well_formed():
            after = _next(node[nested], None)
        while after:
            answer = await self.client.query(
                f"($id: ID!, $after: String) {{ parent: {self._stream.type_name.lower()}(id: $id) {{ "
                f"{nested}(first: {MAX_PAGE}, after: $after) "
                f"{{ nodes {{ {selection.nested_text} }} {PAGE_INFO} }} }} }}",
                {"id": node["id"], "after": after},
                cost=1 + page_cost(selection.nested_cost, MAX_PAGE),
            )
            with errors.well_formed():
                if answer.data["parent"] is None:
                    return False
                node[nested]["nodes"] += answer.data["parent"][nested]["nodes"]
                after = _next(answer.data["parent"][nested], after)
        return True

    async def _shrinking(self, ask: Callable[[int], Awaitable[Answer]], limit: int) -> Answer:
        """A page that failed is asked for smaller. The size creeps back, but never to one too costly."""
        shrinks = 0
        while True:
            size = min(limit, self._size)
            try:
                answer = await ask(size)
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
            raise errors.filter_ignored()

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
        return f"{alias}: {self._stream.name}Count(query: {query}, limit: {limit}) {{ count precision }}"

    def _latest(self, alias: str, query: str, first: int = 1) -> str:
        arguments = f"first: {first}, reverse: true, sortKey: UPDATED_AT, query: {query}"
        fields = "id updatedAt createdAt test" if self._stream.name == "orders" else "id updatedAt"
        return f"{alias}: {self._stream.name}({arguments}) {{ nodes {{ {fields} }} }}"


def _next(connection: Json, previous: str | None) -> str | None:
    if not connection["pageInfo"]["hasNextPage"]:
        return None
    after: str | None = connection["pageInfo"]["endCursor"]
    if not after or after == previous:
        raise errors.malformed()
    return after
