"""On fakesnow, which translates Snowflake's SQL for DuckDB. None of this has met the real service."""

import asyncio
import threading
from datetime import UTC, date, datetime, time
from decimal import Decimal
from unittest import mock

import pytest
from pydantic import ValidationError

from app.connectors.snowflake import CONNECTOR
from app.connectors.snowflake.session import load_driver
from app.contract import Invalid, Retry, Witness
from app.kit.testing import linked
from tests.support.queries import ids, query_sources, read_all
from tests.support.shops import until
from tests.support.snowflake import CONFIG, private_key


@pytest.fixture
async def source(snowflake, settings, clock):
    async with query_sources(snowflake, settings, clock, CONNECTOR) as make:
        yield make


VALUES = {
    "'1234567890123456789012345678.0123456789'::number(38, 10)": Decimal(
        "1234567890123456789012345678.0123456789"
    ),
    "9223372036854775807": 2**63 - 1,
    "12.30::number(10, 2)": Decimal("12.30"),
    "0.1234567890123456::float": 0.1234567890123456,
    "'NaN'::float": "NaN",
    "true": True,
    "'2026-03-01'::date": date(2026, 3, 1),
    "'09:30:00'::time": time(9, 30),
    "'2026-03-01 12:00:00.000001'::timestamp_ntz": datetime.fromisoformat("2026-03-01 12:00:00.000001"),
    "'2026-03-01 12:00:00+02:00'::timestamp_tz": datetime(2026, 3, 1, 10, tzinfo=UTC),
    """parse_json('{"a": [0.5, "undefined"]}')""": {"a": [0.5, "undefined"]},
    "to_binary('00ff', 'HEX')": "\\x00ff",
    "'😀 100%s'": "😀 100%s",
}


async def test_values_arrive_exactly_under_lower_case_names(source):
    columns = ", ".join(f"{sql} AS v{n}" for n, sql in enumerate(VALUES))
    (record,), _ = await read_all(source(f'SELECT 1 AS id, 2 AS "Kept", {columns}; -- the end'))
    assert list(record.fields)[:3] == ["id", "Kept", "v0"]
    assert list(map(repr, record.fields.values())) == list(map(repr, (1, 2, *VALUES.values())))


@pytest.mark.parametrize("options", [{}, {"cursor_column": "n"}, {"key": ["n", "id"]}])
async def test_a_messy_table_reads_the_same_from_any_page(snowflake, source, options):
    snowflake.run(r"""
        CREATE TABLE t (id text, n int, ok boolean);
        INSERT INTO t VALUES ('a', 1, true), ('A', 1, true), ('b''\\', 2, true), ('c', 2, true),
            ('c', 2, false), (NULL, 3, true), ('d', NULL, true)""")
    reader = source(**options)
    pages = [page async for page in reader.read(None, page_size=2)]
    whole = [record for page in pages for record in page.records]
    (twin,) = [record for record in whole if record.rivals]
    assert twin.problem and {twin.fields["ok"], twin.rivals[0]["ok"]} == {True, False}
    assert len(set(ids(whole))) == pages[-1].evidence.expected == 6
    for done, page in enumerate(pages[:-1], 1):
        seen = [id for page in pages[:done] for id in ids(page.records)]
        assert list(dict.fromkeys(seen + ids((await read_all(reader, page.cursor))[0]))) == ids(whole)
    assert ids(await reader.fetch(ids(whole))) == ids(whole)
    assert ids(await reader.fetch([*ids(whole[:3]), '["x","y"]'])) == ids(whole[:3])


@pytest.mark.parametrize("type", ["timestamp_tz", "timestamp_ntz", "date"])
async def test_a_cursor_moves_a_run_late_so_that_a_slow_commit_arrives(snowflake, source, type):
    snowflake.run(f"CREATE TABLE t (id int, changed {type}); INSERT INTO t VALUES (1, '2020-01-03')")
    reader = source(cursor_column="changed")
    assert [finding.code for finding in await reader.check()] == ["unseen_transactions"]
    _, last = await read_all(reader)
    snowflake.run("INSERT INTO t VALUES (2, '2020-01-02')")
    records, last = await read_all(reader, last.cursor)
    assert ids(records) == ["2", "1"]
    records, last = await read_all(reader, last.cursor)
    assert (records, last.evidence.witness) == ([], Witness.OLDER)


