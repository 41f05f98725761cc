import asyncio
import random
from contextlib import aclosing
from datetime import UTC, date, datetime, time
from decimal import Decimal
from functools import partial
from types import SimpleNamespace

import asyncmy
import pytest

from app.connectors.mysql import CONNECTOR
from app.contract import Invalid, Retry, Witness
from app.kit.sql import spool
from tests.support.mariadb import PASSWORD, USER, mariadb  # noqa: F401
from tests.support.queries import ids, query_sources, read_all
from tests.support.shops import until


@pytest.fixture
def tenant(mariadb):  # noqa: F811
    name = mariadb.create_database()
    return SimpleNamespace(config=mariadb.config(name), secret={"password": PASSWORD}, name=name)


@pytest.fixture
def run(mariadb, tenant):  # noqa: F811
    return partial(mariadb.run, database=tenant.name)


@pytest.fixture
async def source(tenant, settings, clock):
    async with query_sources(tenant, settings, clock, CONNECTOR) as make:
        yield make


@pytest.fixture
async def other(tenant):
    """The tenant's own session."""
    connection = await asyncmy.connect(password=PASSWORD, **tenant.config)
    yield connection
    connection.close()


def sessions(run, condition):
    return int(
        run(f"SELECT count(*) FROM information_schema.processlist WHERE db = database() AND {condition}")
    )


VALUES = [
    ("bigint unsigned", "18446744073709551615", 2**64 - 1),
    ("bigint", "-9223372036854775808", -(2**63)),
    ("int(5) zerofill", "42", 42),
    ("decimal(65, 30)", f"{'9' * 35}.{'1' * 29}0", Decimal(f"{'9' * 35}.{'1' * 29}0")),
    ("float", "0.1", 0.1),
    ("float", "16777216", 16777216.0),
    ("double", "0.1234567890123456e-200", 0.1234567890123456e-200),
    ("boolean", "true", True),
    ("boolean", "2", 2),
    ("bit(1)", "0", False),
    ("bit(64)", "18446744073709551615", 2**64 - 1),
    ("year", "2026", 2026),
    ("date", "'2026-03-01'", date(2026, 3, 1)),
    ("date not null", "'0000-00-00'", "0000-00-00"),
    ("date", "'2026-00-00'", "2026-00-00"),
    ("datetime", "'0000-00-00'", "0000-00-00 00:00:00"),
    ("datetime(6)", "'2026-03-01 12:00:00.000001'", datetime.fromisoformat("2026-03-01 12:00:00.000001")),
    ("timestamp(3) null", "'2026-03-01 12:00:00.5'", datetime(2026, 3, 1, 10, 0, 0, 500000, UTC)),
    ("time", "'09:30'", time(9, 30)),
    ("time", "'-838:00:00'", "-838:00:00"),
    ("time", "'100:00:00'", "100:00:00"),
    ("varchar(9) collate utf8mb4_unicode_ci", "'😀 Zoë 한'", "😀 Zoë 한"),
    ("text charset latin1", "'í €'", "í €"),
    ("char(5)", "'007'", "007"),
    ("longtext collate utf8mb4_bin", """'{"a": 1}'""", '{"a": 1}'),
    ("json", """'{"a": [0.5, 123456789012345678901]}'""", {"a": [0.5, Decimal("123456789012345678901")]}),
    ("json", "NULL", None),
    ("enum('b', 'a')", "'a'", "a"),
    ("set('b', 'a')", "'a,b'", "b,a"),
    ("varbinary(4)", "X'00ff'", "\\x00ff"),
    ("blob", "X'ed'", "\\xed"),
    ("uuid", "'123e4567-e89b-12d3-a456-426614174000'", "123e4567-e89b-12d3-a456-426614174000"),
    ("point", "NULL", None),
]


