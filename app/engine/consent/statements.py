"""The statements behind `memory.py`. Each reads `me`: one row about the run, and none without its lease."""

from collections.abc import Collection, Sequence
from datetime import datetime
from typing import Any

from app.contract import Channel
from app.contract.consent import LANDED_AFTER
from app.db.statement import Statement
from app.engine.ledger import rechecks
from app.engine.ledger.consent_state import says_no, says_yes

_EMAIL = f"{Channel.EMAIL:d}"
_SYNC_DELETED = "NOT EXISTS (SELECT FROM syncs WHERE id = n.sync_id)"
# A source's own no can be taken back through any sync of that account, and an expression's only by its sync.
_SOURCE_DELETED = f"""({_SYNC_DELETED} AND NOT (n.own AND EXISTS (
    SELECT FROM connections WHERE workspace_id = n.workspace_id AND identity = n.source
)))"""
# A sync's noes at an account that it has left still bind others there, so its yes must reach them too.
_ANSWERABLE = "(n.account = me.account OR n.sync_id = me.sync_id AND n.blocks AND n.answered_at IS NULL)"
_LISTING = "event IN ('listed', 'unlisted', 'renamed')"
_OF_THE_CONTACT = "event NOT IN ('said_no', 'said_yes')"
_HISTORY_COLUMNS = "(email_hash, event, channel, workspace_id, account, sync_id, ledger_id, run_id, version)"
_BY_ME = "me.workspace_id, me.account, me.sync_id, me.ledger_id, me.run_id, me.version"
_NOT_ERASED = """NOT EXISTS (
    SELECT FROM erasures e WHERE e.workspace_id = me.workspace_id AND e.email_hash = x.email_hash
)"""
_NO = {"email_hash": "int8", "channel": "int2", "record": "bytea", "own": "bool", "blocks": "bool"}
Relays = Sequence[tuple[int, int, datetime]]
_RELAY = {"email_hash": "int8", "channel": "int2", "since": "timestamptz"}
_NO_COLUMNS = "(email_hash, channel, sync_id, record, account, workspace_id, source, own, blocks)"
_SAID_AGAIN = """
ON CONFLICT (email_hash, channel, sync_id, record, account) DO UPDATE
SET source = excluded.source, own = excluded.own, blocks = excluded.blocks, noted_at = clock(),
    answered_at = NULL, answered_by = NULL
WHERE n.answered_at IS NOT NULL OR excluded.blocks AND NOT n.blocks
"""


def known(hashes: str, with_history: str) -> str:
    """Three arrays of records: the noes, the blocks, and what the history comes to."""
    return f"""
    SELECT ARRAY(
        SELECT (
            n.account = me.account, n.email_hash, n.channel, n.record, n.own, n.blocks, n.noted_at,
            n.answered_at, n.answered_by, n.sync_id, n.sync_id = me.sync_id,
            n.source IN (me.source, me.source_rows),
            EXISTS (
                SELECT FROM ledger l WHERE l.key = n.record AND l.ledger_id = me.ledger_id
                    AND l.email_hash = n.email_hash AND l.deleted_at IS NULL AND {says_no("n.channel")}
            ),
            {_SYNC_DELETED}, {_SOURCE_DELETED}
        )
        FROM noes n WHERE n.email_hash = ANY({hashes}::int8[]) AND {_ANSWERABLE}
    ), ARRAY(
        SELECT (email_hash, channel, ours, since, echo, open_calls, lifted, open_relays)
        FROM blocks b WHERE b.email_hash = ANY({hashes}::int8[]) AND b.account = me.account
    ), ARRAY(
        SELECT (
            email_hash,
            coalesce(max(id) FILTER (WHERE event IN ('listed', 'unlisted', 'created')), 0)
                > coalesce(max(id) FILTER (WHERE event = 'renamed'), 0),
            coalesce(max(id) FILTER (WHERE event = 'listed' AND e.ledger_id = me.ledger_id)
                = max(id) FILTER (WHERE {_LISTING} AND e.ledger_id = me.ledger_id), false),
            max(at),
            max(e.version) FILTER (WHERE {_LISTING} AND e.sync_id = me.sync_id)
        )
        FROM consent_events e
        WHERE e.email_hash = ANY({with_history}::int8[]) AND e.account = me.account AND {_OF_THE_CONTACT}
        GROUP BY email_hash
    ) FROM me
    """


def _history(sql: Statement, name: str, source: str) -> None:
    """`source` gives `email_hash`, `event` and `channel`."""
    sql.add(
        name,
        f"""INSERT INTO consent_events {_HISTORY_COLUMNS}
        SELECT x.email_hash, x.event, x.channel, {_BY_ME} FROM me, {source} x WHERE {_NOT_ERASED}""",
    )


def add_events(sql: Statement, events: Sequence[tuple[int, str, int]]) -> None:
    if events:
        _history(sql, "events", sql.rows({"email_hash": "int8", "event": "text", "channel": "int2"}, events))


