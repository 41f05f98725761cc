"""What a ledger delivered is not forgotten when a new key, source or list begins another.

An erased person's listing is a leftover too: it gets a former ledger of its own, with one row.
"""

from collections.abc import Sequence
from datetime import datetime
from typing import Any, Literal, NamedTuple
from uuid import UUID

from app.contract import Json
from app.core.crypto import Vault
from app.db.database import Sql, jsonb
from app.engine.ledger import rechecks
from app.engine.ledger.handle import Ledger
from app.engine.ledger.keys import RowKeys
from app.engine.ledger.rows import Doubt
from app.engine.ledger.upkeep import forget
from app.engine.ledger.waiting import DECLINED
from app.engine.queue.lease import LEASED

Choice = Literal["remove", "keep"]

# Back at a list that it had left, the sync is in charge of what it left there again.
_KEEP = """
WITH a AS (DELETE FROM waiting_changes WHERE sync_id = $1), b AS (DELETE FROM repairs WHERE sync_id = $1),
earlier AS (
    UPDATE former_ledgers f SET compared = false,
        remove = remove OR $4 AND (v.destination_identity, v.destination_place) = ($5, $6::jsonb)
    FROM versions v WHERE f.sync_id = $1 AND v.sync_id = $1 AND v.number = f.version
)
INSERT INTO former_ledgers (ledger_id, sync_id, version, remove)
SELECT ledger_id, id, $2, $3 FROM syncs WHERE id = $1
"""
_UNLIST = f"""
WITH former AS (
    INSERT INTO former_ledgers (ledger_id, sync_id, version, remove, erased) VALUES ($1, $2, $3, true, $4)
)
INSERT INTO ledger (
    key, ledger_id, state, digest, version, at_destination, consent, doubt, tries, addresses, run_id
)
VALUES ($5, $1, 'delivered', 0, 0, true, 0, 0, 0, $6, '{UUID(int=0)}')
"""
_DROP_UNLISTINGS = """
DELETE FROM former_ledgers f USING syncs s
WHERE s.id = f.sync_id AND s.workspace_id = $1 AND f.erased = $2 AND f.ledger_id = coalesce($3, f.ledger_id)
RETURNING f.sync_id, f.ledger_id
"""
_EXISTS = "SELECT EXISTS (SELECT FROM former_ledgers WHERE ledger_id = $1)"
_FIRST_KEY = "substr(int8send(f.ledger_id), 3)"
# SQL: `key` is one of the former ledger `f`.
_ITS_KEY = f"key >= {_FIRST_KEY} AND key < substr(int8send(f.ledger_id + 1), 3)"
# SQL on a sync `s`: a write for one of its former ledgers is to be tried again.
FAILING = f"""EXISTS (
    SELECT FROM former_ledgers f
    WHERE sync_id = s.id AND EXISTS (SELECT FROM rechecks WHERE {_ITS_KEY} AND cause = 'retry')
)"""
# A draft with other places has the ledger 0. Publishing it would make a former ledger of the sync's own.
_FORMERS = f"""
SELECT f.ledger_id, f.version, f.remove, f.compared, f.records, f.erased IS NOT NULL, v.audience, v.events,
    v.source_identity, v.destination_identity, v.destination_place, v.destination_id, v.rule::text,
    v.destination_schema,
    EXISTS (SELECT FROM rechecks WHERE {_ITS_KEY} AND due_at <= clock())
        OR EXISTS (SELECT FROM waiting_changes WHERE {_ITS_KEY} AND run_id <> {DECLINED}),
    (SELECT extract(epoch FROM due_at - clock())::float8 FROM rechecks
     WHERE key = {_FIRST_KEY} AND due_at > clock()),
    clock()
FROM (
    SELECT ledger_id, version, remove, compared, records, erased FROM former_ledgers WHERE sync_id = $1
    UNION ALL
    SELECT ledger_id, version, destination_identity = $3, false, 0, NULL
    FROM syncs s JOIN versions ON sync_id = s.id AND number = s.version WHERE s.id = $1 AND $2::int8 = 0
) f JOIN versions v ON v.sync_id = $1 AND v.number = f.version
ORDER BY f.erased IS NULL, f.ledger_id
"""
# From here on, $1 and $2 prove the lease, and $3 and $4 are the ledger's range of keys.
_IN_RANGE = "key >= $3 AND key < $4"
_BEGIN_COMPARING = f"""
UPDATE former_ledgers
SET compared = true, records = (SELECT count(*) FROM ledger WHERE {_IN_RANGE} AND at_destination)
WHERE ledger_id = $5 AND {LEASED} RETURNING records
"""
_ANSWER_RECHECKS = f"DELETE FROM rechecks WHERE {_IN_RANGE} AND due_at <= $5 AND {LEASED}"
_NOTE_SEEN = f"UPDATE rechecks SET opt_outs_seen = true WHERE {_IN_RANGE} AND due_at <= clock() AND {LEASED}"
# The ledger's first key is no record's, so its recheck stands for the whole ledger.
_REST = f"""
WITH until AS (SELECT clock() + make_interval(secs => $6) AS at WHERE {LEASED}),
    later AS (UPDATE rechecks SET due_at = at FROM until WHERE key > $3 AND key < $4 AND due_at < at)
{rechecks.INSERT} SELECT $3, $5, 'retry', at, 1 FROM until
ON CONFLICT (key) DO UPDATE SET due_at = excluded.due_at, opt_outs_seen = false
"""
_DROP_UNFINISHED = f"""
a AS (DELETE FROM rechecks WHERE {_IN_RANGE} AND EXISTS (TABLE done)),
b AS (DELETE FROM waiting_changes WHERE {_IN_RANGE} AND EXISTS (TABLE done)),
c AS (DELETE FROM reservations WHERE sync_id = $5 AND ledger_id = $6 AND EXISTS (TABLE done))
"""
_ABANDON_WRITES = f"""
WITH done AS (SELECT WHERE {LEASED}), {_DROP_UNFINISHED}
UPDATE ledger SET state = 'in_doubt' WHERE ledger_id = $6 AND state = 'pending' AND EXISTS (TABLE done)
"""
# An erased person's address goes at once. Other rows can be millions, and are left to pruning.
_FORGET = f"""
WITH done AS (
    DELETE FROM former_ledgers WHERE ledger_id = $6 AND {LEASED} AND ($7 OR NOT (
        EXISTS (SELECT FROM reservations WHERE sync_id = $5 AND ledger_id = $6)
        OR EXISTS (
            SELECT FROM ledger
            WHERE {_IN_RANGE} AND (at_destination OR doubt = {Doubt.REPAIR:d} AND erased IS NULL)
        )
    )) RETURNING erased
), {_DROP_UNFINISHED}
DELETE FROM ledger WHERE {_IN_RANGE} AND EXISTS (SELECT FROM done WHERE erased IS NOT NULL)
"""
_HAND_OVER = f"""
WITH a AS (DELETE FROM waiting_changes WHERE key = ANY($3) AND {LEASED})
DELETE FROM ledger WHERE key = ANY($3) AND {LEASED}
"""


