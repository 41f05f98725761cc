import asyncio
import io

import pytest

from app.connectors.csv import CONNECTOR
from app.connectors.csv.spool import Spool
from app.contract import Invalid, Retry, Stop, UploadOptions
from app.contract.fields import as_typed
from app.kit import values
from app.rules.pinned import retyped, types_to_pin
from app.rules.program import Program
from tests.rules.test_rule import rule
from tests.support.stores import chunked, stored

ROWS = 600


@pytest.fixture
async def file(rt):
    async with stored(rt, CONNECTOR) as connection:
        yield connection


def large(edition):
    """Several blocks."""
    rows = (f"{n},p{n}@example.com,{edition},{'x' * 1000}\n" for n in range(ROWS))
    return "id,email,edition,padding\n" + "".join(rows)


def editions(pages):
    return [record.fields["edition"] for page in pages for record in page.records]


async def test_no_file_and_a_missing_column_are_clear_faults(file):
    with pytest.raises(Stop, match="no file yet"):
        await file.records()
    await file.upload("ID,Email\n1,a@example.com\n")
    assert [record.id for record in await file.records(key="ID")] == ["1"]
    with pytest.raises(Invalid, match="no key column `sku`"):
        await file.source("sku").fetch(["1"])
    with pytest.raises(Stop, match="uses `consent`"):
        await file.records(used=frozenset({"consent"}))


async def test_every_cursor_resumes_exactly_and_the_count_is_proven(file):
    await file.upload(large("old"))
    pages = await file.pages(page_size=100)
    assert (pages[-1].evidence.read, pages[-1].evidence.expected) == (ROWS, ROWS)
    for page in pages[:-1]:
        rest = await file.pages(page.cursor)
        ids = [int(record.id) for later in rest for record in later.records]
        assert ids == list(range(int(page.records[-1].id) + 1, ROWS))
        assert rest[-1].evidence.read == ROWS
    assert [record.id for record in await file.source().fetch(["599", "nobody", "0"])] == ["0", "599"]


async def test_a_read_never_mixes_two_files(file):
    await file.upload(large("old"))
    reading, overtaken = file.source().read(None, page_size=10), file.source().read(None, page_size=10)
    first, _ = await anext(reading), await anext(overtaken)
    await file.upload(large("new"))
    assert set(editions([page async for page in reading] + await file.pages(first.cursor))) == {"old"}
    await file.prune_after(3601)
    with pytest.raises(Retry, match="replaced"):
        [page async for page in overtaken]
    assert editions(await file.pages(first.cursor)) == ["new"] * ROWS


async def test_a_refused_or_broken_upload_leaves_the_old_file_and_nothing_else(file):
    async def broken():
        yield large("new").encode()
        raise ConnectionResetError

    await file.upload("id,edition\n1,old\n")
    with pytest.raises(Invalid, match=f"line {ROWS + 2}"):
        await file.upload(large("new") + "cut,short")
    with pytest.raises(ConnectionResetError):
        await CONNECTOR.upload(file.link, broken(), UploadOptions())
    assert (await file.rows_in("files"), await file.rows_in("file_blocks")) == (1, 1)
    assert editions(await file.pages()) == ["old"]


async def test_racing_uploads_leave_one_whole_file(file):
    await asyncio.gather(*(file.upload(large(edition)) for edition in "abc"))
    read = editions(await file.pages())
    assert read == read[:1] * ROWS


async def test_no_copy_of_a_repeated_key_is_usable_and_an_empty_key_is_reported(file):
    await file.upload(large("old") + "'3,,again,\n,,keyless,\n")
    faulty = [record for record in await file.records() if record.problem]
    assert [record.id for record in faulty] == ["3", "3", f"(no key) line {ROWS + 3}"]
    fetched = await file.source().fetch(["3", "4", faulty[-1].id])
    assert [bool(record.problem) for record in fetched] == [True, False, True]


async def test_a_column_keeps_its_type_from_file_to_file(file):
    await file.upload("id,ok,level\n1,yes,high\n")
    await file.upload("id,ok,level\n1,1,2\n")
    assert (await file.records())[0].fields == {"id": "1", "ok": True, "level": "2"}
    with pytest.raises(Invalid, match="`ok` should hold yes or no"):
        await file.upload("id,ok\n1,agreed\n")
    assert (await file.upload("id,ok\n1,agreed\n", types={"ok": "auto"})).columns[1].type == "text"


async def test_an_odd_cell_of_a_named_type_matters_only_to_rules_that_use_its_column(file):
    await file.upload("id,ok\n1,yes\n", types={"ok": "boolean"})
    await file.upload("id,ok\n1,yes\n2,no\n3,perhaps\n")
    assert (await file.records())[2].problem.startswith("`ok` is not yes or no")
    assert [finding.code for finding in await file.source().check()] == ["unfit_cells"]
    assert (await file.records(used=frozenset({"id"})))[2].problem is None


async def test_rows_with_one_key_know_of_each_other_across_blocks(file):
    await file.upload(large("old") + "3,,again,\n")
    used = frozenset({"edition"})
    for records in (await file.records(used=used), await file.source(used=used).fetch(["3"])):
        for record in (one for one in records if one.id == "3"):
            assert {row["edition"] for row in (record.fields, *record.rivals)} == {"old", "again"}


