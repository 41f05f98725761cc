"""Reading a former ledger's rows a page at a time, and what the present ledger holds of their places."""

from collections.abc import AsyncIterator, Collection
from struct import iter_unpack
from typing import Literal, NamedTuple
from uuid import UUID

from app.contract import Channel
from app.engine.consent.memory import SaidNo
from app.engine.ledger.consent_state import says_no, says_yes
from app.engine.ledger.handle import Ledger
from app.engine.ledger.lookup import COLUMNS
from app.engine.ledger.rows import Doubt, Row
from app.engine.ledger.waiting import DECLINED

_PAGE = 2000
# Every row that is out there; those that this run has not counted, but for those of a cancelled hold;
# and those that it has counted.
Which = Literal["all", "uncounted", "counted"]
_COUNTED = "run_id = $3 AND NOT approved"
_WAITS = "(SELECT {} FROM waiting_changes WHERE key = l.key)"
_WHICH: dict[Which, str] = {
    "all": "$3::uuid IS NOT NULL",
    "uncounted": f"{_WAITS.format(f'{_COUNTED} OR run_id = {DECLINED}')} IS NOT TRUE",
    "counted": f"key = ANY(ARRAY(SELECT key FROM waiting_changes WHERE key > $1 AND key < $2 AND {_COUNTED} "
    f"ORDER BY key LIMIT {_PAGE}))",
}
_OUT_THERE = {
    which: f"""
    SELECT {COLUMNS}, {_WAITS.format("approved")} FROM ledger l
    WHERE key > $1 AND key < $2 AND (at_destination OR doubt = {Doubt.REPAIR:d}) AND {condition}
    ORDER BY key LIMIT {_PAGE}
    """
    for which, condition in _WHICH.items()
}
# A `false` may be only the work of an edited expression ($5 has the channels whose expression is the same),
# unless it blocked, or came after the present ledger had written the person.
# A withdrawal that overtook a pending import is made again when that has ended, and so is one whose no a yes
# has ended at the former account ($7), since another sync may have lifted its block.
_NOES = f"""
WITH said AS MATERIALIZED (
    SELECT l.key,
        array_agg((n.email_hash, n.channel, n.record, n.own, $6::bool OR n.channel = {Channel.SMS:d})) AS noes
    FROM noes n JOIN ledger l ON l.email_hash = n.email_hash AND l.ledger_id + 0 = $2
    WHERE n.sync_id = $1 AND n.answered_at IS NULL AND (n.account = $4 OR n.record = l.key)
        AND l.addresses IS NOT NULL
        AND (n.own OR n.blocks OR {says_yes("n.channel")} AND (
            n.channel & $5::int <> 0
            OR EXISTS (SELECT FROM ledger WHERE key = n.record AND addresses IS NOT NULL)
        ))
        AND (CASE n.channel
            WHEN {Channel.EMAIL:d} THEN l.at_destination OR l.state = 'in_doubt' OR EXISTS (
                SELECT FROM rechecks WHERE key = l.key AND cause = 'overtaken'
            )
            ELSE l.at_destination AND l.state <> 'pending' AND NOT {says_no("n.channel")}
        END OR {says_no("n.channel")} AND l.state <> 'pending' AND (
            SELECT bool_and(answered_at IS NOT NULL) FROM noes o
            WHERE (o.email_hash, o.channel, o.sync_id, o.account) = (n.email_hash, n.channel, $1, $7)
        ))
    GROUP BY l.key
)
SELECT {COLUMNS}, noes FROM (SELECT * FROM said WHERE key > $3 ORDER BY key LIMIT {_PAGE * 5}) page
JOIN ledger USING (key) ORDER BY key
"""
_HOLDS = "at_destination OR state = 'rejected'"
# `+ 0` keeps the planner off the index by ledger, whose statistics have not seen a new ledger's rows.
_BY_EMAIL = f"""
SELECT email_hash, bool_or(at_destination) FROM ledger l
WHERE email_hash = ANY($2) AND ledger_id + 0 = $1
    AND ({_HOLDS} AND {says_yes(f"{Channel.EMAIL:d}")}) GROUP BY 1
"""
_BY_KEY = f"""
SELECT key, at_destination FROM ledger
WHERE key = ANY($1) AND ({_HOLDS}) AND NOT (at_destination AND address_hash IS NOT NULL)
"""
_NOTE_PLANNED = (
    "INSERT INTO sightings (run_id, keys) SELECT id, $2 FROM runs WHERE id = $1 AND finished_at IS NULL"
)
_PLANNED = """
SELECT id, (SELECT string_agg(substr(one, 2), '') FROM unnest(keys) one WHERE get_byte(one, 0) = 255)
FROM (SELECT * FROM sightings WHERE run_id = $1 AND id > $2 ORDER BY id LIMIT 20) some_sightings ORDER BY id
"""


class Page(NamedTuple):
    rows: list[Row]
    # Those whose removal waits, and whether a person has approved it, in whichever run.
    waiting: dict[bytes, bool]


async def out_there(former: Ledger, which: Which) -> AsyncIterator[Page]:
    """The rows whose records are at the destination, or may come back there by a late write."""
    after, end = former.range
    while found := await former.pool.fetch(_OUT_THERE[which], after, end, former.lease.run_id):
        yield Page(
            [Row(*row[:-1]) for row in found], {row[0]: row[-1] for row in found if row[-1] is not None}
        )
        after = found[-1][0]


async def with_noes(
    former: Ledger, account: str, former_account: str, unedited: Channel, *, blocks: bool
) -> AsyncIterator[list[tuple[Row, list[SaidNo]]]]:
    """The rows that are owed a no which the sync has stored for `account`, each with its noes."""
    after, whose = b"", (former.sync_id, former.id)
    while found := await former.pool.fetch(
        _NOES, *whose, after, account, unedited.value, blocks, former_account
    ):
        yield [(Row(*row[:-1]), [SaidNo(*no) for no in row[-1]]) for row in found]
        after = found[-1][0]


async def emails_held(ledger: Ledger, email_hashes: Collection[int]) -> dict[int, bool]:
    """True for those that the ledger has at the destination, and False for those of rejected records."""
    return {row[0]: row[1] for row in await ledger.pool.fetch(_BY_EMAIL, ledger.id, list(email_hashes))}


async def ids_held(ledger: Ledger, keys: Collection[bytes]) -> dict[bytes, bool]:
    """Likewise, for records that the destination knows by their ids and not by an address."""
    return {row[0]: row[1] for row in await ledger.pool.fetch(_BY_KEY, list(keys))}


async def note_planned(ledger: Ledger, hashes: Collection[int]) -> None:
    """A plan has no ledger to hold places in. Its sightings do, as values that no key can be."""
    if hashes:
        values = [b"\xff" + each.to_bytes(8, signed=True) for each in hashes]
        await ledger.pool.execute(_NOTE_PLANNED, ledger.lease.run_id, values)


async def planned(ledger: Ledger) -> AsyncIterator[list[int]]:
    after = UUID(int=0)
    while found := await ledger.pool.fetch(_PLANNED, ledger.lease.run_id, after):
        yield [each for _, packed in found for (each,) in iter_unpack(">q", packed or b"")]
        after = found[-1][0]
