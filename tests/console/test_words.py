"""The console has words for every value that the API can send it."""

import re
from pathlib import Path
from typing import get_args

import pytest

import app.console
from app.api.running.runs import Verdict
from app.contract.consent import Event
from app.services.running.repairs import Cause

STATIC = Path(app.console.__file__).parent / "static"


@pytest.mark.parametrize(
    ("file", "table", "values"),
    [
        ("parts/repairs.js", "CAUSES", Cause),
        ("pages/people.js", "EVENTS", Event),
        ("pages/run.js", "VERDICTS", Verdict),
    ],
)
def test_a_table_names_every_value(file, table, values):
    body = (STATIC / file).read_text().partition(f"const {table} = {{")[2].partition("};")[0]
    assert set(re.findall(r"^  (\w+):", body, re.MULTILINE)) == set(get_args(values))
