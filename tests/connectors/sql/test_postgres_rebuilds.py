"""The ways that people rebuild, key and guard their tables, and what a read must make of each."""

import asyncio

import asyncpg
import pytest

from app.contract import Invalid, Retry, Witness
from tests.support.databases import WAITING_FOR_A_LOCK, create_database, drop_database, execute, name_of
from tests.support.queries import ids, query_sources, read_all
from tests.support.shops import until
from tests.support.warehouse import TRUSTED

TABLES = """
CREATE TABLE users AS SELECT generate_series(1, 3) AS id;
CREATE TABLE consents (id int, ok bool);
CREATE TABLE staging (LIKE consents);
CREATE TABLE parted (LIKE consents) PARTITION BY RANGE (id);
CREATE TABLE part PARTITION OF parted DEFAULT;
INSERT INTO consents SELECT id, false FROM users;
INSERT INTO parted TABLE consents;
CREATE VIEW viewed AS TABLE consents;
CREATE MATERIALIZED VIEW frozen AS TABLE consents;
CREATE FUNCTION consented(int) RETURNS bool STABLE LANGUAGE plpgsql
AS 'BEGIN RETURN (SELECT ok FROM consents WHERE id = $1); END'
"""
FILL = "INSERT INTO {} SELECT id, true FROM users"
REFILL = f"TRUNCATE consents; {FILL.format('consents')}"
JOIN = "SELECT id, ok FROM users LEFT JOIN {} USING (id)"
REBUILDS = {
    "truncate": (JOIN.format("consents"), REFILL),
    "behind a view": (JOIN.format("viewed"), REFILL),
    "behind a function": ("SELECT id, consented(id) AS ok FROM users", REFILL),
    "a partition": (JOIN.format("parted"), f"TRUNCATE part; {FILL.format('part')}"),
    "a partition swapped": (
        JOIN.format("parted"),
        f"{FILL.format('staging')}; ALTER TABLE parted DETACH PARTITION part;"
        "ALTER TABLE parted ATTACH PARTITION staging DEFAULT",
    ),
    "drop and create": (
        JOIN.format("consents"),
        "DROP TABLE consents CASCADE; CREATE TABLE consents AS SELECT id, true AS ok FROM users",
    ),
    "rename": (
        JOIN.format("consents"),
        f"{FILL.format('staging')}; ALTER TABLE consents RENAME TO old;"
        "ALTER TABLE staging RENAME TO consents",
    ),
    "rewrite": (
        JOIN.format("staging"),
        f"{FILL.format('staging')}; ALTER TABLE staging ALTER id TYPE bigint",
    ),
    "refresh": (JOIN.format("frozen"), "UPDATE consents SET ok = true; REFRESH MATERIALIZED VIEW frozen"),
}


async def during(warehouse, change, reading):
    """What `reading` gives if it begins while `change` is under way."""
    other = await asyncpg.connect(warehouse.dsn)
    await other.execute(f"BEGIN; {change}")
    task = asyncio.ensure_future(reading)
    await until(lambda: warehouse.db.fetchval(WAITING_FOR_A_LOCK))
    await other.execute("COMMIT")
    await other.close()
    return await task


@pytest.mark.parametrize("way", REBUILDS)
async def test_a_read_that_begins_during_a_rebuild_sees_the_committed_rows(warehouse, db, source, way):
    query, rebuild = REBUILDS[way]
    await db.execute(TABLES)
    records, last = await during(warehouse, rebuild, read_all(source(query)))
    assert [record.fields["ok"] for record in records] == [True] * 3
    assert last.evidence.read == last.evidence.expected == 3


async def test_a_fetch_a_count_and_a_cursor_are_not_fooled_by_a_rebuild_either(warehouse, db, source):
    await db.execute(TABLES)
    reader = source("TABLE consents", cursor_column="id")
    assert ids(await during(warehouse, REFILL, reader.fetch(["2"]))) == ["2"]
    assert await during(warehouse, REFILL, reader.total()) == 3
    assert ids((await during(warehouse, REFILL, read_all(reader)))[0]) == ["1", "2", "3"]


async def test_a_rebuild_that_was_rolled_back_stops_nothing(db, source):
    await db.execute(TABLES)
    await db.execute("BEGIN; TRUNCATE consents; ROLLBACK")
    assert len((await read_all(source(REBUILDS["behind a function"][0])))[0]) == 3


@pytest.mark.parametrize("rows", [2, 5, 9])
@pytest.mark.parametrize(
    "empty", ["TRUNCATE t RESTART IDENTITY", "DELETE FROM t; ALTER SEQUENCE t_n_seq RESTART"]
)
async def test_a_sequence_that_starts_again_is_read_afresh(db, source, empty, rows):
    fill = "INSERT INTO t (id) SELECT '{}' || generate_series(1, {})"
    await db.execute(f"CREATE TABLE t (id text, n serial); {fill.format('old', 5)}")
    reader = source(cursor_column="n")
    _, last = await read_all(reader)
    await db.execute(empty)
    _, last = await read_all(reader, last.cursor)
    await db.execute(fill.format("new", rows))
    records, last = await read_all(reader, last.cursor)
    assert len(records) == rows
    assert (await read_all(reader, last.cursor))[0] == []


async def test_a_rebuilt_table_is_read_afresh_although_its_times_are_old(db, source):
    await db.execute("CREATE TABLE t AS SELECT 1 AS id, date '2020-01-02' AS day")
    reader = source(cursor_column="day")
    _, last = await read_all(reader)
    await db.execute("TRUNCATE t; INSERT INTO t VALUES (1, '2020-01-02'), (2, '2020-01-01')")
    assert ids((await read_all(reader, last.cursor))[0]) == ["2", "1"]


