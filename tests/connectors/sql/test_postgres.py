from contextlib import aclosing
from datetime import UTC, date, datetime, time
from decimal import Decimal

import asyncpg
import orjson
import pytest

from app.contract import Invalid, Retry, Witness, to_json
from app.kit.sql.options import QueryOptions
from tests.support.queries import ids, query_sources, read_all
from tests.support.shops import until
from tests.support.warehouse import TRUSTED

VALUES = {
    "12345678901234567890.1230::numeric": Decimal("12345678901234567890.1230"),
    "'NaN'::numeric": "NaN",
    "'-Infinity'::numeric": "-Infinity",
    "'Infinity'::float8": "Infinity",
    "0.1::float4": 0.1,
    "null::float8": None,
    "'12.30'::money": Decimal("12.30"),
    "9223372036854775807": 2**63 - 1,
    "'2026-03-01 12:00:00.000001+02'::timestamptz": datetime(2026, 3, 1, 10, 0, 0, 1, UTC),
    "'2026-03-01 12:00'::timestamp": datetime.fromisoformat("2026-03-01 12:00"),
    "'infinity'::timestamptz": "infinity",
    "'9999-12-31'::date": date(9999, 12, 31),
    "'0044-03-15 BC'::date": "0044-03-15 BC",
    "'09:30'::time": time(9, 30),
    "'24:00'::time": "24:00:00",
    "'1 month 2 hours'::interval": "P1MT2H",
    "'\\x00ff'::bytea": "\\x00ff",
    "int4range(1, 5)": "[1,5)",
    "'calm'::mood": "calm",
    "'00000000-0000-0000-0000-00000000000A'::uuid": "00000000-0000-0000-0000-00000000000a",
    """'{"a": 0.5, "b": 123456789012345678901234, "c": [0.12345678901234567890]}'::jsonb""": {
        "a": 0.5,
        "b": Decimal("123456789012345678901234"),
        "c": [Decimal("0.12345678901234567890")],
    },
    "'[1e999999999]'::json": ["1e999999999"],
    "ARRAY[[1.10, NULL], [2, 3]]": [[Decimal("1.10"), None], [Decimal(2), Decimal(3)]],
    "ARRAY['calm']::mood[]": ["calm"],
    "ROW(1, 'a')": {"f1": 1, "f2": "a"},
    "ROW(1, 'a')::note": {"id": 1, "words": "'a'"},
    "ARRAY[ROW(1, 'a')::note]": [{"id": 1, "words": "'a'"}],
    "ARRAY[12.30::money]": [Decimal("12.30")],
    "'a'::char(3)": "a",
    "ARRAY['a'::char(3)]": ["a"],
    "B'0101'": "0101",
    "'10.0.0.1'::inet": "10.0.0.1",
    "'10.0.0.0/8'::inet": "10.0.0.0/8",
    "'007'": "007",
}


async def test_values_arrive_exactly(db, source):
    await db.execute("CREATE TYPE mood AS ENUM ('calm'); CREATE TYPE note AS (id int, words tsvector)")
    columns = ", ".join(f'{sql} AS "v {n}"' for n, sql in enumerate(VALUES))
    (record,), _ = await read_all(source(f"SELECT 1 AS id, {columns}; -- the end"))
    assert [repr(value) for value in record.fields.values()] == [repr(v) for v in (1, *VALUES.values())]
    assert orjson.loads(to_json(record.fields))["v 0"] == "12345678901234567890.1230"


async def test_a_query_may_end_in_semicolons_and_comments(source):
    for ending in ("", ";;", "; -- it's done; really", ";\r\n/* a;\nb */\n", " -- a;\n;"):
        (record,), _ = await read_all(source(f"SELECT 'a; -- b' AS id{ending}"))
        assert record.id == "a; -- b"


@pytest.mark.parametrize("zone", ["Europe/Berlin", "America/New_York"])
async def test_an_instant_is_the_same_in_every_zone_of_the_server(db, source, zone):
    name = await db.fetchval("SELECT current_database()")
    await db.execute(f"ALTER DATABASE {name} SET timezone = '{zone}'")
    wanted = [datetime(*each, tzinfo=UTC) for each in [(1, 1, 1), (9999, 12, 31, 23, 59, 59), (1880, 1, 1)]]
    columns = ", ".join(f"'{each}'::timestamptz AS v{n}" for n, each in enumerate(wanted))
    (record,), _ = await read_all(source(f"SELECT 1 AS id, {columns}"))
    assert list(record.fields.values())[1:] == wanted


async def test_only_used_fields_are_read_and_a_lost_one_fails(source):
    query = "SELECT 1 AS id, 'a' AS name, 'e' AS email, now() AS at"
    (record,), _ = await read_all(source(query, frozenset({"name"})))
    assert record.fields == {"name": "a", "email": "e"}
    assert [field.type for field in await source(query).describe()] == ["integer", "text", "text", "datetime"]
    with pytest.raises(Invalid, match="uses `gone`"):
        await read_all(source(query, frozenset({"gone"})))