def _same_block(alias: str) -> str:
    return f"({alias}.email_hash, {alias}.channel, {alias}.account) = (c.email_hash, c.channel, me.account)"


_NO_STANDS = f"{_same_block('n')} AND n.blocks AND n.answered_at IS NULL"
# Another sync may have claimed the block since this one read it, so the stored row decides.
_CALLS_OVERLAP = f"""blocks.ours AND excluded.ours
    AND blocks.since > clock() - make_interval(secs => {LANDED_AFTER.total_seconds()})
    AND (blocks.open_calls > 1 OR excluded.open_calls > 0 AND NOT excluded.lifted)"""


def change_blocks(sql: Statement, changes: list[tuple[Any, ...]]) -> None:
    if not changes:
        return
    columns = {"email_hash": "int8", "channel": "int2", "action": "text", "ours": "bool"}
    columns |= {"since": "timestamptz", "echo": "timestamptz", "open_calls": "int2", "lifted": "bool"}
    columns |= {"open_relays": "int2"}
    # In one order, so that two syncs do not deadlock on them.
    sql.add("changes", f"SELECT * FROM {sql.rows(columns, sorted(changes, key=lambda each: each[:2]))} c")
    stored = "email_hash, channel, account, workspace_id, ours, since, echo, open_calls, lifted"
    insert = f"INSERT INTO blocks ({stored}) SELECT {stored} FROM me, changes"
    sql.add("added", f"{insert} WHERE action = 'add' ON CONFLICT DO NOTHING")
    sql.add(
        "stored",
        f"""{insert} WHERE action = 'set' ON CONFLICT (email_hash, channel, account) DO UPDATE
        SET ours = excluded.ours, since = excluded.since, echo = excluded.echo, lifted = excluded.lifted,
            open_calls = greatest(excluded.open_calls, CASE WHEN {_CALLS_OVERLAP} THEN 2 END)""",
    )
    sql.add(
        "dropped",
        f"""DELETE FROM blocks b USING me, changes c WHERE action = 'drop' AND {_same_block("b")}
        AND b.since <= c.since AND b.open_relays <= c.open_relays
        AND NOT EXISTS (SELECT FROM noes n WHERE {_NO_STANDS} AND NOT {_SOURCE_DELETED})""",
    )
    # The noes of a deleted source count as a block of theirs, so they go when that is lifted.
    sql.add(
        "lapsed",
        f"""DELETE FROM noes n USING me, changes c
        WHERE (action = 'drop' OR c.ours AND c.open_calls = 0) AND {_NO_STANDS} AND {_SOURCE_DELETED}""",
    )


def open_relays(sql: Statement, blocks: Relays) -> None:
    """A block that was dropped a moment ago is stored again, since the relay will make it again.

    Unanswered relays are never closed, so the count is capped to fit its column.
    """
    rows = sql.rows(_RELAY, sorted(blocks))
    sql.add(
        "opened",
        f"""INSERT INTO blocks AS b (email_hash, channel, account, workspace_id, ours, since, open_relays)
        SELECT email_hash, channel, account, workspace_id, true, since, 1 FROM me, {rows} c
        ON CONFLICT (email_hash, channel, account) DO UPDATE
        SET open_relays = least(b.open_relays + 1, 1000)""",
    )


def close_relays(sql: Statement, blocks: Relays) -> None:
    """Once the no is answered the block may have been lifted, and nothing says which call landed last."""
    rows = sql.rows(_RELAY, sorted(blocks))
    sql.add(
        "closed",
        f"""UPDATE blocks b SET open_relays = b.open_relays - 1 FROM me, {rows} c
        WHERE {_same_block("b")} AND b.open_relays > 0 AND EXISTS (SELECT FROM noes n WHERE {_NO_STANDS})""",
    )


def add_noes(sql: Statement, noes: Collection[tuple[int, int, bytes, bool, bool]]) -> None:
    if not noes:
        return
    sql.add(
        "said",
        f"""INSERT INTO noes AS n {_NO_COLUMNS}
        SELECT DISTINCT ON (1, 2, 4) email_hash, channel, sync_id,
            CASE WHEN {_NOT_ERASED} THEN record ELSE '' END, account, workspace_id,
            CASE WHEN own THEN source ELSE source_rows END, own, blocks
        FROM me, {sql.rows(_NO, list(noes))} x ORDER BY 1, 2, 4
        {_SAID_AGAIN} RETURNING email_hash, channel""",
    )
    _history(sql, "said_no", "(SELECT DISTINCT email_hash, 'said_no' AS event, channel FROM said)")