@pytest.mark.parametrize(
    ("rows", "granted", "declined"),
    [
        ("ann@example.com,yes\nann@example.com,no\n", 0, 2),
        ("ann@example.com,yes\nAnn@example.com,no\n", 0, 2),
        ("ann@example.com,yes\nAnn@example.com,Y\n", 2, 0),
        ("aB,yes\nAb,no\n", 1, 1),
        ("a,ja\nb,nee\n", 1, 1),
        ("a,yes\nb,unsubscribed\nc,no\n", 1, 1),
    ],
)
@pytest.mark.parametrize("consent", ["newsletter", "newsletter == 'yes'", "newsletter != 'N'"])
async def test_a_no_is_read_from_any_row_and_an_odd_cell_is_no_yes(file, rows, granted, declined, consent):
    await file.upload("email,newsletter\n" + rows)
    read = list(map(Program(rule(consent=consent)).consent, await file.records(key="email")))
    assert (sum(one.granted for one in read), sum(one.declined for one in read)) == (granted, declined)


async def test_too_many_rows_with_one_key_are_never_a_yes(file):
    await file.upload("id,ok,n\n" + "".join(f"1,yes,{n}\n" for n in range(50)) + "1,no,50\n")
    assert not any(Program(rule(consent="ok")).consent(record).granted for record in await file.records())


async def test_ordinary_uploads_retype_nothing_and_a_new_meaning_does(file):
    await file.upload("id,ok,spent,born,later\n1,yes,5,2026-01-31,\n")
    pinned = types_to_pin(None, await file.source().describe())
    for rows in ("1,,,,\n", "1,no,5.50,2026-01-31 10:00,7\n2,maybe,lots,soon,\n", "", "1,1,6,2026-02-01,8\n"):
        await file.upload("id,ok,spent,born,later\n" + rows)
        assert retyped(pinned, await file.source().describe()) == {}
    await file.upload("id,ok\n1,false\n", types={"ok": "text"})
    assert "`ok` has changed from boolean to text" in retyped(pinned, await file.source().describe())["ok"]


async def test_digits_that_are_a_code_stay_whole_in_a_column_of_numbers(file):
    await file.upload("id,area\n1,10115\n")
    await file.upload("id,area\n1,10115\n2,01001\n3,7.4E+12\n")
    assert [record.problem or record.fields["area"] for record in await file.records()] == [
        10115,
        "01001",
        "`area` is not a number. Correct it in the file.",
    ]


async def test_a_file_from_the_first_release_gives_the_text_that_it_gave(file):
    columns = [("id", "text", None, 0), ("ok", "boolean", None, 0), ("spent", "decimal", "point", 0)]
    columns.append(("country", "boolean", None, 1))
    summary = {
        "rows": 2,
        "encoding": "utf-8",
        "delimiter": ",",
        "header_line": 1,
        "timezone": "UTC",
        "notes": [],
    }
    summary["columns"] = [
        {"name": name, "header": name, "type": type, "spelling": spelling, "filled": 2, "unfit": unfit}
        for name, type, spelling, unfit in columns
    ]
    block = b'{"lines": [2, 3], "rows": [["1", "Y", "1,200.50", "NO"], ["2", "N", "3", "SE"]]}'
    await file.link.store.files.replace(chunked(block), lambda: summary)
    program = Program(
        rule(filter="ok == 'Y'", mapping={"A": "ok", "B": "spent", "C": "country", "D": "ok ~ ''"})
    )
    first, second = (record.fields for record in await file.records())
    assert [values.text(as_typed(program.map(first), name)) for name in "ABCD"] == [
        "true",
        "1200.50",
        "NO",
        "true",
    ]
    assert (program.passes(first), program.passes(second), program.map(second)["C"]) == (True, False, "SE")


async def test_erasure_takes_a_persons_rows_out_of_every_kept_file(file):
    assert await file.erase("p1@example.com") == 0
    for _ in range(2):
        await file.upload(large("old") + "a,,,Wrote as <P1@example.com>.\nb,pp1@example.com,,\n")
    assert await file.erase("p1@example.com") == 2
    pages = await file.pages()
    ids = {record.id for page in pages for record in page.records}
    assert ids == {*map(str, range(ROWS)), "b"} - {"1"}
    assert pages[-1].evidence.expected == ROWS
    assert await file.rows_in("files") == 1


async def test_nothing_is_stored_in_the_clear_or_outlives_its_connection(file, rt):
    disk = io.BytesIO()
    Spool(disk).write(b"planted")
    assert len(disk.getvalue()) == 7 and disk.getvalue() != b"planted"
    await file.upload("planted\nplanted@example.com\n")
    await file.records(key="planted")
    for table in ("files", "file_blocks"):
        dump = await rt.db.pool.fetchval(f"SELECT string_agg(t::text, '') FROM {table} t")
        assert "planted" not in dump and b"planted".hex() not in dump
    await rt.db.pool.execute("DELETE FROM connections")
    assert await file.rows_in("file_blocks") == 0
