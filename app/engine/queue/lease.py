"""The lease: a run's sole right to write for its sync."""

from dataclasses import dataclass, field
from typing import Any
from uuid import UUID

from app.db.database import Sql
from app.engine.stop_reasons import Cancelled, LeaseLost, other_account, unpublished

# In every statement that uses these, $1 is the run and $2 its token.
HOLDS_LEASE = "r.id = $1 AND r.lease_token = $2 AND r.lease_until > clock()"
PROOF = f"""
SELECT s.state = 'paused' OR w.suspended_at IS NOT NULL AS stopped,
    s.state = 'active' AND s.version = r.version AS published,
    EXISTS (SELECT FROM connections WHERE id = v.source_id AND identity = v.source_identity) AS source,
    EXISTS (SELECT FROM connections WHERE id = v.destination_id AND identity = v.destination_identity)
        AS destination,
    r.cancel_requested,
    s.recheck_at <= clock() AS marks_due,
    r.kind <> 'scheduled' AND EXISTS (
        SELECT FROM runs WHERE sync_id = s.id AND kind = 'scheduled' AND finished_at IS NULL
            AND available_at <= clock()
    ) AS tick_due,
    EXISTS (SELECT FROM erasures WHERE workspace_id = w.id) AS erasures,
    (extract(epoch FROM clock()) * 1000)::bigint AS milliseconds
FROM runs r
JOIN syncs s ON s.id = r.sync_id
JOIN workspaces w ON w.id = r.workspace_id
JOIN versions v ON v.sync_id = r.sync_id AND v.number = r.version
WHERE {HOLDS_LEASE}
"""
MAY_WRITE = "published AND source AND destination AND NOT stopped AND NOT cancel_requested"

_RENEW = """
WITH renewed AS (
    UPDATE runs SET lease_until = clock() + make_interval(secs => $2)
    WHERE id IN (
        SELECT id FROM runs
        WHERE status = 'running' AND lease_token = ANY($1)
            AND lease_until BETWEEN clock() AND clock() + make_interval(secs => $2::float8 * 2 / 3)
        FOR NO KEY UPDATE SKIP LOCKED
    )
)
SELECT lease_token FROM runs WHERE status = 'running' AND lease_token = ANY($1)
"""


@dataclass
class Lease:
    run_id: UUID
    token: UUID
    # The latest row of `PROOF`.
    news: dict[str, Any] = field(default_factory=dict)

    def accept(self, proof: Any) -> None:
        """Raise unless this row of `PROOF` lets the run go on."""
        if proof is None:
            raise LeaseLost
        self.news = dict(proof)
        if proof["stopped"]:
            raise Cancelled
        if not proof["published"]:
            raise unpublished()
        for end in ("source", "destination"):
            if not proof[end]:
                raise other_account(end)

    async def prove(self, sql: Sql) -> None:
        self.accept(await sql.fetchrow(PROOF, self.run_id, self.token))

    def stop_if_cancelled(self) -> None:
        if self.news["cancel_requested"]:
            raise Cancelled


async def renew(sql: Sql, tokens: list[UUID], seconds: float) -> set[UUID]:
    """Renew those that are a third used. Returns the tokens that have not been revoked."""
    return {row[0] for row in await sql.fetch(_RENEW, tokens, float(seconds))}