def answer(sql: Statement, answers: Sequence[tuple[int, int, Any, bytes, bytes]]) -> None:
    """A yes answers its own record's no at every address that the no has followed the person to."""
    columns = {"email_hash": "int8", "channel": "int2", "sync_id": "uuid", "record": "bytea", "yes": "bytea"}
    sql.add("answers", f"SELECT * FROM {sql.rows(columns, answers)} a")
    sql.add(
        "answered",
        f"""UPDATE noes n SET answered_at = clock(), answered_by = a.yes FROM me, answers a
        WHERE n.sync_id = a.sync_id AND n.record = a.record AND n.channel = a.channel
            AND {_ANSWERABLE} AND n.answered_at IS NULL
            AND (n.email_hash = a.email_hash OR n.record = a.yes)
        RETURNING n.email_hash, n.channel""",
    )
    _history(sql, "said_yes", "(SELECT DISTINCT email_hash, 'said_yes' AS event, channel FROM answered)")


def answer_own_noes(sql: Statement, hashes: Collection[int]) -> None:
    """An order's yes answers only what orders said. A customer's no waits for that sync's guard."""
    if hashes:
        sql.add(
            "answered",
            f"""UPDATE noes n SET answered_at = clock() FROM me
            WHERE n.email_hash = ANY({sql.value(list(hashes), "int8[]")}) AND n.channel = {_EMAIL}
                AND {_ANSWERABLE} AND n.own AND n.source = me.source AND n.record = ''
                AND n.answered_at IS NULL
            RETURNING n.email_hash, n.channel""",
        )
        _history(sql, "said_yes", "(SELECT DISTINCT email_hash, 'said_yes' AS event, channel FROM answered)")


def inherit(sql: Statement, moves: Collection[tuple[int, int]]) -> None:
    """Those that `Standing.following` names."""
    if moves:
        sql.add(
            "inherited",
            f"""INSERT INTO noes AS n {_NO_COLUMNS}
            SELECT DISTINCT ON (1, 2, 3, 4) x.new, o.channel, o.sync_id, o.record, o.account, o.workspace_id,
                o.source, o.own, true
            FROM me, {sql.rows({"new": "int8", "old": "int8"}, list(moves))} x, noes o
            WHERE o.email_hash = x.old AND o.account = me.account AND o.blocks AND o.answered_at IS NULL
                AND NOT (o.channel = {_EMAIL} AND (o.sync_id = me.sync_id OR o.own AND o.source = me.source))
            {_SAID_AGAIN}""",
        )


def recheck_listed(sql: Statement, noes: Collection[tuple[int, int, bytes, bool, bool]]) -> None:
    select = f"""
    SELECT DISTINCT x.record, me.sync_id, 'consent', clock(), 1 FROM me, {sql.rows(_NO, list(noes))} x
    WHERE x.channel = {_EMAIL} AND 'listed' = (
        SELECT event FROM consent_events e
        WHERE e.email_hash = x.email_hash AND e.ledger_id = me.ledger_id AND {_LISTING}
        ORDER BY id DESC LIMIT 1
    )"""
    _recheck(sql, select)


def recheck_others(sql: Statement, left: Sequence[tuple[int, bytes]]) -> None:
    select = f"""
    SELECT DISTINCT l.key, me.sync_id, 'changed', clock(), 1
    FROM me, {sql.rows({"email_hash": "int8", "record": "bytea"}, left)} x, ledger l
    WHERE l.email_hash = x.email_hash AND l.ledger_id = me.ledger_id AND l.key <> x.record
        AND {says_yes(_EMAIL)}"""
    _recheck(sql, select)


def _recheck(sql: Statement, select: str) -> None:
    sql.add("rechecked", f"{rechecks.INSERT} {select} ORDER BY 1 {rechecks.ASK_AGAIN}")


def recheck_yeses(sql: Statement, since: datetime | None) -> None:
    lately = f"coalesce({sql.value(since, 'timestamptz')}, '-infinity')"
    select = f"""
    SELECT DISTINCT l.key, me.sync_id, 'changed', clock(), 1
    FROM me, LATERAL (
        SELECT email_hash, channel, NULL::timestamptz AS answered_at, NULL::bytea AS answered_by FROM blocks
        WHERE workspace_id = me.workspace_id AND account = me.account AND ours AND since > {lately}
        UNION ALL
        SELECT email_hash, channel, answered_at, answered_by FROM noes
        WHERE workspace_id = me.workspace_id AND account = me.account AND answered_at > {lately}
    ) c, ledger l
    WHERE l.email_hash = c.email_hash AND l.ledger_id = me.ledger_id AND {says_yes("c.channel")}
        AND l.state IN ('delivered', 'refused') AND l.deleted_at IS NULL
        AND NOT EXISTS (
            SELECT FROM noes n WHERE n.email_hash = c.email_hash AND n.channel = c.channel
                AND n.account = me.account AND n.answered_at IS NULL AND (n.blocks OR n.sync_id = me.sync_id)
        )
        AND (
            c.answered_at >= l.updated_at AND c.answered_by IS DISTINCT FROM l.key
            OR EXISTS (
                SELECT FROM blocks b WHERE b.email_hash = c.email_hash AND b.channel = c.channel
                    AND b.account = me.account AND b.ours AND NOT b.lifted
            )
        )"""
    _recheck(sql, select)
