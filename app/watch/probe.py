"""The `auto_resume` probe: read from the cursor and inspect the destination. It writes and moves nothing."""

import asyncio
from contextlib import aclosing, suppress
from uuid import UUID

import structlog

from app.contract import Fault, Halt, Json, Source, Wait
from app.db.database import OUTAGE
from app.engine.ledger.keys import key_range
from app.engine.ledger.lookup import any_record, sealed_cursor
from app.engine.publication import Publication, load_publication, open_ends
from app.engine.queue.kinds import SCHEDULED
from app.engine.run.read_check import falsehood
from app.runtime import Runtime
from app.watch.resume import PAUSED_BY_FAILURES, Pause, lift

log = structlog.get_logger(__name__)

AT_ONCE = 16
SECONDS_EACH = 30
SECONDS_IN_ALL = 120

# Workspaces take turns, and who waited longest goes first, so what one hour has no time for leads the next.
# A fault of Syncward's own is not one that a probe could see.
_CANDIDATES = f"""
SELECT id, workspace_id, version, state_since FROM (
    SELECT paused.*,
        (SELECT max(probed_at) FROM alerts WHERE sync_id = paused.id AND state = 'open') AS probed_at
    FROM (
        {PAUSED_BY_FAILURES} AND coalesce((s.policy ->> 'auto_resume')::boolean, $1)
            AND s.last_error ->> 'code' IS DISTINCT FROM 'internal_error'
    ) AS paused
) AS candidates
ORDER BY row_number() OVER (PARTITION BY workspace_id ORDER BY probed_at NULLS FIRST), probed_at NULLS FIRST
"""
_MARK = "UPDATE alerts SET probed_at = clock() WHERE sync_id = $1 AND kind = 'sync_paused' AND state = 'open'"


async def _reads(rt: Runtime, publication: Publication, source: Source) -> bool:
    """Whether the source yields a record, or is believably empty."""
    must_hold_a_record = not source.events and await any_record(rt.db.pool, key_range(publication.ledger_id))
    sealed = await sealed_cursor(rt.db.by_key, publication.sync_id, SCHEDULED)
    cursor: Json = sealed and (await rt.vault(publication.workspace_id)).open_json(sealed)
    async with aclosing(source.read(cursor, since=publication.began_at if source.events else None)) as pages:
        async for page in pages:
            if page.records:
                return True
            if page.evidence and falsehood(page.evidence, must_hold_a_record):
                return False
    return True


async def _has_cleared(rt: Runtime, pause: Pause) -> bool:
    publication = await load_publication(rt, pause.sync_id, pause.version)
    source, destination = await open_ends(rt, publication)
    try:
        if not await _reads(rt, publication, source):
            return False
        fields = await source.describe()
    finally:
        await source.close()
    await destination.probe()
    inspection = await destination.inspect(publication.rule.mapping, fields, publication.source.details)
    return not any(finding.blocking for finding in inspection.findings)


async def _probe(rt: Runtime, pause: Pause) -> bool:
    try:
        async with asyncio.timeout(SECONDS_EACH):
            return await _has_cleared(rt, pause)
    except (Fault, Wait, Halt, *OUTAGE) as error:
        log.info("a probe failed", sync_id=str(pause.sync_id), error=type(error).__name__)
    except Exception:
        log.exception("a probe met a fault", sync_id=str(pause.sync_id))
    return False


async def probe_paused(rt: Runtime) -> tuple[int, list[UUID]]:
    """How many syncs were probed, and those that were resumed."""
    pauses = (Pause(*row) for row in await rt.db.pool.fetch(_CANDIDATES, rt.settings.auto_resume))
    probed: list[UUID] = []
    resumed: list[UUID] = []

    async def work() -> None:
        for pause in pauses:
            await rt.db.pool.execute(_MARK, pause.sync_id)
            probed.append(pause.sync_id)
            if await _probe(rt, pause):
                async with rt.db.transaction() as sql:
                    if await lift(sql, rt.settings, pause):
                        resumed.append(pause.sync_id)

    with suppress(TimeoutError):
        async with asyncio.timeout(SECONDS_IN_ALL), asyncio.TaskGroup() as group:
            for _ in range(AT_ONCE):
                group.create_task(work())
    return len(probed), resumed
