import asyncio
import json
import re

import pytest
from hypothesis import given
from hypothesis import strategies as st

from app.connectors.push import CONNECTOR
from app.connectors.push.batch import parse
from app.contract import Hook, HookRefused
from app.core import signing
from app.db import journal
from tests.support.stores import stored

DAY = 86400
TABLES = ("journal_entries", "journal_keys", "journal_views", "journal_heads", "journal_receipts")


@pytest.fixture
async def push(rt):
    async with stored(rt, CONNECTOR, signing_secret=signing.new_secret()) as connection:
        yield connection


def values(records):
    return {record.id: "deleted" if record.deleted else record.fields.get("v") for record in records}


async def test_a_cursor_reads_each_change_once_and_a_sweep_reads_current_values(push):
    notice = await push.push({"id": 1, "v": "a"}, {"id": "2", "v": "b"}, {"id": 3, "v": "c"}, id="first")
    assert (notice.id, notice.wake) == ("first", True)
    first, last = await push.pages(page_size=2)
    assert (last.evidence.read, last.evidence.expected) == (3, 3)
    assert values(await push.records(first.cursor)) == {"3": "c"}

    await push.push({"id": "1", "v": "x"}, {"id": 1, "v": "y"}, {"id": 2, "_deleted": True})
    (page,) = await push.pages(last.cursor)
    assert values(page.records) == {"1": "y", "2": "deleted"}
    assert await push.records(page.cursor) == []
    assert values(await push.records()) == {"1": "y", "2": "deleted", "3": "c"}
    assert values(await push.source().fetch(["1", "9"])) == {"1": "y"}


async def test_a_bad_or_stale_signature_stores_nothing(push, rt):
    body = b'{"records": [{"id": 1}]}'
    secret, now = push.link.secret.signing_secret, rt.clock.time()
    forged, stale = (
        signing.sign(signing.new_secret(), "m", now, body),
        signing.sign(secret, "m", now - 600, body),
    )
    for headers in ({}, forged, stale):
        with pytest.raises(HookRefused) as refusal:
            await CONNECTOR.receive(push.link, Hook(headers, body))
        assert refusal.value.status == 401
    assert await push.records() == []


async def test_a_repeated_delivery_is_stored_once_even_when_copies_race(push):
    await asyncio.gather(*(push.push({"id": 1, "v": "old"}, id="same") for _ in range(5)))
    await push.push({"id": 1, "v": "new"})
    assert (await push.push({"id": 1, "v": "old"}, id="same")).wake
    assert await push.rows_in("journal_entries") == 2
    assert values(await push.records()) == {"1": "new"}


async def test_an_old_version_neither_overwrites_nor_undoes_a_delete(push):
    await push.push(
        {"id": "consent", "v": False, "_version": "2026-05-01T10:00:00.5Z"},
        {"id": "gone", "v": 1, "_version": 7},
        {"id": "gone", "_deleted": True, "_version": 7},
        {"id": "mixed", "v": 1, "_version": 7},
        {"id": "mixed", "v": 2},
    )
    cursor = (await push.pages())[-1].cursor
    await push.prune_after(40 * DAY)
    await push.push(
        {"id": "consent", "v": True, "_version": "2026-05-01T12:00:00+02:00"},
        {"id": "gone", "v": 1, "_version": 7},
        {"id": "mixed", "v": 0, "_version": 6},
    )
    assert await push.records(cursor) == []
    assert values(await push.records()) == {"consent": False, "gone": "deleted", "mixed": 2}
    await push.push({"id": "gone", "v": 2, "_version": 7.5})
    assert [record.fields for record in await push.records(cursor)] == [{"id": "gone", "v": 2}]


