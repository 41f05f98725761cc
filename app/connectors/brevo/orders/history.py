"""Past orders: sent in batches that set off no automation, and confirmed from the listing of orders.

Brevo reports nothing of a batch and cannot look an order up, and each page of 100 comes out of the hourly
quota. So the search keeps its place in the handle, and survives any wait. Sending 1,000 orders takes one call
and confirming them ten, so on a small quota the sending goes first, and one listing then confirms them all.
"""

from collections import deque
from collections.abc import Mapping, Sequence
from contextlib import suppress
from datetime import datetime
from typing import Any, NotRequired, TypedDict

import orjson

from app.connectors.brevo.client import Client
from app.contract import DELIVERED, IN_DOUBT, Outcome, Wait, Write
from app.kit import values
from app.kit.chunks import chunked
from app.kit.http import Unanswered, settle

MAX_ORDERS = 1000
MAX_BYTES = 4_500_000
PAGE = 100
FIRST_CHECK = 3.0
# A batch of which nothing shows after this long is taken for lost.
PATIENCE = 600
# With fewer of the hour's calls left, a large batch is confirmed only once the run has sent the rest.
AMPLE_CALLS = 80
# Longer than a run waits for a batch before it goes on.
LATER = 30.0
MOST_REMEMBERED = 200_000
# Enough halvings to single out one bad order of a full batch.
MAX_REFUSALS = 12
LOST_TWICE = Outcome("rejected", "Brevo accepted the order twice, and did not store it.")


class Search(TypedDict):
    """Times are Brevo's."""

    sent: float
    # Brevo's date filters go by the orders' own times or by their arrival: one query for each reading.
    queries: list[dict[str, str]]
    query: int
    offset: int
    # Whether this pass through the queries, and any before it, found some of the orders.
    found_now: bool
    found_before: bool
    last_pass: bool
    resent: list[str]
    # How many orders it began with.
    size: NotRequired[int]


def order_of(write: Write) -> dict[str, Any]:
    return write.data or {}


def _time(text: str) -> float:
    return datetime.fromisoformat(text).timestamp()


def _essence(order: Mapping[str, Any]) -> int:
    """A hash of what tells one order, and one version of it, from another."""
    lines = order.get("products") or ()
    return hash(
        (
            str(order["id"]),
            int(_time(order["updatedAt"])),
            order["status"],
            float(order["amount"]),
            len(lines),
        )
    )


def _by_own_times(writes: Sequence[Write]) -> dict[str, str]:
    """This finds the orders under either reading, though by arrival it lists all earlier batches too."""
    return {
        name: values.unix_moment(min(_time(order_of(write)[field]) for write in writes) - 1)
        for name, field in (("createdSince", "createdAt"), ("modifiedSince", "updatedAt"))
    }


def _search(sent: float, queries: list[dict[str, str]], resent: list[str], last_pass: bool = False) -> Search:
    return Search(
        sent=sent,
        queries=queries,
        query=0,
        offset=0,
        found_now=False,
        found_before=False,
        last_pass=last_pass,
        resent=resent,
    )


