"""What a file's bytes come to mean. No database is involved."""

import csv
import io
from dataclasses import asdict
from datetime import UTC, date, datetime
from decimal import Decimal

import orjson
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from app.connectors.csv.rows import Rows
from app.connectors.csv.spool import Spool
from app.connectors.csv.stored import Block
from app.connectors.csv.table import snake_case
from app.connectors.csv.upload import Reading
from app.contract import Invalid, UploadOptions
from app.contract.fields import as_typed
from app.contract.store import StoredFile

HEADER = "Customer ID,First Name,Email,Accepts Email Marketing,Default Address Zip,Phone,Total Spent,Note"
EXPORT = [
    HEADER.split(","),
    ["'9100000000001", "Zoé", "one@example.com", "yes", "'01234", "'+33100000001", "1200.50", 'a, "b"\nc'],
    ["'9100000000002", "Jürgen", "two@example.com", "no", "'75001", "", "0.00", "'t is; fine"],
]
FIRST = {
    "customer_id": "9100000000001",
    "first_name": "Zoé",
    "email": "one@example.com",
    "accepts_email_marketing": True,
    "default_address_zip": "01234",
    "phone": "+33100000001",
    "total_spent": Decimal("1200.50"),
    "note": 'a, "b"\nc',
}


def saved(rows=EXPORT, delimiter=","):
    text = io.StringIO()
    csv.writer(text, delimiter=delimiter, lineterminator="\n").writerows(rows)
    return text.getvalue()


def read(data, **options):
    data = data.encode() if isinstance(data, str) else data
    spool = Spool(io.BytesIO())
    spool.write(data)
    reading = Reading(spool, UploadOptions(**options), None, datetime(2026, 1, 1, tzinfo=UTC))
    blocks = [Block(**orjson.loads(reading.take(block))) for block in iter(reading.table.next_block, None)]
    summary = reading.summary()
    rows = Rows(StoredFile("", len(blocks), asdict(summary)), summary.columns[0].name, None)
    return summary, [record for block in blocks for record in rows.records(block, {})]


def column(name, *cells, **options):
    records = read(saved([["id", name], *enumerate(cells)], ";"), **options)[1]
    return ["problem" if record.problem else record.fields[snake_case(name)] for record in records]


SPELLINGS = {
    "plain": saved(),
    "semicolons": saved(delimiter=";"),
    "tabs": saved(delimiter="\t"),
    **{name: saved().encode(name) for name in ("utf-8-sig", "cp1252", "utf-16", "utf-16-be")},
    "crlf": saved().replace("\n", "\r\n"),
    "sep line": "sep=;\n" + saved(delimiter=";"),
    "header case": saved().replace(HEADER, HEADER.upper()),
    "empty rows": saved([[], EXPORT[0], [""] * 8, EXPORT[1], [], EXPORT[2], [" "]]),
    "title": saved([["Customers"] + [""] * 7, ["Exported", "today"], [], *EXPORT]),
    "title with a comma": saved([["Customers", " January", " 2026"], *EXPORT]),
    "footer": saved([*EXPORT, [], ["2 rows selected"]]),
    "repeated header": saved(EXPORT[:2]) + "\ufeff" + saved([EXPORT[0], EXPORT[2]]),
    "space after a quote": saved().replace('c"\n', 'c" \n').replace("Zoé,", '"Zoé"  ,'),
    "invisible characters": saved().replace(".com", ".com\u200b").replace("yes", "\u200eyes\xa0"),
    "Y and N": saved().replace("yes", "Y").replace(",no,", ",N,"),
    "ja and nee": saved().replace("yes", "ja").replace(",no,", ",nee,"),
    "padded": saved([[*row, "", ""] for row in EXPORT]),
    "decimal commas": saved(delimiter=";").replace("1200.50", "1.200,50").replace("0.00", "0,00"),
    "no apostrophes": saved().replace("'9", "9").replace("'0", "0").replace("'7", "7").replace("'+", "+"),
    "TRUE and FALSE": saved().replace("yes", "TRUE").replace(",no,", ",FALSE,"),
    "ones and zeros": saved().replace("yes", "1").replace(",no,", ",0,"),
}


