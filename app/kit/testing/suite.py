"""What the engine relies on in any connector. Subclass a contract, and give it a `rig` fixture."""

from collections.abc import Iterable
from contextlib import suppress
from copy import deepcopy
from dataclasses import replace
from inspect import isawaitable

import pytest

from app.contract import Channel, Fault, Halt, Page, Quota, Wait, to_json
from app.kit.testing.links import CountingPace
from app.kit.testing.rigs import CONSENT, DestinationRig, Rig, SourceRig, stored


def ids_of(pages: Iterable[Page]) -> set[str]:
    return {record.id for page in pages for record in page.records}


class _ForbiddingPace(CountingPace):
    async def call(self, quota: Quota | None = None, cost: float = 1) -> None:
        raise Halt


class ConnectorContract:
    async def test_it_describes_itself_and_its_account_without_secrets(self, rig: Rig) -> None:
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
        rig.assert_keeps_secrets(f"{account.label} {stored(account.details)} {rig.link.secret!r}")


class SourceContract(ConnectorContract):
    async def test_a_read_resumes_after_any_page_and_loses_nothing(self, rig: SourceRig) -> None:
        pages = await rig.pages(page_size=2)
        assert ids_of(pages) == rig.ids
        assert max(len(page.records) for page in pages) <= 2
        assert all(p.evidence.expected in (None, p.evidence.read) for p in pages if p.evidence)
        for done, page in enumerate(pages, 1):
            rest = await rig.pages(stored(page.cursor), page_size=2)
            assert rest, "Even an empty read yields a page."
            assert ids_of(pages[:done]) | ids_of(rest) == rig.ids
        assert ids_of(await rig.pages(stored(pages[0].cursor))) != rig.ids, "The cursor was ignored."

    async def test_a_fetch_gives_the_values_of_a_read_and_leaves_out_only_what_is_gone(
        self, rig: SourceRig
    ) -> None:
        read = {record.id: record for page in await rig.pages() for record in page.records}
        fetched = {record.id: record for record in await rig.fetch([rig.absent, *rig.ids])}
        assert fetched == read
        async with rig.source() as source:
            described = {field.name for field in await source.describe()}
            assert await source.total() in (None, len(rig.ids))
        for record in read.values():
            assert to_json(record.fields)
            assert not described or record.fields.keys() == described
            assert not source.has_consent or record.consent is not None
            assert not source.events or (record.occurred_at and record.occurred_at.tzinfo)

    async def test_a_failure_is_a_fault_and_never_an_empty_answer(self, rig: SourceRig) -> None:
        await rig.break_system()
        for attempt in (rig.pages, lambda: rig.fetch(list(rig.ids))):
            with pytest.raises(Fault) as fault:
                await attempt()
            rig.assert_keeps_secrets(fault.value.message)


class DestinationContract(ConnectorContract):
    async def test_shaping_is_pure_and_nothing_is_written_before_a_run(self, rig: DestinationRig) -> None:
        destination, data = await rig.published(), rig.sample("1")
        original = deepcopy(data)
        assert to_json(destination.shape(data, CONSENT).data) == to_json(
            destination.shape(data, CONSENT).data
        )
        assert data == original
        await destination.probe()
        assert rig.held() == set()

    async def test_writes_are_confirmed_harmless_to_repeat_and_taken_back(self, rig: DestinationRig) -> None:
        destination = await rig.published()
        writes = rig.upserts(destination, ["1", "2", "3"])
        for _ in range(2):
            assert await rig.deliver(destination, writes) == {"delivered"}
            assert rig.held() == {"1", "2", "3"}
        if destination.removes:
            assert await rig.deliver(destination, [rig.removal(writes[0])]) == {"delivered"}
            assert rig.held() == {"2", "3"}

    async def test_a_withdrawal_ends_mail_and_the_next_yes_lifts_it(self, rig: DestinationRig) -> None:
        destination, mailable, _ = await rig.audience()
        writes = rig.upserts(destination, ["1", "2"])
        await rig.carry(destination, writes)
        assert mailable() == {"1", "2"}
        await rig.carry(destination, [rig.withdrawal(writes[0])])
        assert mailable() == {"2"}, "A withdrawal left the person mailable."
        again = rig.upserts(destination, ["1"])
        again[0].renewed = Channel.EMAIL
        await rig.carry(destination, again)
        assert mailable() == {"1", "2"}, "A yes did not lift the block that our own withdrawal made."

    @pytest.mark.parametrize("between", ["nothing", "a removal", "a withdrawal"])
    async def test_no_write_undoes_an_opt_out(self, rig: DestinationRig, between: str) -> None:
        destination, mailable, opt_out = await rig.audience()
        writes = rig.upserts(destination, ["1", "2"])
        await rig.carry(destination, writes)
        if isawaitable(result := opt_out("1")):
            await result
        if between != "nothing":
            await rig.carry(
                destination, [(rig.removal if between == "a removal" else rig.withdrawal)(writes[0])]
            )
        again = rig.upserts(destination, ["1", "2"])
        again[0].renewed = Channel.EMAIL if between == "a withdrawal" else Channel.NONE
        await rig.carry(destination, again)
        assert mailable() == {"2"}, "A write made someone mailable who had opted out at the destination."

    async def test_an_audit_shows_the_values_that_were_written(self, rig: DestinationRig) -> None:
        destination, _, _ = await rig.audience()
        (write,) = rig.upserts(destination, ["1"])
        await rig.carry(destination, [write])
        if members := destination.audit():
            listed = {
                address: each async for page in members for address, each in page.items() if each.listed
            }
            assert listed.keys() == set(write.addresses) and write.data
            shown = listed[write.addresses[0]].values or {}
            assert {name: shown.get(name) for name in destination.values(write.data)} == destination.values(
                write.data
            )

    async def test_a_failure_confirms_nothing_and_blames_no_record(self, rig: DestinationRig) -> None:
        destination = await rig.published()
        writes = rig.upserts(destination, ["1", "2"])
        await rig.break_system()
        with suppress(Fault, Wait):
            await destination.write(writes)
        assert all(write.outcome is None or write.outcome.state == "in_doubt" for write in writes)

    async def test_no_call_is_made_once_the_engine_forbids_it(self, rig: DestinationRig) -> None:
        destination = rig.destination(replace(rig.link, pace=_ForbiddingPace(rig.link.clock)))
        destination.schema = (await rig.published()).schema
        writes = rig.upserts(destination, ["1"])
        with pytest.raises(Halt):
            await destination.write(writes)
        assert rig.held() == set() and writes[0].outcome is None