@pytest.mark.parametrize("options", [{}, {"cursor_column": "n"}, {"key": ["n", "id"]}])
@pytest.mark.parametrize(
    "extra", ["", "UNION ALL VALUES ('k3', 0), (NULL, 1), (NULL, 2), ('', 2), ('x', NULL)"]
)
async def test_read_resumes_after_every_page_with_the_same_result(db, source, options, extra):
    await db.execute(
        f"CREATE TABLE t AS SELECT 'k' || i AS id, i % 3 AS n FROM generate_series(1, 7) i {extra}"
    )
    reader = source(**options)
    pages = [page async for page in reader.read(None, page_size=3)]
    whole = [id for page in pages for id in ids(page.records)]
    assert len(set(whole)) == len(whole) == pages[-1].evidence.read == pages[-1].evidence.expected
    seen = []
    for page in pages[:-1]:
        seen += ids(page.records)
        rest, last = await read_all(reader, orjson.loads(orjson.dumps(page.cursor)), page_size=3)
        assert list(dict.fromkeys(seen + ids(rest))) == whole
        assert last.evidence.read == last.evidence.expected == len(whole)
    assert sorted(ids(await reader.fetch([*whole, "absent"]))) == sorted(whole)


async def test_rows_with_a_problem_are_reported_and_never_dropped(db, source):
    await db.execute("""
        CREATE TABLE t AS SELECT id, n, j::json FROM (VALUES
            (1, 1, '1'), (2, 2, '1'), (3, 3, '1'), (2, 4, '1'),
            (NULL, 5, '1'), (6, NULL, '1'), (7, 7, '"\\ud800"'), (8, 8, '"' || repeat('x', 17000000) || '"')
        ) v(id, n, j)""")
    reader = source(cursor_column="n")
    records, _ = await read_all(reader)
    problems = {record.id: record.problem for record in records if record.problem}
    keyless = next(id for id in problems if id.startswith("no-key:"))
    causes = {"2": "Several rows", keyless: "key is null", "6": "cursor column", "7": "JSON", "8": "16 MB"}
    assert problems.keys() == causes.keys()
    assert all(cause in problems[id] for id, cause in causes.items())
    assert {record.id: record.problem for record in await reader.fetch(list(problems))} == problems
    assert (
        ids(await reader.fetch(["1", "01", "99"])) == ids(await reader.fetch(["1", "not a number"])) == ["1"]
    )


@pytest.mark.parametrize("column", ["id", "at"])
async def test_row_that_commits_late_is_not_lost(warehouse, db, settings, clock, column):
    await db.execute(f"""
        CREATE TABLE t (id serial, at timestamptz DEFAULT now()); INSERT INTO t DEFAULT VALUES;
        GRANT SELECT ON t TO {TRUSTED}""")
    async with query_sources(warehouse, settings, clock, user=TRUSTED) as source:
        reader = source(cursor_column=column, overlap_seconds=0)
        _, last = await read_all(reader)
        slow = await asyncpg.connect(warehouse.dsn)
        await slow.execute("BEGIN; SELECT nextval('t_id_seq')")
        for _ in range(3):
            await db.execute("INSERT INTO t DEFAULT VALUES")
            records, last = await read_all(reader, last.cursor)
        assert ids(records)[-1] == "5"
        await slow.execute("INSERT INTO t (id) VALUES (2); COMMIT")
        await slow.close()

        records, last = await read_all(reader, last.cursor)
        assert "2" in ids(records)
        records, last = await read_all(reader, last.cursor)
        assert (records, last.evidence.expected, last.evidence.witness) == ([], 0, Witness.OLDER)


async def test_new_row_at_the_last_cursor_value_is_read(db, source):
    await db.execute("CREATE TABLE t AS VALUES (1, 1), (5, 2)")
    reader = source("SELECT * FROM t v(id, n)", cursor_column="n")
    _, last = await read_all(reader)
    await db.execute("INSERT INTO t VALUES (3, 2)")
    assert ids((await read_all(reader, last.cursor))[0]) == ["3", "5"]


@pytest.mark.parametrize("type", ["timestamptz", "timestamp", "date"])
async def test_time_in_the_future_hides_no_later_change(db, source, type):
    await db.execute(f"CREATE TABLE t (id int, at {type}); INSERT INTO t VALUES (1, '2999-01-01')")
    reader = source(cursor_column="at")
    _, last = await read_all(reader)
    await db.execute("INSERT INTO t VALUES (2, now() - interval '30 seconds'), (3, '2001-01-01')")
    assert ids((await read_all(reader, last.cursor))[0]) == ["2", "1"]


async def test_emptied_table_is_not_called_quiet(db, source):
    await db.execute("CREATE TABLE t AS SELECT 1 AS id")
    reader = source(cursor_column="id")
    _, last = await read_all(reader)
    await db.execute("TRUNCATE t")
    _, last = await read_all(reader, last.cursor)
    assert (last.evidence.expected, last.evidence.witness) == (None, None)