async def test_a_query_that_writes_or_is_broken_is_refused_and_changes_nothing(snowflake, source):
    snowflake.run("CREATE TABLE t AS SELECT 1 AS id, 'Private Person' AS name, 0.5::float AS share")
    for query in (
        "DELETE FROM t",
        "DROP TABLE t",
        "SELECT 1 AS id; DELETE FROM t",
        "SELECT name::int AS id FROM t",
    ):
        with pytest.raises((Invalid, Retry)) as caught:
            await read_all(source(query))
        assert "Private" not in caught.value.message
    with pytest.raises(Invalid, match=r"refused the query.*NOWHERE"):
        await read_all(source("SELECT * FROM nowhere"))
    with pytest.raises(Invalid, match="float"):
        await read_all(source(key="share"))
    assert await source().total() == 1


async def test_it_signs_in_by_key_off_the_loop_and_leaves_no_session_open(snowflake, source):
    opened, connect = [], snowflake.connect.side_effect

    def watched(**arguments):
        opened.append((threading.current_thread(), connect(**arguments)))
        return opened[-1][1]

    snowflake.connect.side_effect = watched
    reader = source("SELECT 1 AS id")
    await reader.describe()
    await read_all(reader)
    ((thread, connection),) = opened
    assert thread is not threading.current_thread() and connection.is_closed()

    arguments = snowflake.connect.call_args.kwargs
    assert (arguments["authenticator"], arguments["client_session_keep_alive"]) == ("SNOWFLAKE_JWT", False)
    known = load_driver().connection.DEFAULT_CONFIGURATION
    assert all(isinstance(value, known[name][1]) for name, value in arguments.items())


async def test_a_cancel_cancels_the_sessions_queries(snowflake, source):
    """fakesnow cannot cancel, so a stand-in blocks until it is told to."""
    statements, cancelled = [], threading.Event()

    def execute(sql):
        statements.append(sql)
        cancelled.set() if "CANCEL" in sql else cancelled.wait(60)

    connection = mock.Mock(session_id=7)
    connection.cursor().describe.return_value = snowflake.owner.cursor().describe("SELECT 1 AS id")
    connection.cursor().execute = execute
    snowflake.connect.side_effect = lambda **_: connection
    reading = asyncio.create_task(read_all(source()))
    await until(lambda: statements)
    reading.cancel()
    await asyncio.wait([reading])
    assert statements[1:] == ["SELECT SYSTEM$CANCEL_ALL_QUERIES(7)"] and connection.close.called


async def test_a_refused_sign_in_names_the_key(snowflake, settings, clock):
    snowflake.connect.side_effect = load_driver().DatabaseError("JWT token is invalid.", errno=390144)
    with pytest.raises(Invalid) as caught:
        async with linked(CONNECTOR, snowflake.config, snowflake.secret, settings, clock):
            pass
    assert caught.value.field == "secret.private_key"


def test_the_account_names_no_other_host_and_the_key_must_be_one():
    for name in ("example.com/", "a@example.com", "a:443", "a#", "a.snowflakecomputing.com", "a\n"):
        with pytest.raises(ValidationError):
            CONNECTOR.config(**CONFIG | {"account": name})
    with pytest.raises(ValidationError, match="PEM"):
        CONNECTOR.secret(private_key="a password")


async def test_without_the_extra_choosing_the_kind_says_what_to_install(stack):
    body = {"kind": "snowflake", "name": "x", "config": CONFIG, "secret": {"private_key": private_key()}}
    answer = await stack.api.post("/connections", json=body)
    assert answer.status_code == 422 and "pip install '.[snowflake]'" in answer.text