class Former(NamedTuple):
    """`db.tables.FormerLedger` with its `Version`."""

    ledger_id: int
    version: int
    remove: bool
    compared: bool
    records: int
    erasure: bool
    audience: bool
    events: bool
    source_identity: str
    destination_identity: str
    destination_place: Json
    destination_id: UUID
    stored_rule: str
    schema: Json
    # An earlier run left removals unfinished, or a retry is due.
    unfinished: bool
    # Seconds until a destination that has failed is tried again.
    rests: float | None
    read_at: datetime


def removes(old: Any, new: Any, choice: Choice | None) -> bool:
    """For two rows of `versions`. A former URL or account may be the same system under another name."""
    return choice == "remove" if choice else old["destination_identity"] == new["destination_identity"]


async def keep(sql: Sql, sync_id: UUID, old: Any, new: Any, choice: Choice | None) -> None:
    """In the transaction that publishes `new`, before the sync draws its next ledger."""
    left, place = ((each["destination_identity"], each["destination_place"]) for each in (old, new))
    takes_over = choice != "keep" and left != place
    arguments = (old["number"], removes(old, new, choice), takes_over, place[0], jsonb(place[1]))
    await sql.execute(_KEEP, sync_id, *arguments)


async def unlist(
    sql: Sql, vault: Vault, sync_id: UUID, version: int, email_hash: int, addresses: Sequence[str]
) -> int:
    """In a transaction: have an erased person taken off that version's list. Returns the new ledger's id."""
    ledger_id: int = await sql.fetchval("SELECT nextval('ledger_ids')")
    key = RowKeys(vault, ledger_id).key("")
    await rechecks.ask(sql, sync_id, [key], "changed")
    await sql.execute(_UNLIST, ledger_id, sync_id, version, email_hash, key, vault.seal_json(addresses))
    return ledger_id


async def drop_unlistings(sql: Sql, workspace_id: UUID, email_hash: int, only: int | None = None) -> None:
    """In a transaction: all of a person's, or the one with that ledger id."""
    if dropped := await sql.fetch(_DROP_UNLISTINGS, workspace_id, email_hash, only):
        await forget.ledgers(sql, *zip(*dropped, strict=True))


async def exists(sql: Sql, ledger_id: int) -> bool:
    return bool(await sql.fetchval(_EXISTS, ledger_id))


async def formers(ledger: Ledger, destination_identity: str) -> list[Former]:
    """Those of this ledger's sync, erased people's first."""
    found = await ledger.pool.fetch(_FORMERS, ledger.sync_id, ledger.id, destination_identity)
    return [Former(*row) for row in found]


async def begin_comparing(former: Ledger) -> int:
    """Returns how many records it has at the destination."""
    return await former.pool.fetchval(_BEGIN_COMPARING, *former.proof, *former.range, former.id) or 0


async def hand_over(former: Ledger, keys: Sequence[bytes]) -> None:
    """The sync's present ledger holds these places, and sees to them from now on."""
    if keys:
        await former.pool.execute(_HAND_OVER, *former.proof, keys)


async def answer_rechecks(former: Ledger, due_at: datetime) -> None:
    await former.pool.execute(_ANSWER_RECHECKS, *former.proof, *former.range, due_at)


async def note_seen(former: Ledger) -> None:
    await former.pool.execute(_NOTE_SEEN, *former.proof, *former.range)


async def rest(former: Ledger, seconds: float) -> None:
    """Nothing of it is due before then, and then a run comes for it."""
    await former.pool.execute(_REST, *former.proof, *former.range, former.sync_id, float(seconds))


async def abandon_writes(former: Ledger) -> None:
    """Its destination is out of reach, so nothing that is on its way can be finished. Its rows stay."""
    await former.pool.execute(_ABANDON_WRITES, *former.proof, *former.range, former.sync_id, former.id)


async def forget_former(former: Ledger, *, regardless: bool = False) -> None:
    """Once nothing of it is at the destination or on its way there, or `regardless` of that."""
    await former.pool.execute(_FORGET, *former.proof, *former.range, former.sync_id, former.id, regardless)