@pytest.mark.parametrize("twin", [False, True], ids=["plain", "careful"])
async def test_values_arrive_exactly_whatever_the_servers_settings(run, source, twin):
    columns = ", ".join(f"`v {n}` {type}" for n, (type, _, _) in enumerate(VALUES))
    run(f"""
        SET time_zone = '+02:00', sql_mode = ''; CREATE TABLE t (id int, {columns});
        INSERT INTO t VALUES (1, {", ".join(sql for _, sql, _ in VALUES)});
        {"INSERT INTO t SELECT * FROM t;" * twin}
        SET GLOBAL time_zone = '-05:00', GLOBAL sql_mode = 'TRADITIONAL,PAD_CHAR_TO_FULL_LENGTH'""")
    try:
        (record,), _ = await read_all(source("SELECT * FROM t; # the end"))
    finally:
        run("SET GLOBAL time_zone = DEFAULT, GLOBAL sql_mode = DEFAULT")
    assert list(map(repr, record.fields.values())) == [repr(v) for v in (1, *(v for _, _, v in VALUES))]
    assert bool(record.problem) == twin


KEYS = {
    "varchar(9) collate utf8mb4_general_ci": ["a", "A", "á", "a ", " ", "B", "😀", "😁", "a'\\\"", "%s?"],
    "varchar(9) charset latin1": ["e", "é", "E"],
    "text": ["x" * 3000 + end for end in "bac"],
    "bigint unsigned": [2**64 - 1, 2**64 - 2, 2**53 + 1, 2**53, 0],
    "decimal(40, 20)": ["1.00000000000000000001", "1.00000000000000000002", -1],
    "float": [0.1, 0.2, 1e30],
    "enum('z', 'a', 'm')": ["z", "a", "m"],
    "binary(2)": [b"\0\0", b"\0\xff", b"\xff\0"],
    "bit(8)": [1, 255, 48],
    "date not null": ["0000-00-00", "2026-00-00", "2026-01-01"],
    "timestamp(6) null": ["2026-01-01 00:00:00.000001", "2026-01-01 00:00:00.000002"],
    "uuid": ["00000001-0000-1000-8000-00000000000f", "f0000000-0000-1000-8000-000000000001"],
}


@pytest.mark.parametrize("type", KEYS)
async def test_keys_are_told_apart_resumed_after_and_fetched(run, source, other, type):
    rows = ", ".join(f"({other.escape(key)}, 1)" for key in KEYS[type])
    run(f"CREATE TABLE t (id {type}, n int, KEY (n))")
    await other.query(f"INSERT INTO t VALUES {rows}")
    await other.commit()
    for key in ("id", ["n", "id"]):
        reader = source(key=key)
        pages = [page async for page in reader.read(None, page_size=1)]
        whole = [record for page in pages for record in page.records]
        assert len(set(ids(whole))) == await reader.total() > 1
        assert not any(record.problem for record in whole)
        for done, page in enumerate(pages[:-1], 1):
            assert (await read_all(reader, page.cursor))[0] == whole[done:]
        assert await reader.fetch(ids(whole)) == whole
        assert await reader.fetch([whole[0].id, "'", "[1]", "🙂", "1 OR 1"]) == whole[:1]


@pytest.mark.parametrize("options", [{}, {"cursor_column": "n"}, {"key": ["n", "id"]}])
async def test_a_messy_table_reads_the_same_from_any_page(run, source, options):
    keys, numbers = ["'a'", "'A'", "'b'", "'c'", "'d'", "'e'", "''", "NULL"], ["1", "2", "3", "NULL"]
    rows = ", ".join(f"({random.choice(keys)}, {random.choice(numbers)}, {n})" for n in range(14))
    run(f"CREATE TABLE t (id varchar(9), n int, serial int); INSERT INTO t VALUES {rows}")
    reader = source(**options)
    pages = [page async for page in reader.read(None, page_size=3)]
    whole = [record for page in pages for record in page.records]
    assert sorted(row["serial"] for each in whole for row in (each.fields, *each.rivals)) == list(range(14))
    assert len(set(ids(whole))) == len(whole) == pages[-1].evidence.expected
    for done, page in enumerate(pages[:-1], 1):
        rest, last = await read_all(reader, page.cursor)
        seen = [id for page in pages[:done] for id in ids(page.records)]
        assert list(dict.fromkeys(seen + ids(rest))) == ids(whole)
        assert last.evidence.read == last.evidence.expected == len(whole)
    assert sorted(ids(await reader.fetch(ids(whole)))) == sorted(ids(whole))