@pytest.mark.parametrize("spelling", SPELLINGS)
def test_an_export_gives_the_same_contacts_however_it_was_saved(spelling):
    first, second = read(SPELLINGS[spelling])[1]
    assert (first.id, first.fields, first.problem) == ("9100000000001", FIRST, None)
    assert first.fields["accepts_email_marketing"] is True
    assert list(second.fields.values())[1:] == [
        "Jürgen",
        "two@example.com",
        False,
        "75001",
        None,
        0,
        "'t is; fine",
    ]


@pytest.mark.parametrize("encoding", ["utf-8", "cp1252"])
def test_a_first_accent_on_the_last_line_decides_the_encoding(encoding):
    text = "id,name\n" + "1,plain\n" * 10_000 + "2,Renée\n"
    assert read(text.encode(encoding))[1][-1].fields["name"] == "Renée"


@pytest.mark.parametrize("plain_rows", [0, 10_000])
@pytest.mark.parametrize(
    ("encoding", "name"),
    [
        ("cp1250", "Paweł Żółkiewski"),
        ("cp1250", "Jiří Dvořák"),
        ("cp1251", "Иван Петров"),
        ("cp1253", "Νίκος Παππάς"),
        ("cp1254", "Ayşe Yılmaz"),
        ("cp932", "山田太郎"),
        ("mac-roman", "Zoé Jürgen"),
        ("mac-roman", "Cádiz Rocío López Castellón"),
    ],
)
def test_another_code_page_is_recognised(encoding, name, plain_rows):
    data = ("id,name\n" + "1,plain\n" * plain_rows + f"2,{name}\n").encode(encoding)
    assert read(data)[1][-1].fields["name"] == name


def test_a_named_encoding_is_used_whatever_the_bytes_suggest():
    data = "id,name\n1,Renée\n".encode("cp1252")
    assert read(data, encoding="cp1251")[1][0].fields["name"] == "Renйe"
    with pytest.raises(Invalid, match=r"Line 2 holds .* not utf-8"):
        read(data, encoding="utf-8")


@pytest.mark.parametrize(
    "name", ["José", "Zoë Lefèvre", "Søren Åberg", "João Muñoz", "O’Brien", "«Zoé\xa0»", "Guðrún Þórsdóttir"]
)
def test_a_windows_1252_file_with_a_single_name_needs_no_option(name):
    assert read(f"id,name\n1,{name}\n".encode("cp1252"))[1][0].fields["name"] == name


def test_a_file_taken_as_windows_1252_shows_how_its_characters_were_read():
    assert "the characters é ü." in read(saved().encode("cp1252"))[0].notes[0]


@pytest.mark.parametrize("ascii_rows", [0, 10_000])
@pytest.mark.parametrize("shift", range(3))
def test_a_character_cut_by_a_chunk_or_the_sample_does_not_change_the_encoding(ascii_rows, shift):
    data = ("id,name\n" + "1,plain\n" * ascii_rows + "2," + "x" * shift + "山" * 40_000).encode()
    spool = Spool(io.BytesIO())
    spool.write(data[:-100_000])
    spool.write(data[-100_000:])
    assert spool.encoding() == "utf-8"


def test_the_delimiter_is_found_whatever_the_cells_hold():
    url = "http://" + "a." * 8000
    assert column("link", url) == [url]
    assert read("id;tags\n" + "1;a,b,c,d\n" * 50)[0].delimiter == ";"
    assert read("id\tprice, net\n" + "1\t2,5\n2\t3\n" * 50)[0].delimiter == "\t"


def test_grouped_whole_numbers_are_integers_and_a_total_row_is_pointed_out():
    summary, records = read("id;orders;spent\n1;1.200;0,5\nTotal;1.200;0,5\n")
    assert repr(records[0].fields["orders"]) == "1200"
    assert summary.encoding == "utf-8"
    assert "looks like a total" in summary.notes[0]


