"""A creating call with an `Idempotency-Key` takes effect at most once, and its reply is given again.

Rows are hashed and sealed under the caller's own bearer token, of which no copy is in the database. So
only that caller can find or read one, and rotating SECRET_KEY does not touch them.
"""

from dataclasses import astuple, dataclass
from uuid import UUID

from app.core.crypto import Vault
from app.db.database import Sql
from app.engine.ledger.upkeep.prune import delete_in_steps
from app.services.problems import Problem, invalid

_KEPT = "interval '24 hours'"
# Longer than any request may take.
_BUSY = "interval '5 minutes'"

_CLAIM = f"""
INSERT INTO idempotency_keys (id, request, workspace_id, busy_until) VALUES ($1, $2, $3, clock() + {_BUSY})
ON CONFLICT DO NOTHING RETURNING true
"""
_EARLIER = "SELECT request, reply, busy_until > clock() AS busy FROM idempotency_keys WHERE id = $1"


@dataclass(frozen=True, slots=True)
class Reply:
    status: int
    headers: dict[str, str]
    body: str


@dataclass(frozen=True, slots=True)
class Claim:
    id: bytes
    vault: Vault


async def begin(sql: Sql, token: str, workspace_id: UUID | None, key: str, request: bytes) -> Claim | Reply:
    """The right to carry the request out, or the reply that it got before."""
    vault = Vault(token.encode())
    claim = Claim(vault.hasher("idempotency-key")(key.encode()), vault)
    digest = vault.hasher("idempotent-request")(request)
    if await sql.fetchval(_CLAIM, claim.id, digest, workspace_id):
        return claim
    earlier = await sql.fetchrow(_EARLIER, claim.id)
    if earlier and earlier["request"] != digest:
        message = "It was used for a different request. Nothing was changed. Use a new key."
        raise invalid("Idempotency-Key", message, "idempotency_key_reused")
    if earlier and earlier["reply"]:
        return Reply(*vault.open_json(earlier["reply"]))
    if earlier and not earlier["busy"]:
        raise Problem(
            409,
            "idempotency_outcome_unknown",
            "The first request with this Idempotency-Key broke off, and may have taken effect. "
            "Look for what it would have created, and if that is missing, use a new key.",
        )
    detail = "A request with this Idempotency-Key is in progress. Send it again shortly to get its reply."
    raise Problem(409, "idempotency_in_progress", detail, headers={"Retry-After": "1"})


async def end(sql: Sql, claim: Claim, reply: Reply) -> None:
    """A refusal changed nothing, so it frees the key. After a fault of ours, nobody knows."""
    if reply.status < 400:
        sealed = claim.vault.seal_json(astuple(reply))
        await sql.execute("UPDATE idempotency_keys SET reply = $2 WHERE id = $1", claim.id, sealed)
    elif reply.status < 500:
        await sql.execute("DELETE FROM idempotency_keys WHERE id = $1", claim.id)
    else:
        await sql.execute("UPDATE idempotency_keys SET busy_until = clock() WHERE id = $1", claim.id)


async def prune(sql: Sql) -> None:
    await delete_in_steps(sql, "idempotency_keys", f"created_at < clock() - {_KEPT}")