async def test_one_bad_row_is_rejected_alone_and_keeps_its_other_fields(run, source):
    run("""
        CREATE TABLE t (id int, name longtext, ok boolean);
        INSERT INTO t VALUES (1, 'a', 1), (2, _utf8mb4 X'eda0bdedb880', 0), (3, repeat('x', 17000000), 0)""")
    (fine, half, large), _ = await read_all(source())
    assert fine.problem is None and "not text" in half.problem and "16 MB" in large.problem
    assert half.fields["ok"] is large.fields["ok"] is False


@pytest.mark.parametrize("column", ["id", "at", "local"])
async def test_a_row_that_commits_late_is_not_lost(run, source, other, column):
    run("""
        CREATE TABLE t (id serial, at timestamp(6) DEFAULT now(6),
                        local datetime(6) DEFAULT utc_timestamp(6));
        INSERT INTO t () VALUES ()""")
    reader = source(cursor_column=column, overlap_seconds=0)
    assert await reader.check() == []
    await other.query("INSERT INTO t () VALUES ()")
    last = SimpleNamespace(cursor=None)
    for _ in range(2):
        run("INSERT INTO t () VALUES ()")
        records, last = await read_all(reader, last.cursor)
    assert "2" not in ids(records)
    await other.commit()
    records, last = await read_all(reader, last.cursor)
    assert "2" in ids(records)
    records, last = await read_all(reader, last.cursor)
    assert (records, last.evidence.witness) == ([], Witness.OLDER)


async def test_a_user_who_sees_no_transactions_is_warned_and_waits_a_run(run, tenant, other, settings, clock):
    run(f"""
        CREATE TABLE t (id serial); INSERT INTO t () VALUES ();
        CREATE USER {tenant.name} IDENTIFIED BY '{PASSWORD}'; GRANT SELECT ON t TO {tenant.name}""")
    async with query_sources(tenant, settings, clock, CONNECTOR, user=tenant.name) as source:
        reader = source(cursor_column="id")
        assert ["PROCESS" in finding.message for finding in await reader.check()] == [True]
        await other.query("INSERT INTO t () VALUES ()")
        run("INSERT INTO t () VALUES ()")
        _, last = await read_all(reader)
        await other.commit()
        assert "2" in ids((await read_all(reader, last.cursor))[0])


@pytest.mark.parametrize(
    "sign", ["SET GLOBAL read_only = 1", "CHANGE MASTER TO master_host = '127.0.0.1'; START SLAVE SQL_THREAD"]
)
async def test_a_replica_is_pointed_out_and_a_text_cursor_is_refused(run, source, sign):
    run(f"CREATE TABLE t (id int, name text); {sign}")
    try:
        assert [finding.code for finding in await source(cursor_column="id").check()] == ["replica"]
    finally:
        run("SET GLOBAL read_only = 0; STOP SLAVE; RESET SLAVE ALL")
    assert [finding.blocking for finding in await source(cursor_column="name").check()] == [True]


@pytest.mark.parametrize("type", ["timestamp null", "datetime", "date"])
async def test_neither_a_future_time_nor_a_zero_date_hides_a_change(run, source, type):
    run(f"CREATE TABLE t (id int, at {type}); INSERT INTO t VALUES (1, '2037-01-01'), (4, '0000-00-00')")
    reader = source(cursor_column="at")
    records, last = await read_all(reader)
    assert [(record.id, record.problem) for record in records] == [("4", None), ("1", None)]
    run("INSERT INTO t VALUES (2, now() - INTERVAL 30 SECOND), (3, '2001-01-01')")
    assert ids((await read_all(reader, last.cursor))[0]) == ["2", "1"]


@pytest.mark.parametrize("rows", [2, 9])
async def test_a_counter_that_starts_again_is_read_afresh(run, source, rows):
    fill = "INSERT INTO t (email) SELECT concat('{}', seq) FROM seq_1_to_{}"
    run(f"CREATE TABLE t (id serial, email text); {fill.format('old', 5)}")
    reader = source(cursor_column="id")
    _, last = await read_all(reader)
    run(f"TRUNCATE t; {fill.format('new', rows)}")
    assert len((await read_all(reader, last.cursor))[0]) == rows