async def test_a_text_cursor_is_refused_at_preview_and_a_stored_one_misses_nothing(db, source):
    await db.execute("CREATE TABLE t AS SELECT 1 AS id, '9' AS n")
    reader = source(cursor_column="n")
    assert [(each.code, each.blocking) for each in await reader.check()] == [("cursor_unordered", True)]
    _, last = await read_all(reader)
    await db.execute("INSERT INTO t VALUES (2, '10')")
    for cursor in (last.cursor, last.cursor | {"start": {"floor": "9", "ties": 1, "waiting": None}}):
        assert "2" in ids((await read_all(reader, cursor))[0])


async def test_row_level_security_is_pointed_out_at_preview_and_on_the_run(warehouse, db, settings, clock):
    await db.execute(f"""
        CREATE TABLE t AS SELECT generate_series(1, 9) AS id; GRANT SELECT (id) ON t TO {TRUSTED};
        ALTER TABLE t ENABLE ROW LEVEL SECURITY; CREATE POLICY few ON t USING (id = 1)""")
    async with query_sources(warehouse, settings, clock, user=TRUSTED) as source:
        (finding,) = await source().check()
        records, last = await read_all(source())
        assert (finding.code, ids(records), last.warnings) == ("row_security", ["1"], (finding,))
    async with query_sources(warehouse, settings, clock) as source:
        assert await source().check() == []


@pytest.mark.parametrize(("encoding", "byte", "fine"), [("SQL_ASCII", "eb", "c3ab"), ("WIN1252", "81", "eb")])
async def test_a_byte_that_is_not_text_rejects_only_its_row(warehouse, settings, clock, encoding, byte, fine):
    dsn = await create_database(warehouse.dsn, f"template0 ENCODING {encoding}")
    bad, good = (f"convert_from('\\x{each}', 'SQL_ASCII')" for each in (byte, fine))
    rows = f"('a', {good}, true), ('b', {bad}, false), ({bad}, 'x', false)"
    await execute(
        dsn, f"CREATE TABLE t AS SELECT *, ARRAY[name] AS names FROM (VALUES {rows}) v(id, name, ok)"
    )
    async with query_sources(warehouse, settings, clock, database=name_of(dsn)) as source:
        (a, b, keyless), _ = await read_all(source())
        assert await source().fetch(ids([a, b, keyless])) == [a, b, keyless]
    await drop_database(warehouse.dsn, dsn)
    assert (a.problem, a.fields["name"], a.fields["names"]) == (None, "ë", ["ë"])
    assert "not text" in b.problem and "not text" in keyless.problem
    assert (b.fields["ok"], tuple(b.fields.unreadable)) == (False, ("name", "names"))


@pytest.mark.parametrize(
    "keys",
    [
        "1.0, 1.00, 1.000, 2",
        "interval '1 day', '24 hours', '1 hour'",
        "timestamptz '-infinity', '0044-03-15 BC', 'now', 'infinity'",
        r"""'a''b', 'a\', '"', '$1', '%s', ' ', '😀'""",
        "gen_random_uuid(), gen_random_uuid()",
        r"bytea '\x00', '\x0000', '\xff'",
        "true, false",
    ],
)
@pytest.mark.parametrize("key", ["id", ["id", "n"]])
async def test_keys_of_any_type_are_resumed_after_and_fetched(db, source, keys, key):
    await db.execute(f"CREATE TABLE t AS SELECT unnest(ARRAY[{keys}]) AS id, 1 AS n")
    reader = source(key=key)
    pages = [page async for page in reader.read(None, page_size=1)]
    whole = [record for page in pages for record in page.records]
    assert len(set(ids(whole))) == await reader.total() and not any(record.problem for record in whole)
    for done, page in enumerate(pages[:-1], 1):
        assert (await read_all(reader, page.cursor))[0] == whole[done:]
    assert await reader.fetch([*ids(whole), "[1]", "'"]) == whole


async def test_no_error_of_the_database_carries_a_value(db, source):
    await db.execute("""
        CREATE TABLE t AS SELECT 1 AS id, 'MARKR' AS name;
        CREATE FUNCTION shout(text, text) RETURNS int LANGUAGE plpgsql
        AS 'BEGIN RAISE USING MESSAGE = $1, DETAIL = $1, HINT = $1, ERRCODE = $2; END'""")
    for failing in ("name::uuid", "name::regclass", "shout(name, '42601')", "shout(name, name)"):
        with pytest.raises((Invalid, Retry)) as caught:
            await read_all(source(f"SELECT id, {failing} AS x FROM t"))
        assert "MARKR" not in caught.value.message.upper() and caught.value.__cause__ is None


async def test_describing_and_reading_share_a_connection_and_agree_on_types(warehouse, db, source):
    await db.execute("CREATE TABLE t AS SELECT 1 AS id, true AS active, 1 AS other")
    reader = source(used=frozenset({"active"}))
    calls = reader._link.pace.calls
    await reader.describe()
    await db.execute("ALTER TABLE t DROP other")
    _, last = await read_all(reader)
    assert (reader._link.pace.calls - calls, last.evidence.witness) == (1, Witness.INSIDE)
    await reader.describe()
    await db.execute("ALTER TABLE t ALTER active TYPE text")
    with pytest.raises(Retry, match="columns changed"):
        await read_all(reader)
