"""A rig tells the contract suite how to reach, look into and break one connector's system."""

import json
from collections.abc import AsyncIterator, Callable, Iterable, Sequence
from contextlib import asynccontextmanager
from dataclasses import dataclass, field
from inspect import isawaitable
from itertools import count
from typing import Any

import pytest

from app.contract import (
    Channel,
    Connector,
    Consent,
    Destination,
    Former,
    Json,
    Link,
    Page,
    Record,
    Source,
    Write,
    to_json,
)
from app.kit.testing.memory import LocalMemory

CONSENT = Consent(granted=Channel.EMAIL)
_versions = count(1)


def stored(value: Json) -> Json:
    """Cursors and handles come back from the database as JSON."""
    return json.loads(to_json(value))


def _texts(value: Json) -> list[str]:
    if isinstance(value, dict):
        return [text for item in value.values() for text in _texts(item)]
    return [value] if isinstance(value, str) and value else []


@dataclass
class Rig:
    connector: Connector
    link: Link[Any, Any]
    options: dict[str, Json]
    # Makes the system fail from now on. It may be a coroutine function. None where it cannot fail.
    fail: Callable[[], object] | None

    async def break_system(self) -> None:
        if self.fail is None:
            pytest.skip("This connector has no other system that could fail.")
        if isawaitable(result := self.fail()):
            await result

    def assert_keeps_secrets(self, text: str) -> None:
        assert not [secret for secret in _texts(self.link.secret.revealed()) if secret in text]


@dataclass
class SourceRig(Rig):
    # The ids of the five or more records that the source holds, and one that it does not hold.
    ids: set[str]
    absent: str = "999999"

    @asynccontextmanager
    async def source(self) -> AsyncIterator[Source]:
        assert self.connector.source and self.connector.source_options
        source = self.connector.source(self.link, self.connector.source_options(**self.options), None)
        try:
            yield source
        finally:
            await source.close()

    async def pages(self, cursor: Json = None, page_size: int | None = None) -> list[Page]:
        async with self.source() as source:
            return [page async for page in source.read(cursor, page_size=page_size)]

    async def fetch(self, ids: Sequence[str]) -> list[Record]:
        async with self.source() as source:
            return await source.fetch(ids)


@dataclass
class DestinationRig(Rig):
    # Mapped data for the record with this id, and the ids of the records that the system holds.
    sample: Callable[[str], dict[str, Any]]
    held: Callable[[], set[str]]
    # For an audience: the ids of those who can be mailed, on the list or off it, and a person's own opt-out.
    mailable: Callable[[], set[str]] | None = None
    opt_out: Callable[[str], object] | None = None
    memory: LocalMemory = field(default_factory=LocalMemory)

    def destination(self, link: Link[Any, Any] | None = None) -> Destination:
        assert self.connector.destination and self.connector.destination_options
        options = self.connector.destination_options(**self.options)
        destination = self.connector.destination(link or self.link, options)
        destination.memory = self.memory
        return destination

    async def published(self) -> Destination:
        """A destination as a run gets it, after a preview and a publication."""
        destination, sample = self.destination(), self.sample("1")
        inspection = await destination.inspect({name: name for name in sample}, [], {})
        destination.schema, _ = await destination.review(inspection.schema, [sample])
        await destination.prepare()
        return destination

    def upserts(self, destination: Destination, ids: Iterable[str]) -> list[Write]:
        writes = []
        for id in ids:
            shaped = destination.locate(id, destination.shape(self.sample(id), CONSENT))
            body, version = to_json(shaped.data), next(_versions)
            writes.append(Write(f"key-{version}", id, version, "upsert", shaped.data, body, shaped.addresses))
            writes[-1].granted = CONSENT.granted
        return writes

    def removal(self, written: Write) -> Write:
        version, former = next(_versions), tuple(map(Former, written.addresses))
        return Write(f"key-{version}", written.id, version, "remove", None, b"null", former=former, held=True)

    def withdrawal(self, written: Write) -> Write:
        write = self.removal(written)
        write.op, write.addresses, write.former, write.block = (
            "withdraw",
            written.addresses,
            (),
            Channel.EMAIL,
        )
        return write

    async def audience(self) -> tuple[Destination, Callable[[], set[str]], Callable[[str], object]]:
        """The published destination, with `mailable` and `opt_out`. Skips the test if it is no audience."""
        destination = await self.published()
        if not destination.audience:
            pytest.skip("This destination is no audience.")
        assert self.mailable and self.opt_out, "The rig of an audience needs `mailable` and `opt_out`."
        return destination, self.mailable, self.opt_out

    async def carry(self, destination: Destination, writes: Sequence[Write]) -> None:
        """As a run does it: what is left in doubt is sent again, a few times."""
        for _ in range(4):
            await self.deliver(destination, writes)
            if not (writes := [each for each in writes if each.outcome and each.outcome.state == "in_doubt"]):
                return
        pytest.fail("The destination left writes in doubt four times.")

    async def deliver(self, destination: Destination, writes: Sequence[Write]) -> set[str | None]:
        """Writes them, resolves what is pending, and returns their states."""
        for write in writes:
            write.outcome = None
        await destination.write(writes)
        while pending := [write for write in writes if write.outcome and write.outcome.state == "pending"]:
            outcome = pending[0].outcome
            assert outcome and destination.queues
            await self.link.clock.sleep(outcome.check_in)
            await destination.resolve(stored(outcome.handle), pending)
        return {write.outcome.state if write.outcome else None for write in writes}
