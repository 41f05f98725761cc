"""A slow destination holds up nothing at the source."""

import errno
import tempfile
from contextlib import aclosing

import pytest

from app.contract import Invalid
from app.kit.sql import spool
from tests.support.databases import SESSIONS
from tests.support.queries import ids, read_all
from tests.support.shops import until

DISCONNECTED = f"SELECT count(*) = 0 {SESSIONS} AND application_name = 'syncward source'"


@pytest.fixture
async def files(db, monkeypatch):
    """The spool's files, as they are opened."""
    await db.execute("CREATE TABLE t AS SELECT id, 'Private Person' AS name FROM generate_series(1, 40) id")
    opened, real = [], tempfile.TemporaryFile
    monkeypatch.setattr(spool.tempfile, "TemporaryFile", lambda: opened.append(real()) or opened[-1])
    monkeypatch.setattr(spool, "PATIENCE_SECONDS", 0.01)
    return opened


async def slowly(db, pages):
    """Takes each page only once the source has let go of the database."""
    taken = []
    async with aclosing(pages):
        async for page in pages:
            await until(lambda: db.fetchval(DISCONNECTED))
            taken.append(page)
    return taken


async def test_the_table_can_be_altered_while_delivery_stalls(db, source, files):
    expected, _ = await read_all(source())
    async with aclosing(source().read(None, page_size=5)) as pages:
        records = list((await anext(pages)).records)
        await db.execute("SET lock_timeout = '20s'; ALTER TABLE t DROP name")
        files[-1].seek(0)
        spooled = files[-1].read()
        records += [record async for page in pages for record in page.records]
    assert records == expected
    assert spooled and b"Private" not in spooled and all(file.closed for file in files)


async def test_nothing_is_spooled_while_delivery_keeps_up(source, files, monkeypatch):
    monkeypatch.setattr(spool, "PATIENCE_SECONDS", 60)
    assert len((await read_all(source(), page_size=5))[0]) == 40
    assert files == []


@pytest.mark.parametrize("full", ["spool", "disk"])
async def test_without_room_the_read_lets_go_and_resumes(db, source, files, monkeypatch, full):
    def no_space():
        raise OSError(errno.ENOSPC, "No space left on device")

    if full == "spool":
        monkeypatch.setattr(spool, "SPOOL_BYTES", 1)
    else:
        monkeypatch.setattr(spool.tempfile, "TemporaryFile", no_space)
    reader = source()
    pages = await slowly(db, reader.read(None, page_size=5))
    assert [id for page in pages for id in ids(page.records)] == [str(n) for n in range(1, 41)]
    assert pages[-1].evidence.read == pages[-1].evidence.expected == 40
    assert reader._link.pace.calls > len(pages), "Each resumption connects again."


async def test_an_error_arrives_after_the_pages_before_it(db, source, files):
    await db.execute("CREATE INDEX ON t (id)")
    query = "SELECT id, 1 / (id - 30) AS n FROM (SELECT * FROM t ORDER BY id OFFSET 0) t"
    taken = []
    with pytest.raises(Invalid, match="division by zero"):
        async for page in source(query).read(None, page_size=5):
            await until(lambda: db.fetchval(DISCONNECTED))
            taken += ids(page.records)
    assert taken == [str(n) for n in range(1, 26)]


async def test_a_fetch_of_wide_rows_comes_in_bounded_pages(source):
    reader = source("SELECT id, repeat('x', 1000000) AS body FROM generate_series(1, 40) id")
    assert [len(page) async for page in reader.fetch_pages([str(n) for n in range(40)])] == [16, 16, 7]