async def test_edited_query_starts_again_and_keeps_its_place(source):
    _, last = await read_all(source("SELECT 5 AS id", cursor_column="id"))
    assert ids((await read_all(source("SELECT 1 AS id", cursor_column="id"), last.cursor))[0]) == ["1"]
    assert QueryOptions(query="a", key="id").place() == QueryOptions(query="b", key=["id"]).place()


async def test_wide_rows_come_in_small_pages_and_an_abandoned_read_disconnects(db, source):
    query = (
        "SELECT i AS id, repeat('x', CASE WHEN i > 5 THEN 1000000 ELSE 1 END) FROM generate_series(1, 40) i"
    )
    async with aclosing(source(query).read(None)) as pages:
        assert len((await anext(pages)).records) == 16
    busy = (
        "SELECT count(*) FROM pg_stat_activity WHERE application_name = 'syncward source' AND state <> 'idle'"
    )
    await until(lambda: db.fetchval(f"SELECT ({busy}) = 0"))


async def test_query_that_writes_or_is_broken_is_refused_and_changes_nothing(db, source):
    await db.execute("""
        CREATE TABLE t AS SELECT 1 AS id, 'Private Person' AS name;
        CREATE FUNCTION wipe() RETURNS int LANGUAGE sql AS 'DELETE FROM t RETURNING id'""")
    for query, cause in {
        "DELETE FROM t RETURNING id": "never writes",
        "WITH d AS (DELETE FROM t RETURNING id) SELECT * FROM d": "never writes",
        "SELECT wipe() AS id": "read only",
        "SELECT 1 AS id; DELETE FROM t": "multiple commands",
        "SELECT 1 AS id) a, (SELECT 1": "syntax error",
        "COMMIT": "one SELECT",
        "SELECT $1::int AS id": "parameters",
        "SELECT * FROM nowhere": '"nowhere" does not exist',
        "SELECT id, id FROM t": "two columns",
        "SELECT name FROM t": "no column `id`",
        "SELECT name::int AS id FROM t": "invalid text representation",
    }.items():
        with pytest.raises(Invalid, match=cause) as caught:
            await read_all(source(query))
        assert "Private" not in caught.value.message
    assert await source().total() == 1


async def test_slow_query_meets_its_time_limit(source):
    with pytest.raises(Retry, match="timeout_seconds"):
        await read_all(source("SELECT 1 AS id FROM pg_sleep(60)", timeout_seconds=1))


@pytest.mark.parametrize("options", [{}, {"cursor_column": "n"}])
async def test_a_repeated_key_brings_its_other_rows_across_pages(db, source, options):
    await db.execute("""
        CREATE TABLE t AS SELECT 2 AS id, n, n <> 20 AS ok FROM generate_series(1, 30) n
        UNION ALL VALUES (1, 1, true), (3, 31, true)""")
    reader = source(used=frozenset({"ok"}), **options)
    (one, two, three), last = await read_all(reader, page_size=4)
    assert (one.problem, one.rivals, three.problem) == (None, (), None) and "Several rows" in two.problem
    assert {fields["ok"] for fields in (two.fields, *two.rivals)} == {True, False}
    assert last.evidence.read == last.evidence.expected == 3


async def test_a_new_row_meets_its_twin_from_an_earlier_run(db, source):
    await db.execute("CREATE TABLE t AS SELECT n AS id, n, false AS ok FROM generate_series(1, 3) n")
    reader = source(cursor_column="n")
    _, last = await read_all(reader)
    await db.execute("INSERT INTO t VALUES (1, 4, true)")
    (_, twin), _ = await read_all(reader, last.cursor)
    assert (twin.id, twin.fields["ok"], [rival["ok"] for rival in twin.rivals]) == ("1", True, [False])


async def test_a_row_with_one_bad_value_keeps_the_others(source):
    for bad in ("repeat('x', 17000000)", """'"\\ud800"'::json"""):
        (record,), _ = await read_all(source(f"SELECT 1 AS id, 'a@example.com' AS email, {bad} AS bad"))
        assert record.problem and (record.fields["email"], tuple(record.fields.unreadable)) == (
            "a@example.com",
            ("bad",),
        )


async def test_the_released_cursors_and_fingerprint_layout_still_hold(db, source):
    await db.execute("CREATE TABLE t AS SELECT n AS id, 'x' || n AS name, n FROM generate_series(1, 3) n")
    stored = {"query": "92c2df3bc0f91622", "start": {"floor": "2", "ties": 1, "waiting": None}}
    (page,) = [
        page
        async for page in source(cursor_column="n").read(stored | {"after": None, "read": 0, "then": None})
    ]
    assert page.records.rows == [(2, "x2", 2, "2", "2", None), (3, "x3", 3, "3", "3", None)]
    assert page.records.layout == "[('id', 'integer'), ('name', 'text'), ('n', 'integer')]"
