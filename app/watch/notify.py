"""Empties the outbox. An event is sent at least once, under one id, and never before an earlier one of
its subject. A process claims a whole channel, so a slow endpoint holds one task and nobody else's mail.
"""

import asyncio
from dataclasses import dataclass
from uuid import UUID

import asyncpg
import structlog

from app.core.shares import OPERATOR_SHARE, Share
from app.db.database import OUTAGE
from app.engine.ledger.upkeep.prune import delete_in_steps
from app.runtime import Runtime
from app.watch import operator
from app.watch.events import Event
from app.watch.transports import NotSent, Target, send, send_seconds

log = structlog.get_logger(__name__)

# Seconds after each failed attempt: about three days in all.
RETRY_WAITS = (1, 2, 4, 8, 15, 30, 60, 120, 300, 600, 1800, 3600, 7200, 14400, 28800, 43200, 86400, 86400)
_SHORTEST_CLAIM_SECONDS = 5
# Channels served at once, counted apart: failing ones cannot take the places of those that work.
_WORKING_CHANNELS, _FAILING_CHANNELS = 256, 64
_CHANNELS_PER_WORKSPACE = 4
_SENDS_AT_ONCE = {"webhook": 8, "slack": 1, "email": 2}
_ROUNDS_PER_CLAIM = 50
_LONGEST_BACKOFF = 300
_LONGEST_RETRY_AFTER = 3600

_SENDABLE = """
d.state = 'pending' AND d.available_at <= clock() AND (
    SELECT true FROM deliveries earlier
    WHERE earlier.subject = d.subject AND earlier.channel_id = d.channel_id
        AND earlier.state = 'pending' AND earlier.number < d.number
    LIMIT 1
) IS NULL
"""
_FREE = "enabled AND (busy_until IS NULL OR busy_until <= clock())"
_CLAIM = f"""
WITH due AS (
    SELECT c.id, c.busy_until, c.consecutive_failures > 0 AS failing,
        row_number() OVER (PARTITION BY c.workspace_id ORDER BY c.busy_until NULLS FIRST) AS turn
    FROM channels c
    WHERE c.id IN (SELECT channel_id FROM deliveries WHERE state = 'pending' AND available_at <= clock())
        AND {_FREE} AND (c.workspace_id IS NOT NULL OR c.kind = ANY($1))
        AND (SELECT true FROM deliveries d WHERE d.channel_id = c.id AND {_SENDABLE} LIMIT 1)
),
chosen AS (
    (SELECT id FROM due WHERE NOT failing AND turn <= {_CHANNELS_PER_WORKSPACE}
     ORDER BY turn, busy_until NULLS FIRST LIMIT $2)
    UNION ALL
    (SELECT id FROM due WHERE failing ORDER BY turn, busy_until LIMIT $3)
)
UPDATE channels SET claim = gen_random_uuid(), busy_until = clock() + make_interval(secs => $4)
WHERE id = ANY(ARRAY(
    SELECT id FROM channels WHERE id = ANY(ARRAY(SELECT id FROM chosen)) AND {_FREE}
    FOR NO KEY UPDATE SKIP LOCKED
))
RETURNING id, claim, consecutive_failures > 0 AS failing
"""
_RENEW = """
UPDATE channels SET busy_until = clock() + make_interval(secs => $3)
WHERE id = $1 AND claim = $2 AND enabled
RETURNING workspace_id, kind, target
"""
_NEXT = f"""
SELECT number, id, type, created_at, attempts,
    jsonb_build_object(
        'workspace_name', (SELECT name FROM workspaces WHERE id = (data ->> 'workspace_id')::uuid),
        'sync_name', (SELECT name FROM syncs WHERE id = (data ->> 'sync_id')::uuid)
    ) || data AS data
FROM deliveries d WHERE channel_id = $1 AND {_SENDABLE}
ORDER BY available_at, number LIMIT $2
"""
_RECORD = """
UPDATE deliveries SET attempts = attempts + 1, last_attempt_at = clock(), last_error = $2, state = $3,
    available_at = clock() + make_interval(secs => $4)
WHERE number = $1 AND state = 'pending'
"""
# A channel that fails backs off, so a dead endpoint with a long queue is not hammered.
_RELEASE = f"""
UPDATE channels SET claim = NULL, last_error = $3,
    consecutive_failures = CASE WHEN $6 THEN consecutive_failures + 1 ELSE 0 END,
    last_success_at = CASE WHEN $4 THEN clock() ELSE last_success_at END,
    busy_until = clock() + make_interval(secs => CASE WHEN NOT $6 THEN 0
        ELSE greatest($5, least(2 ^ least(consecutive_failures, 16), {_LONGEST_BACKOFF})) END)
WHERE id = $1 AND claim = $2
"""
_HAND_BACK = "UPDATE channels SET claim = NULL, busy_until = clock() WHERE id = ANY($1) AND claim = ANY($2)"


@dataclass(frozen=True, slots=True)
class _Claim:
    id: UUID
    claim: UUID
    failing: bool