async def test_a_reader_among_concurrent_senders_misses_no_batch(push):
    batches = [[{"id": f"{batch}-{n}"} for n in range(1 if batch % 2 else 200)] for batch in range(12)]
    senders = asyncio.gather(*(push.push(*batch) for batch in batches))
    seen, cursor, finished = [], None, False
    while not finished:
        finished = senders.done()
        pages = await push.pages(cursor)
        seen += [record.id for page in pages for record in page.records]
        cursor = pages[-1].cursor
    assert sorted(seen) == sorted(record["id"] for batch in batches for record in batch)


async def test_a_push_during_a_read_raises_no_alarm_and_is_read_next(push):
    await push.push(*({"id": n, "v": 0} for n in range(3)))
    reading = push.source().read(None, page_size=1)
    await anext(reading)
    await push.push({"id": 2, "v": 1})
    await push.source().fetch(["2"])
    last = [page async for page in reading][-1]
    assert last.evidence.read == last.evidence.expected == 2
    assert values(await push.records(last.cursor)) == {"2": 1}


async def test_each_rule_has_its_own_key_and_a_missing_one_is_reported(push):
    await push.push({"id": 1, "sku": "x", "v": 1}, {"id": 2, "sku": "x", "v": 2}, {"sku": "y", "v": 3})
    assert values(await push.records(key="sku")) == {"x": 2, "y": 3}
    *keyed, keyless = await push.records()
    assert values(keyed) == {"1": 1, "2": 2}
    assert "no usable `id`" in keyless.problem
    assert await push.source().fetch([keyless.id]) == [keyless]


async def test_expiry_takes_only_what_is_no_current_value(push):
    await push.push({"id": 1, "v": "old"}, {"v": "keyless"}, id="first")
    await push.records()
    await push.push({"id": 1, "v": "new"}, {"id": 2, "v": "never read"})
    await push.prune_after(29 * DAY)
    assert await push.rows_in("journal_entries") == 4
    await push.prune_after(2 * DAY)
    assert [await push.rows_in(table) for table in TABLES] == [2, 2, 1, 1, 0]
    assert values(await push.records()) == {"1": "new", "2": "never read"}


async def test_erasure_removes_a_person_and_brings_no_earlier_value_back(push):
    await push.records()
    await push.push(
        {"id": 1, "email": "earlier@example.com"},
        {"id": 1, "contact": {"to": ["Ada <Ada@Example.com>"]}},
        {"id": 2, "email": "nada@example.com", "v": "stays"},
    )
    assert await push.erase("ada@example.com") == 1
    assert values(await push.records()) == {"2": "stays"}
    assert await push.source().fetch(["1"]) == []


async def test_nothing_is_stored_in_the_clear_or_outlives_its_connection(push, rt):
    await push.push({"planted_key": "planted@example.com"}, id="planted-id")
    await push.records(key="planted_key")
    for table in TABLES:
        dump = await rt.db.pool.fetchval(f"SELECT string_agg(t::text, '') FROM {table} t")
        assert "planted" not in dump and b"planted".hex() not in dump
    async with stored(rt, CONNECTOR, signing_secret=signing.new_secret()) as other:
        assert await other.records(key="planted_key") == []
        assert await CONNECTOR.identify(other.link) != await CONNECTOR.identify(push.link)
    await rt.db.pool.execute("DELETE FROM connections")
    assert [await push.rows_in(table) for table in TABLES] == [0] * len(TABLES)


@pytest.mark.parametrize(
    ("record", "cause"),
    [
        ("7", "not an object"),
        (r'{"a": "x\u0000"}', "NUL"),
        (r'{"\ud800": 1}', "surrogate"),
        ('{"a": [9223372036854775808]}', "64 bits"),
        ('{"a": ' + "9" * 5000 + "}", "64 bits"),
        ('{"a": NaN}', "not finite"),
        ('{"a": 1e999}', "not finite"),
        ('{"a": ' + "[" * 8 + "]" * 8 + "}", "nested"),
        ('{"a": "' + "x" * 300_000 + '"}', "larger"),
        ('{"_deleted": "no"}', "_deleted"),
        ('{"_version": "2026-05-01T10:00:00"}', "time zone"),
        ('{"_version": true}', "_version"),
    ],
    ids=lambda text: text[:20],
)
def test_a_bad_record_is_named_by_its_position(record, cause):
    with pytest.raises(HookRefused, match=rf"records\[1\] .*{cause}") as refusal:
        list(parse(f'{{"records": [{{}}, {record}]}}'.encode()))
    assert refusal.value.status == 422