@pytest.mark.parametrize(
    ("data", "last", "note"),
    [
        (
            "Customers, January\nid,email,ok\n1,a@b.test,no\n",
            {"id": "1", "email": "a@b.test", "ok": False},
            None,
        ),
        (
            "id,Notes,NOTES,notes 2\n1,a,b,c\n",
            {"id": "1", "notes": "a", "notes_3": "b", "notes_2": "c"},
            "`notes_3`",
        ),
        ("id,ok,note\n1,yes,a\n2,no\n", {"id": "2", "ok": False, "note": None}, "Line 3 has fewer cells"),
        ("id,ok,note\n1,yes,a\n2,no", {"id": "2", "ok": False, "note": None}, "Line 3 has fewer cells"),
        ("id,a,b\n1\n2,x,z\n", {"id": "2", "a": "x", "b": "z"}, "Line 2 has fewer cells"),
        (",id\n0,a\n7,b\n", {"column_1": 7, "id": "b"}, None),
        ('id,a,b\n1,"x\n""y"" ,z" ,"" \n', {"id": "1", "a": 'x\n"y" ,z', "b": None}, None),
    ],
)
def test_an_untidy_table_is_read(data, last, note):
    summary, records = read(data)
    assert records[-1].fields == last
    assert note in summary.notes[0] if note else not summary.notes


def test_an_odd_cell_stays_as_typed_unless_its_type_was_named():
    assert column("accepts_marketing", "Yes", "ask later") == [True, "ask later"]
    assert column("accepts_marketing", "1", "0", "ask later") == [True, False, "ask later"]
    assert column("member", "yes", "no", "", "n/a", "maybe") == [True, False, None, None, "maybe"]
    assert column("total", "1", "2", "3", "4", "lots") == [1, 2, 3, 4, "lots"]
    assert column("total", "1", "lots", types={"total": "number"}) == [1, "problem"]
    assert "1 of 3 values" in read("id,member\n1,yes\n2,no\n3,?\n")[0].notes[0]


@pytest.mark.parametrize(
    ("name", "cells"),
    [
        ("zip", ["75001"]),
        ("country", ["NO"]),
        ("language", ["ja", "no", "en"]),
        ("gender", ["F"]),
        ("civilite", ["F", "F", "M"]),
        ("order_id", ["12"]),
        ("area", [*"123456789", "010"]),
        ("contact", ["+33100000001"]),
        ("card", ["12345678901234567890"]),
        ("size", ["38", "XL"]),
        ("Country / Region", ["NO", "NO", "SE"]),
        ("Country / Region", ["NO", "NO"]),
        ("market", ["NO", "NO", "NA"]),
        ("Phone 1 - Value", ["2025550101", "2025550102", "2025550103", "2025550104", "(202) 555-0129"]),
        ("area", ["10115", "80331", "75001", "20095", "SW1A 1AA"]),
    ],
)
def test_what_only_looks_like_a_number_stays_text(name, cells):
    assert column(name, *cells) == cells


@pytest.mark.parametrize(
    ("cells", "options", "first"),
    [
        (["1,234", "2.5"], {}, 1234),
        (["1,234", "2,5"], {}, Decimal("1.234")),
        (["1.234"], {"decimal": "comma"}, 1234),
        (["1\xa0234,50 €"], {}, Decimal("1234.5")),
        (["5.25-"], {}, Decimal("-5.25")),
        (["($5.25)"], {}, Decimal("-5.25")),
        (["01/02/2026", "13/02/2026"], {}, date(2026, 2, 1)),
        (["01/02/2026", "02/13/2026"], {}, date(2026, 1, 2)),
        (["01/02/2026"], {"dates": "mdy"}, date(2026, 1, 2)),
        *(([day], {}, date(2026, 2, 1)) for day in ("2026/2/1", "1.2.2026", "Feb 1, 2026", "01-Feb-2026")),
        (["2026-02-01 07:30:00 -0500"], {}, datetime(2026, 2, 1, 12, 30, tzinfo=UTC)),
        (["2/21/2026 1:30 PM"], {"timezone": "Europe/Rome"}, datetime(2026, 2, 21, 12, 30, tzinfo=UTC)),
        (["1.234"], {"types": {"x": "text"}}, "1.234"),
    ],
)
def test_numbers_and_dates_are_read_as_the_file_or_an_option_proves(cells, options, first):
    assert column("x", *cells, **options)[0] == first


