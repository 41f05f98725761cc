"""Starting imports, and learning when they have ended."""

import asyncio
import csv
import io
from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import orjson

from app.connectors.brevo.client import Client, Reply
from app.connectors.brevo.contacts.attributes import Attributes
from app.connectors.brevo.contacts.calls import ListCalls, attributes_of
from app.contract import Channel, Json
from app.kit.audience import Block, Upsert
from app.kit.chunks import chunked
from app.kit.http import unexpected

# Below this, single calls take a few seconds and risk none of the hourly quota that polling draws on.
IMPORT_FROM = 50
# Half of Brevo's 10 MB, since quoting can double a CSV row.
MAX_BYTES = 4_500_000
ENDED = ("completed", "failed", "cancelled")


Row = Upsert | Block


class Layout(NamedTuple):
    """What holds for a whole import."""

    block: Channel
    # None for rows that only block.
    columns: tuple[str, ...] | None
    # An empty cell erases the attribute. Otherwise it leaves it as it is.
    erases: bool = False


def _layout(schema: Attributes, row: Row) -> Layout:
    if isinstance(row, Block):
        return Layout(row.channels, None)
    attributes = attributes_of(row)
    erases = "" in attributes.values()
    return Layout(row.block, tuple(name for name in schema if name in attributes or not erases), erases)


def split(schema: Attributes, rows: Sequence[Row]) -> Iterator[tuple[Layout, list[Row]]]:
    alike: defaultdict[Layout, list[Row]] = defaultdict(list)
    for row in rows:
        alike[_layout(schema, row)].append(row)
    for layout, group in alike.items():
        for part in chunked(group, _size, MAX_BYTES):
            yield layout, part


def _size(row: Row) -> int:
    return len(row.address) + 16 + (len(row.body) if isinstance(row, Upsert) else 0)


async def start(calls: ListCalls, layout: Layout, rows: Sequence[Row]) -> Reply:
    body: dict[str, Any] = {
        "listIds": [calls.list_id],
        "updateExistingContacts": True,
        "disableNotification": True,
    }
    if Channel.EMAIL in layout.block:
        body["emailBlacklist"] = True
    if Channel.SMS in layout.block:
        body["smsBlacklist"] = True
    if layout.erases:
        body["emptyContactsAttributes"] = True
    upserts = [row for row in rows if isinstance(row, Upsert)]
    if layout.columns is None:
        body["jsonBody"] = [{"email": row.address} for row in rows]
    elif _needs_csv(calls.schema):
        body["fileBody"] = _csv(layout.columns, upserts)
    elif layout.erases:
        body["jsonBody"] = [{"email": row.address, "attributes": attributes_of(row)} for row in upserts]
    else:
        body["jsonBody"] = [orjson.Fragment(row.body) for row in upserts]
    return await calls.client.call("POST", "/contacts/import", body, carrying=rows)


def _needs_csv(schema: Attributes) -> bool:
    """In a JSON import false does not overwrite true. A CSV has no known spelling for choices."""
    types = {pinned["type"] for pinned in schema.values()}
    return "boolean" in types and types.isdisjoint(("multiple-choice", "category"))


def _csv(columns: Sequence[str], rows: Sequence[Upsert]) -> str:
    text = io.StringIO()
    table = csv.writer(text, delimiter=";")
    table.writerow(["EMAIL", *columns])
    for row in rows:
        attributes = row.data["attributes"]
        table.writerow([row.address, *(_cell(attributes[name]) for name in columns)])
    return text.getvalue()


def _cell(value: Json) -> Json:
    if isinstance(value, bool):
        return "Yes" if value else "No"
    # A date stays YYYY-MM-DD. Brevo reads any other order by the account's date format.
    return value


class Processes:
    """One poll answers for every import in flight, since polls come out of 100 calls an hour."""

    def __init__(self, client: Client) -> None:
        self._client = client
        self._lock = asyncio.Lock()
        self._statuses: dict[int, str] = {}
        self._polled = 0.0

    async def _poll(self) -> list[dict[str, Any]]:
        body = await self._client.read("/processes", "show its imports", {"limit": 50, "sort": "desc"})
        processes: list[dict[str, Any]] = body.get("processes") or []
        self._statuses |= {process["id"]: process["status"] for process in processes}
        self._polled = self._client.clock.time()
        return processes

    async def running(self) -> list[int]:
        async with self._lock:
            imports = [process for process in await self._poll() if "IMPORT" in process["name"].upper()]
        return [process["id"] for process in imports if process["status"] not in ENDED]

    async def statuses(self, ids: Sequence[int], max_age: float) -> set[str]:
        async with self._lock:
            open_ids = [id for id in ids if self._statuses.get(id) not in ENDED]
            stale = self._client.clock.time() - self._polled >= max_age
            if open_ids and (stale or not self._statuses.keys() >= set(open_ids)):
                listed = {process["id"] for process in await self._poll()}
                for id in set(open_ids) - listed:
                    self._statuses[id] = await self._status(id)
            return {self._statuses[id] for id in ids}

    async def _status(self, id: int) -> str:
        reply = await self._client.call("GET", f"/processes/{id}")
        if reply.status == 404:
            return "failed"
        if "status" not in reply.body:
            raise unexpected("show an import", reply)
        return str(reply.body["status"])