class History:
    def __init__(self, client: Client) -> None:
        self._client = client
        self._lost: set[str] = set()
        self._arrival_query_helps = True
        # The `_essence` of the orders listed so far. One batch's search passes those of other batches too.
        self._listed: set[int] = set()
        # Where the last search by arrival got to, and when its batch was sent. A later batch goes on there.
        self._reached: tuple[float, dict[str, str], int] | None = None

    async def send(self, writes: Sequence[Write]) -> None:
        sent = self._client.time()
        by_arrival = [{"modifiedSince": values.unix_moment(sent - 1)}] if self._arrival_query_helps else []
        resent = [write.key for write in writes if write.key in self._lost]
        search = _search(sent, [*by_arrival, _by_own_times(writes)], resent)
        search["size"], large = len(writes), len(writes) > PAGE
        self._listed.difference_update(_essence(order_of(write)) for write in writes)
        least = MAX_BYTES // MAX_ORDERS
        batches = deque(chunked(writes, lambda write: max(len(write.body) + 1, least), MAX_BYTES))
        refusals = 0
        while batches:
            batch = batches.popleft()
            if large:
                self._leave_spare_calls()
            body = {"orders": [orjson.Fragment(write.body) for write in batch], "historical": True}
            with suppress(Unanswered):
                reply = await self._client.call("POST", "/orders/status/batch", body, carrying=batch)
                if reply.ok:
                    scarce = large and self._client.calls_left < AMPLE_CALLS
                    settle(
                        batch, Outcome("pending", handle=search, check_in=LATER if scarce else FIRST_CHECK)
                    )
                elif len(batch) > 1 and (refusals := refusals + 1) <= MAX_REFUSALS:
                    batches += batch[: len(batch) // 2], batch[len(batch) // 2 :]
                else:
                    settle(batch, reply.rejection("order" if len(batch) == 1 else "batch with this order"))

    def _leave_spare_calls(self) -> None:
        if seconds := self._client.spare_calls_in():
            raise Wait(seconds, "Brevo's hourly quota is nearly spent.")

    async def resolve(self, handle: Search | None, writes: Sequence[Write]) -> None:
        now = self._client.time
        if not handle:
            # Brevo may never have had them, and the listing shows too little to tell a rewrite from the
            # version before it. As history they can go again, and set off nothing.
            settle([write for write in writes if write.history and write.held], IN_DOUBT)
            if not (writes := [write for write in writes if not (write.history and write.held)]):
                return
        search = handle.copy() if handle else _search(now(), [_by_own_times(writes)], [], last_pass=True)
        missing = {_essence(order_of(write)): write for write in writes}
        # A fault halfway leaves them pending, with the search as far as it got.
        settle(writes, Outcome("pending", handle=search, check_in=FIRST_CHECK))
        self._confirm(missing)
        if search["query"] == search["offset"] == 0 and now() - search["sent"] > PATIENCE:
            search["last_pass"] = True
        if self._reached and search["query"] == 0 and len(search["queries"]) > 1:
            sent, query, offset = self._reached
            # Brevo's time is known only to the second.
            if sent - 2 <= search["sent"]:
                search["queries"], search["offset"] = [query, *search["queries"][1:]], offset
        try:
            while missing and search["query"] < len(search["queries"]):
                if search.get("size", len(missing)) > PAGE:
                    self._leave_spare_calls()
                await self._read_page(search, missing)
        except Wait as wait:
            waiting = Outcome("pending", handle=search, check_in=wait.seconds)
            for write in writes:
                if write.outcome is not DELIVERED:
                    write.outcome = waiting if write.history else IN_DOUBT
            return

        unseen = [write for write in writes if write.outcome is not DELIVERED]
        if search["last_pass"] or (search["found_before"] and not search["found_now"]):
            resent = set(search["resent"])
            for write in unseen:
                write.outcome = LOST_TWICE if write.key in resent else IN_DOUBT
            if handle:
                self._lost.update(write.key for write in unseen)
            return
        search["found_before"] |= search["found_now"]
        search["found_now"], search["query"] = False, 0
        check_in = min(max(2 * (now() - search["sent"]), 10), PATIENCE)
        settle(unseen, Outcome("pending", handle=search, check_in=check_in))

    def _confirm(self, missing: dict[int, Write]) -> bool:
        """Take out those that have been listed. True if there were any."""
        found = self._listed.intersection(missing)
        settle([missing.pop(essence) for essence in found], DELIVERED)
        return bool(found)

    async def _read_page(self, search: Search, missing: dict[int, Write]) -> None:
        query = search["queries"][search["query"]]
        if "createdSince" in query and not search["offset"]:
            query = _by_own_times(list(missing.values()))
            # The first large search starts at the oldest order, so that no later one has to go back there.
            if len(missing) == search.get("size", 0) > PAGE:
                query["createdSince"] = values.unix_moment(1)
            search["queries"] = [*search["queries"][:-1], query]
        params = query | {"limit": PAGE, "offset": search["offset"], "sort": "asc"}
        orders = (await self._client.read("/orders", "list its orders", params)).get("orders") or []
        if len(self._listed) > MOST_REMEMBERED:
            self._listed.clear()
        for order in orders:
            # The listing also has orders from other senders, which may be of any shape.
            with suppress(LookupError, TypeError, ValueError):
                self._listed.add(_essence(order))
        if self._confirm(missing) and not search["found_now"]:
            search["found_now"], self._arrival_query_helps = True, "createdSince" not in query
        if search["found_now"] and "createdSince" not in query:
            self._reached = search["sent"], query, search["offset"] + len(orders)
        if len(orders) < PAGE:
            search["query"], search["offset"] = search["query"] + 1, 0
        else:
            search["offset"] += PAGE
