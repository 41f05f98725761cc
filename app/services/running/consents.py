"""The history of a person's consent, listings and blocks."""

from collections.abc import Iterable
from typing import Any
from uuid import UUID

from app.contract import Channel
from app.db.erased import email_hasher
from app.runtime import Runtime

_HISTORY = f"""
SELECT at, event, CASE channel WHEN {Channel.SMS:d} THEN 'sms' ELSE 'email' END AS channel, sync_id, run_id,
    version
FROM consent_events WHERE workspace_id = $1 AND email_hash = ANY($2) ORDER BY id
"""


async def history(rt: Runtime, workspace_id: UUID, emails: Iterable[str]) -> list[dict[str, Any]]:
    """The oldest first."""
    hashes = list(map(email_hasher(await rt.vault(workspace_id)), emails))
    return list(map(dict, await rt.db.pool.fetch(_HISTORY, workspace_id, hashes)))
