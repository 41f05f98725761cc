"""What the engine relies on in any connector. Subclass a contract, and give it a `rig` fixture."""

import json
from collections.abc import Callable
from contextlib import asynccontextmanager, suppress
from copy import deepcopy
from dataclasses import dataclass, replace
from inspect import isawaitable
from itertools import count

import pytest

from app.contract import Channel, Connector, Consent, Fault, Former, Halt, Link, Wait, Write, to_json

CONSENT = Consent(granted=Channel.EMAIL)
_versions = count(1)


@dataclass
class Rig:
    connector: Connector
    link: Link
    options: dict
    # Makes the system fail from now on. It may be a coroutine function. None where it cannot fail.
    fail: Callable | None


@dataclass
class SourceRig(Rig):
    # The ids of the five or more records that the source holds, and one that it does not hold.
    ids: set[str]
    absent: str = "999999"

    def source(self):
        return self.connector.source(self.link, self.connector.source_options(**self.options), None)

    async def pages(self, cursor=None, **options):
        async with closing(self.source()) as source:
            return [page async for page in source.read(cursor, **options)]

    async def fetch(self, ids):
        async with closing(self.source()) as source:
            return await source.fetch(ids)


@dataclass
class DestinationRig(Rig):
    # Mapped data for the record with this id, and the ids of the records that the system holds.
    sample: Callable[[str], dict]
    held: Callable[[], set[str]]

    def destination(self, link=None):
        options = self.connector.destination_options(**self.options)
        return self.connector.destination(link or self.link, options)

    async def published(self):
        """A destination as a run gets it, after a preview and a publication."""
        destination, sample = self.destination(), self.sample("1")
        inspection = await destination.inspect({name: name for name in sample}, [], {})
        destination.schema, _ = await destination.review(inspection.schema, [sample])
        await destination.prepare()
        return destination

    def upserts(self, destination, ids):
        writes = []
        for id in ids:
            shaped, version = destination.shape(self.sample(id), CONSENT), next(_versions)
            body = to_json(shaped.data)
            writes.append(Write(f"key-{version}", id, version, "upsert", shaped.data, body, shaped.addresses))
        return writes

    async def deliver(self, destination, writes):
        """Writes them, resolves what is pending, and returns their states."""
        for write in writes:
            write.outcome = None
        await destination.write(writes)
        while pending := [write for write in writes if write.outcome.state == "pending"]:
            assert destination.queues
            await self.link.clock.sleep(pending[0].outcome.check_in)
            await destination.resolve(stored(pending[0].outcome.handle), pending)
        return {write.outcome.state for write in writes}


@asynccontextmanager
async def closing(source):
    try:
        yield source
    finally:
        await source.close()


def stored(value):
    """Cursors and handles come back from the database as JSON."""
    return json.loads(to_json(value))


def ids_of(pages):
    return {record.id for page in pages for record in page.records}


async def break_system(rig):
    if rig.fail is None:
        pytest.skip("This connector has no other system that could fail.")
    if isawaitable(result := rig.fail()):
        await result


def assert_keeps_secrets(rig, text):
    secrets = [value for value in rig.link.secret.model_dump().values() if isinstance(value, str)]
    assert not [secret for secret in secrets if secret in text]


class ConnectorContract:
    async def test_it_describes_itself_and_its_account_without_secrets(self, rig):
        connector = rig.connector
        for model in (
            connector.config,
            connector.secret,
            connector.source_options,
            connector.destination_options,
        ):
            assert model is None or model.model_json_schema()["additionalProperties"] is False
        account = await connector.identify(rig.link)
        assert account.identity and account.identity == (await connector.identify(rig.link)).identity
        assert_keeps_secrets(rig, f"{account.label} {stored(account.details)} {rig.link.secret!r}")


class SourceContract(ConnectorContract):
    async def test_a_read_resumes_after_any_page_and_loses_nothing(self, rig):
        pages = await rig.pages(page_size=2)
        assert ids_of(pages) == rig.ids
        assert max(len(page.records) for page in pages) <= 2
        assert all(p.evidence.expected in (None, p.evidence.read) for p in pages if p.evidence)
        for done, page in enumerate(pages, 1):
            rest = await rig.pages(stored(page.cursor), page_size=2)
            assert rest, "Even an empty read yields a page."
            assert ids_of(pages[:done]) | ids_of(rest) == rig.ids
        assert ids_of(await rig.pages(stored(pages[0].cursor))) != rig.ids, "The cursor was ignored."

    async def test_a_fetch_gives_the_values_of_a_read_and_leaves_out_only_what_is_gone(self, rig):
        read = {record.id: record for page in await rig.pages() for record in page.records}
        fetched = {record.id: record for record in await rig.fetch([rig.absent, *rig.ids])}
        assert fetched == read
        async with closing(rig.source()) as source:
            described = {field.name for field in await source.describe()}
            assert await source.total() in (None, len(rig.ids))
        for record in read.values():
            assert to_json(record.fields)
            assert not described or record.fields.keys() == described
            assert not source.has_consent or record.consent is not None
            assert not source.events or record.occurred_at.tzinfo

    async def test_a_failure_is_a_fault_and_never_an_empty_answer(self, rig):
        await break_system(rig)
        for attempt in (rig.pages, lambda: rig.fetch(list(rig.ids))):
            with pytest.raises(Fault) as fault:
                await attempt()
            assert_keeps_secrets(rig, fault.value.message)


class DestinationContract(ConnectorContract):
    async def test_shaping_is_pure_and_nothing_is_written_before_a_run(self, rig):
        destination, data = await rig.published(), rig.sample("1")
        original = deepcopy(data)
        assert to_json(destination.shape(data, CONSENT).data) == to_json(
            destination.shape(data, CONSENT).data
        )
        assert data == original
        await destination.probe()
        assert rig.held() == set()

    async def test_writes_are_confirmed_harmless_to_repeat_and_taken_back(self, rig):
        destination = await rig.published()
        writes = rig.upserts(destination, ["1", "2", "3"])
        for _ in range(2):
            assert await rig.deliver(destination, writes) == {"delivered"}
            assert rig.held() == {"1", "2", "3"}
        if destination.removes:
            former = tuple(map(Former, writes[0].addresses))
            removal = Write(
                "removal", "1", next(_versions), "remove", None, b"null", former=former, held=True
            )
            assert await rig.deliver(destination, [removal]) == {"delivered"}
            assert rig.held() == {"2", "3"}

    async def test_a_failure_confirms_nothing_and_blames_no_record(self, rig):
        destination = await rig.published()
        writes = rig.upserts(destination, ["1", "2"])
        await break_system(rig)
        with suppress(Fault, Wait):
            await destination.write(writes)
        assert all(write.outcome is None or write.outcome.state == "in_doubt" for write in writes)

    async def test_no_call_is_made_once_the_engine_forbids_it(self, rig):
        class Forbidding:
            async def call(self, quota=None, cost=1):
                raise Halt

        destination = rig.destination(replace(rig.link, pace=Forbidding()))
        destination.schema = (await rig.published()).schema
        writes = rig.upserts(destination, ["1"])
        with pytest.raises(Halt):
            await destination.write(writes)
        assert rig.held() == set() and writes[0].outcome is None