async def open_target(rt: Runtime, workspace_id: UUID | None, kind: str, sealed: bytes | None) -> Target:
    if workspace_id is None or sealed is None:
        return operator.targets(rt.settings)[kind]
    return Target(kind, **(await rt.vault(workspace_id)).open_json(sealed))


async def try_send(rt: Runtime, share: Share, target: Target, event: Event) -> NotSent | None:
    try:
        await send(rt, share, target, event)
    except NotSent as failure:
        return failure
    except Exception:
        log.exception("a notification could not be made", event_id=str(event.id))
        return NotSent("The notification could not be made. The operator's log has the cause.")
    return None


class Notifier:
    def __init__(self, rt: Runtime) -> None:
        self._rt = rt
        self._claim_seconds = float(max(2 * send_seconds(rt), _SHORTEST_CLAIM_SECONDS))
        self._serving: dict[asyncio.Task[None], _Claim] = {}

    async def send_due(self) -> int:
        """Starts on the channels that have something due, and returns how many without waiting for them."""
        failing = sum(claim.failing for claim in self._serving.values())
        rows = await self._rt.db.pool.fetch(
            _CLAIM,
            list(operator.targets(self._rt.settings)),
            max(0, _WORKING_CHANNELS - (len(self._serving) - failing)),
            max(0, _FAILING_CHANNELS - failing),
            self._claim_seconds,
        )
        for row in rows:
            claim = _Claim(**row)
            task = asyncio.create_task(self._serve(claim))
            self._serving[task] = claim
            task.add_done_callback(self._serving.pop)
        return len(rows)

    async def idle(self) -> None:
        while self._serving:
            await asyncio.wait(list(self._serving))

    async def close(self) -> None:
        """Hands unfinished channels back, so that another process takes them at once."""
        unfinished = dict(self._serving)
        if not unfinished:
            return
        for task in unfinished:
            task.cancel()
        await self.idle()
        claims = unfinished.values()
        try:
            await self._rt.db.pool.execute(
                _HAND_BACK, [each.id for each in claims], [each.claim for each in claims], timeout=2
            )
        except OUTAGE:
            log.warning("channels were not handed back; their claims will run out")

    async def _serve(self, claim: _Claim) -> None:
        try:
            await self._drain(claim)
        except OUTAGE:
            log.warning(
                "the database is out of reach; a channel's claim will run out", channel_id=str(claim.id)
            )
        except Exception:
            log.exception("a channel could not be served", channel_id=str(claim.id))

    async def _drain(self, claim: _Claim) -> None:
        pool = self._rt.db.pool
        failures: list[NotSent] = []
        delivered = failed = False
        for _ in range(_ROUNDS_PER_CLAIM):
            # Read anew for each round: the channel may have been changed, turned off or taken over.
            channel = await pool.fetchrow(_RENEW, claim.id, claim.claim, self._claim_seconds)
            due = channel and await pool.fetch(_NEXT, claim.id, _SENDS_AT_ONCE[channel["kind"]])
            if not channel or not due:
                break
            target = await open_target(self._rt, *channel)
            async with asyncio.TaskGroup() as group:
                attempts = [group.create_task(self._attempt(target, row)) for row in due]
            failures = [failure for attempt in attempts if (failure := attempt.result())]
            unsent = sum(not failure.partly for failure in failures)
            delivered, failed = delivered or unsent < len(due), unsent > 0
            if failed:
                break
        error = str(failures[0]) if failures else None
        rest = min(max((failure.retry_after for failure in failures), default=0), _LONGEST_RETRY_AFTER)
        await pool.execute(_RELEASE, claim.id, claim.claim, error, delivered, float(rest), failed)

    async def _attempt(self, target: Target, row: asyncpg.Record) -> NotSent | None:
        event = Event(row["id"], row["type"], row["created_at"], row["data"])
        # Not the workspace's share, so that its runs' hanging calls cannot hold up the alert about them.
        failure = await try_send(self._rt, OPERATOR_SHARE, target, event)
        if failure is None or failure.partly:
            state, wait = "delivered", 0
        elif row["attempts"] < len(RETRY_WAITS):
            state, wait = "pending", RETRY_WAITS[row["attempts"]]
        else:
            state, wait = "failed", 0
            log.warning("a notification was given up", event_id=str(row["id"]))
        await self._rt.db.pool.execute(_RECORD, row["number"], failure and str(failure), state, wait)
        return failure


async def prune(rt: Runtime) -> None:
    """Deliveries and resolved alerts are kept as long as runs. An unsent one gets at least a week."""
    old = "< clock() - make_interval(days => $1)"
    for table, condition in (
        (
            "deliveries",
            f"created_at {old} AND (state <> 'pending' OR created_at < clock() - interval '7 days')",
        ),
        ("alerts", f"opened_at {old} AND resolved_at {old}"),
    ):
        await delete_in_steps(rt.db.pool, table, condition, rt.settings.run_retention_days)