@pytest.mark.parametrize(
    ("data", "cause"),
    [
        ("", "empty"),
        (b"PK\x03\x04\x14\x00", "XLSX"),
        ('[\n  {"id": 1}\n]\n', "JSON"),
        ("<!DOCTYPE html>\n<p>Sign in\n", "web page"),
        ("id,,x\n" + "1,,2\n" * 40 + "2,b,3\n", "Column 2 has a value at line 42"),
        ("1,one@example.com\n2,two@example.com\n", "line 1 has data"),
        ('id,x\n1,"a\nb"\n2,b,c\n', "line 4 has 3 cells"),
        ("id,x,y,z\n1,a,b,c\n2,b", "line 3 has 2 cells.*cut off"),
        ("id,x,y\n1,a,b\n2", "cut off"),
        ('id,x\n1,a\n2,"b\n3,c\n', "line 3 has a quote"),
        ("id,x\n1,a\n2,b\0\n", "Line 3 holds a NUL"),
        ("id,x\n1," + "a" * 200_000, "line 2 has a cell of more than"),
        ("id,x\n1," + "," * 2_000_000, "line 2 is longer"),
        ("id,x\n12,a\n7.4E+12,b\n", "`id` has a value like 7.4E.12 at line 3"),
        ("id,x\n101.0,a\n102.0,b\n", r"`id` ends in \.0"),
        ("id,x\n1,7\n2,1.234\n", r"`x` .* line 3 .*`decimal` to point"),
        ("id,x\n1,01/02/2026\n", r"`x` .* line 2 .*`dates` to dmy"),
        ("id,x\n1,21/02/55\n", "two digits at line 2"),
    ],
    ids=lambda value: repr(value[:24]),
)
def test_a_file_that_cannot_be_trusted_is_refused_with_line_and_cause(data, cause):
    with pytest.raises(Invalid, match=cause):
        read(data)


PIECES = [
    *",;\t\n\r\"'=.-+/:( )",
    "1",
    "0",
    "31",
    "2026",
    "9999",
    "E+12",
    "yes",
    "Feb",
    "é",
    "٣",
    "²",
    "İ",
    "$",
    "x",
]
TEXTS = st.lists(st.sampled_from(PIECES), max_size=12).map("".join)


@settings(derandomize=True, deadline=None, max_examples=300)
@given(
    st.binary(max_size=60)
    | TEXTS
    | st.lists(TEXTS, max_size=3).map(lambda c: saved([["id", "x"], *enumerate(c)]))
)
def test_any_bytes_are_read_whole_or_refused(data):
    try:
        summary, records = read(data)
    except Invalid as refusal:
        assert refusal.code == "file_invalid"
    else:
        assert len(records) == summary.rows


CELLS = st.sampled_from(
    ["NO", "no", "Y", "F", "ja", "SE", "1", "0", "007", "1.50", "(5)", "2026-01-31", "x 1"]
)


@settings(derandomize=True, deadline=None, max_examples=200)
@given(st.sampled_from(["x", "opt_in", "country"]), st.lists(CELLS, min_size=1, max_size=7))
def test_no_guess_loses_what_was_typed(name, cells):
    records = read(saved([["id", name], *enumerate(cells)]))[1]
    assert [(as_typed(record.fields, name), record.problem) for record in records] == [
        (c, None) for c in cells
    ]
