"""A page of a long job reads about a page of rows, although the statistics have not yet seen its sync."""

import json
from uuid import uuid4

import pytest

from app.db.by_key import PLAN_ONCE
from app.engine.ledger import drift, lookup, rechecks, waiting
from app.engine.ledger.keys import key_range

ROWS, PAGE = 10_000, 100
TABLES = ("ledger", "waiting_changes", "rechecks")
FILL = """
WITH added AS (
    INSERT INTO ledger
        (key, ledger_id, state, version, at_destination, consent, doubt, tries, email_hash, run_id)
    SELECT $1 || n::text::bytea, $2::int8, 'delivered', 1, true, 1, 0, 0, $2 * 1000000 + n, $4
    FROM generate_series(1, $5) n RETURNING key
), asked AS (
    INSERT INTO rechecks (key, sync_id, cause, due_at, asked)
    SELECT key, $3, 'missing', now() - interval '1 day', 1 FROM added
)
INSERT INTO waiting_changes (key, sync_id, kind, edited, run_id)
SELECT key, $3, 'remove', false, $4 FROM added
"""


def rows_read(plan):
    own = (plan["Actual Rows"] + plan.get("Rows Removed by Filter", 0)) * plan["Actual Loops"]
    return max([own, *map(rows_read, plan.get("Plans", []))])


@pytest.mark.parametrize("page", ["audit", "foreign", "waiting", "rechecks"])
async def test_a_page_does_not_read_the_whole_sync(stack, page):
    old, new, run_id = await stack.published(), await stack.published(name="New"), uuid4()
    async with stack.rt.db.transaction() as sql:
        for table in TABLES:
            await sql.execute(f"LOCK {table}")
        for sync, rows in ((old, 500), (new, ROWS)):
            await sql.execute(f"ANALYZE {', '.join(TABLES)}")
            ledger_id = await sql.fetchval("SELECT ledger_id FROM syncs WHERE id = $1", sync["id"])
            start, end = key_range(ledger_id)
            await sql.execute(FILL, start, ledger_id, sync["id"], run_id, rows)
        hashes = [ledger_id * 1_000_000 + n for n in range(PAGE)]
        identity = await sql.fetchval("SELECT destination_identity FROM versions")
        query, *arguments = {
            "audit": (drift._BY_ADDRESS, hashes, ledger_id),
            "foreign": (lookup._HOLDERS, hashes, stack.workspace_id, identity, "{}"),
            "waiting": (waiting._PAGES["counted"], start, run_id, end, PAGE),
            "rechecks": (rechecks._DUE, new["id"], start, end, False, PAGE),
        }[page]
        if page == "rechecks":
            await sql.execute(PLAN_ONCE.replace("SET", "SET LOCAL"))
        found = await sql.fetchval(f"EXPLAIN (ANALYZE, FORMAT JSON) {query}", *arguments)
    (explained,) = json.loads(found) if isinstance(found, str) else found
    assert explained["Plan"]["Actual Rows"] >= PAGE - 1
    assert rows_read(explained["Plan"]) < ROWS / 4, explained
