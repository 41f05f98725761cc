"""The times that a sync wrote a confirmed payload again on purpose."""

from dataclasses import dataclass
from datetime import UTC, datetime
from typing import Any, Literal
from uuid import UUID

from pydantic import with_config

from app.db.database import plain
from app.db.tables import Sync
from app.engine.ledger.keys import RowKeys, key_range
from app.runtime import Runtime
from app.services.audit import Actor
from app.services.tenancy.ownership import owned

Cause = Literal["late_write", "overtaken", "resend", "restore", "consent", "drift"]
# `created_at`, the ledger key and the version of the last repair listed.
Position = tuple[datetime, bytes, int]

_START: Position = (datetime(9000, 1, 1, tzinfo=UTC), b"", 0)
_PAGE = """
SELECT * FROM repairs
WHERE sync_id = $1 AND (created_at, key, version) < ($2, $3, $4) AND key >= $5 AND key < $6
    AND ($7::text IS NULL OR cause = $7) AND ($8::uuid IS NULL OR run_id = $8)
ORDER BY created_at DESC, key DESC, version DESC LIMIT $9
"""
_OF_RECORD = "SELECT * FROM repairs WHERE key = $1 ORDER BY version DESC LIMIT 50"


# The API replies with it, so its docstrings are in the OpenAPI document.
@with_config(use_attribute_docstrings=True)
@dataclass(frozen=True, slots=True)
class Repair:
    id: str
    """The source's id of the record."""
    version: int
    """The `version` that an HTTP endpoint gets with this write."""
    cause: Cause
    run_id: UUID
    """The run that reserved it. If that run was cut short, a later one sent it, or none did."""
    created_at: datetime
    """Always before the destination was called."""


def _repair(keys: RowKeys, row: Any) -> Repair:
    return Repair(keys.record_id(row["key"]), row["version"], row["cause"], row["run_id"], row["created_at"])


async def page(
    rt: Runtime,
    actor: Actor,
    sync_id: UUID,
    cause: Cause | None,
    run_id: UUID | None,
    limit: int,
    after: Position | None,
) -> tuple[list[Repair], Position | None]:
    """The newest first, and where the next page begins. Like the ledger, it starts afresh with a new end."""
    vault = await rt.vault(actor.workspace_id)
    async with rt.db.session() as session:
        ledger_id = (await owned(session, Sync, actor.workspace_id, sync_id)).ledger_id or 0
        bounds = (*(after or _START), *key_range(ledger_id))
        rows = await (await plain(session)).fetch(_PAGE, sync_id, *bounds, cause, run_id, limit + 1)
    keys = RowKeys(vault, ledger_id)
    last = (rows[-2]["created_at"], rows[-2]["key"], rows[-2]["version"]) if len(rows) > limit else None
    return [_repair(keys, row) for row in rows[:limit]], last


async def of_record(rt: Runtime, actor: Actor, ledger_id: int | None, record_id: str | None) -> list[Repair]:
    """The caller has found this ledger in the actor's workspace."""
    if ledger_id is None or record_id is None:
        return []
    keys = RowKeys(await rt.vault(actor.workspace_id), ledger_id)
    return [_repair(keys, row) for row in await rt.db.pool.fetch(_OF_RECORD, keys.key(record_id))]