@pytest.mark.parametrize(
    "body",
    [b"", b"[]", b'{"records": {}}', b"\xff{", b"[" * 100_000, b'{"records": [' + b"{}," * 10_000 + b"{}]}"],
    ids=lambda body: repr(body[:16]),
)
def test_a_body_that_is_no_batch_is_refused(body):
    with pytest.raises(HookRefused, match="Nothing of this batch was stored"):
        list(parse(body))


async def test_reading_a_large_first_batch_takes_work_in_proportion_to_it(push, rt):
    await push.push(*({"id": n} for n in range(1000)))
    assert await push.source().total() == 1000
    view = await rt.db.pool.fetchrow("SELECT connection_id, id FROM journal_views")
    query = f"EXPLAIN ANALYZE SELECT count(*) FROM {journal._CURRENT} AND {journal._WINDOW}"
    plan = "\n".join(line for (line,) in await rt.db.pool.fetch(query, *view, 0, 1000, None))
    steps = re.findall(r"actual \S+ rows=([\d.]+) loops=(\d+)", plan)
    assert max(float(rows) * int(loops) for rows, loops in steps) == 1000, plan


async def test_an_id_that_comes_again_with_other_records_is_refused_and_stores_nothing(push):
    await push.push({"id": 1, "v": "a"}, id="same")
    await push.push(body=b'{ "records": [ {"v": "a", "id": 1} ] }', id="same")
    for other in ([{"id": 1, "v": "b"}], [{"id": 1, "v": "a", "_deleted": True}], []):
        with pytest.raises(HookRefused) as refusal:
            await push.push(*other, id="same")
        assert refusal.value.status == 409
    assert await push.rows_in("journal_entries") == 1


async def test_of_racing_batches_with_one_id_exactly_one_is_acknowledged(push):
    racing = [push.push({"id": 1, "v": v}, id="same") for v in "abcd"]
    answers = await asyncio.gather(*racing, return_exceptions=True)
    (winner,) = [v for v, answer in zip("abcd", answers, strict=True) if not isinstance(answer, HookRefused)]
    assert values(await push.records()) == {"1": winner}


async def test_a_receipt_from_before_contents_were_kept_still_drops_its_repeat(push):
    await push.push({"id": 1, "v": "old"}, id="released")
    await push.rt.db.pool.execute("UPDATE journal_receipts SET content_hash = NULL")
    await push.push({"id": 1, "v": "new"})
    await push.push({"id": 1, "v": "old"}, id="released")
    assert values(await push.records()) == {"1": "new"}


_TEXT = st.text(st.characters(codec="utf-8", exclude_characters="\x00"), max_size=4)
_VALUES = st.recursive(_TEXT | st.integers(-9, 9) | st.booleans() | st.none(), st.lists, max_leaves=4)


@given(
    st.lists(st.dictionaries(_TEXT, _VALUES, max_size=3), max_size=3),
    st.integers(4050, 4100),
    st.sampled_from([None, 1]),
    st.booleans(),
)
def test_a_batch_is_read_as_json_however_it_is_spelt_and_wherever_a_look_ends(records, pad, indent, ascii):
    records = [{"padding": "x" * pad} | record for record in records]
    body = json.dumps({"records": records}, indent=indent, ensure_ascii=ascii).encode()
    assert [entry.fields for entry in parse(body)] == records
    for broken in (
        body[:-1],
        body + b"x",
        body.replace(b"[", b"[,", 1),
        body[::-1].replace(b"]", b"],", 1)[::-1],
    ):
        with pytest.raises(HookRefused):
            list(parse(broken))
