"""A read that leaves out what checksums show to be the same."""

import random
from itertools import pairwise

import pytest

from app.kit.sql import spool, window
from tests.support.queries import ids


async def changes(reader, checksums=None, also=()):
    pages = [page async for page in reader.read_changes(checksums, also)]
    return [record for page in pages for record in page.records], pages[-1]


async def test_no_row_leaves_the_database_unless_it_changed_or_is_asked_for(db, source):
    await db.execute("CREATE TABLE t AS SELECT id, 0 AS n, 0 AS unused FROM generate_series(1, 500) id")
    reader = source(used=frozenset({"n"}))
    records, last = await changes(reader)
    assert (len(records), last.unchanged) == (500, 0)
    await db.execute("UPDATE t SET unused = 1")
    records, last = await changes(reader, last.checksums)
    assert (records, last.unchanged) == ([], 500)
    assert ids((await changes(reader, last.checksums, ["7", "gone"]))[0]) == ["7"]
    await db.execute("UPDATE t SET n = 1 WHERE id = 9")
    records, last = await changes(reader, last.checksums)
    assert "9" in ids(records) and len(records) < 30 and len(records) + last.unchanged == 500


@pytest.mark.parametrize(
    ("type", "values"),
    [
        ("bigint", ["NULL", "0", "1", "4294967296", "-1", "-4294967296"]),
        ("text", ["NULL", "''", "'a'", "'A'", "'a '"]),
        ("numeric", ["1.0", "1.00", "NULL", "0"]),
        ("float8", ["'0'", "'-0'"]),
        ("boolean", ["NULL", "false", "true"]),
        ("interval", ["'1 day'", "'24 hours'"]),
        ("timestamptz", ["NULL", "'2000-01-01Z'", "'2000-01-01 00:00:00.000001Z'"]),
        ("jsonb", ["NULL", "'null'", "'1.0'", "'1.00'"]),
        ("int[]", ["NULL", "'{}'", "'{NULL}'", "'{0}'"]),
    ],
)
@pytest.mark.parametrize("more", [0, 120], ids=["narrow", "wide"])
async def test_values_that_compare_as_equal_or_hash_alike_are_still_a_change(db, source, type, values, more):
    await db.execute(f"CREATE TABLE t AS SELECT 1 AS id, {values[0]}::{type} AS a, {values[-1]}::{type} AS b")
    reader = source(f"SELECT *{''.join(f', {n} AS c{n}' for n in range(more))} FROM t")
    _, last = await changes(reader)
    for change in ["a = b, b = a", *(f"b = {value}" for _, value in pairwise(values))]:
        await db.execute(f"UPDATE t SET {change}")
        records, last = await changes(reader, last.checksums)
        assert ids(records) == ["1"], change


async def test_what_is_left_out_is_always_as_it_was_last_read(db, source):
    await db.execute("CREATE TABLE t AS SELECT id, 0 AS n FROM generate_series(1, 60) id")
    reader, known, checksums = source(), {}, None
    for _ in range(25):
        a, b = random.sample(range(1, 70), 2)
        edits = [
            f"UPDATE t SET n = {random.randrange(3)} WHERE id = {a}",
            f"UPDATE t SET id = {a + b} - id WHERE id IN ({a}, {b})",
            f"INSERT INTO t VALUES ({a}, 0)",
            f"DELETE FROM t WHERE id = {a}",
        ]
        await db.execute(random.choice(edits))
        records, last = await changes(reader, checksums)
        known, checksums = known | {record.id: record for record in records}, last.checksums
        for record in (await changes(reader))[0]:
            assert (record.problem and known[record.id].problem) or known[record.id] == record


async def test_checksums_hold_only_for_their_query_and_snapshot(db, source, monkeypatch):
    await db.execute("CREATE TABLE t AS SELECT id, 0 AS n FROM generate_series(1, 20) id")
    _, last = await changes(source())
    assert len((await changes(source("SELECT id, n AS renamed FROM t"), last.checksums))[0]) == 20

    monkeypatch.setattr(window, "PAGE_ROWS", 2)
    monkeypatch.setattr(spool, "PATIENCE_SECONDS", 60)
    async for page in source().read_changes(None, ()):
        await db.execute("UPDATE t SET n = 1")
        last = page
    assert len((await changes(source(), last.checksums))[0]) == 20