async def test_a_read_that_begins_during_a_rebuild_sees_the_committed_rows(run, source, other):
    run("CREATE TABLE t (id int); INSERT INTO t VALUES (1)")
    await other.query("LOCK TABLES t WRITE")
    await other.query("TRUNCATE t")
    reading = asyncio.create_task(read_all(source()))
    await until(lambda: sessions(run, "state LIKE 'Waiting for table%'"))
    await other.query("INSERT INTO t VALUES (2), (3)")
    await other.commit()
    await other.query("UNLOCK TABLES")
    assert ids((await reading)[0]) == ["2", "3"]


async def test_a_query_that_writes_or_is_broken_is_refused_and_changes_nothing(run, source, tmp_path):
    run("""
        CREATE TABLE t ENGINE = MyISAM AS SELECT 1 AS id, 'Private Person' AS name;
        DELIMITER //
        CREATE FUNCTION wipe() RETURNS int BEGIN DELETE FROM t; RETURN 1; END //
        CREATE FUNCTION shout(words text) RETURNS int
        BEGIN SIGNAL SQLSTATE '42000' SET MESSAGE_TEXT = words, MYSQL_ERRNO = 1064; RETURN 1; END //""")
    for query, cause in {
        "DELETE FROM t RETURNING id": "never writes",
        "DROP TABLE t": "never writes",
        "SELECT wipe() AS id": "never writes|read only",
        "SELECT 1 AS id; DELETE FROM t": "syntax",
        "SELECT 1 AS id) a, (SELECT 1": "syntax",
        f"SELECT id FROM t INTO OUTFILE '{tmp_path}/out'": "never writes",
        f"LOAD DATA LOCAL INFILE '{tmp_path}/in' INTO TABLE t": "never writes|error 4166",
        "SELECT ? AS id": "parameters",
        "SELECT * FROM nowhere": "nowhere' doesn't exist",
        "SELECT id, id FROM t": "two columns",
        "SELECT name FROM t": "no column `id`",
        "SELECT shout(name) AS id FROM t": "error 1064",
    }.items():
        with pytest.raises(Invalid, match=cause) as caught:
            await read_all(source(query))
        assert "Private" not in caught.value.message
    assert await source().total() == 1 and not list(tmp_path.glob("out"))


SLOW = "SELECT id FROM (SELECT sum(a.seq ^ b.seq) AS id FROM seq_1_to_99999 a, seq_1_to_99999 b) slow"


async def test_a_slow_query_meets_its_time_limit(source):
    with pytest.raises(Retry, match="timeout_seconds"):
        await read_all(source(SLOW, timeout_seconds=1))


async def test_a_cancel_ends_the_query_at_the_server(run, source):
    reading = asyncio.create_task(read_all(source(SLOW)))
    await until(lambda: sessions(run, f"user = '{USER}' AND info LIKE '%COUNT(DISTINCT%'"))
    reading.cancel()
    await asyncio.wait([reading])
    await until(lambda: not sessions(run, f"user = '{USER}'"), seconds=30)


async def test_the_table_can_be_altered_while_delivery_stalls(run, source, other, monkeypatch):
    monkeypatch.setattr(spool, "PATIENCE_SECONDS", 0.01)
    run("CREATE TABLE t AS SELECT seq AS id, 'x' AS name FROM seq_1_to_40")
    async with aclosing(source().read(None, page_size=5)) as pages:
        await anext(pages)
        await other.query("ALTER TABLE t WAIT 20 DROP name")
        assert [record.fields["name"] async for page in pages for record in page.records] == ["x"] * 35


async def test_rows_that_were_not_asked_for_stay_at_the_server(run, source, monkeypatch):
    monkeypatch.setattr(spool, "PATIENCE_SECONDS", 60)
    run("CREATE TABLE t (id int PRIMARY KEY) SELECT seq AS id FROM seq_1_to_60")
    async with aclosing(source("SELECT id, repeat('x', 1000000) FROM t").read(None, page_size=1)) as pages:
        await anext(pages)
        for _ in range(5):
            await asyncio.sleep(0.05)
            assert sessions(run, f"user = '{USER}' AND command = 'Query'")
