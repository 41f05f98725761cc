"""The operator's app on one account: the one secret that all its connections share, in every workspace."""

from collections.abc import AsyncIterator, Mapping
from contextlib import asynccontextmanager
from datetime import timedelta
from uuid import UUID

from app.contract import Connector, Json, Model
from app.core.shares import OPERATOR_SHARE
from app.db.database import jsonb
from app.engine.connections import OpenInstallation, StoredConnection, open_installation, open_link
from app.runtime import Runtime
from app.services.intake.revocation import why_access_is_gone
from app.services.intake.webhooks import connections_to
from app.services.problems import invalid

# How long an installation that no connection uses is kept, and can be claimed.
KEPT = timedelta(hours=1)

_ENSURE = """
INSERT INTO installations (kind, config, key, kept_until) VALUES ($1, $2, $3, clock() + $4)
ON CONFLICT (kind, config) DO UPDATE SET kept_until = excluded.kept_until, claim_hash = NULL RETURNING id
"""
_RENEW = "UPDATE installations SET secret = $2, state = NULL, claim_hash = $3 WHERE id = $1"
_KEEP = """
UPDATE connections c SET installation_id = $1 FROM unnest($2::uuid[], $3::bytea[]) checked(id, secret)
WHERE c.id = checked.id AND c.secret = checked.secret
"""
_DROP = "UPDATE connections SET installation_id = NULL WHERE id = ANY($1)"
_CLAIM = """
UPDATE installations SET claim_hash = NULL WHERE claim_hash = $1 AND kept_until > clock()
RETURNING id, kind, config, kept_until
"""
_RELEASE = "UPDATE installations SET claim_hash = $2 WHERE id = $1 AND kept_until = $3"


async def renew(
    rt: Runtime, connector: Connector, config: Model, query: Mapping[str, str], claim_hash: bytes | None
) -> OpenInstallation:
    """Exchange an approval for the account's new secret, which ends the one before it.

    Connections that work until this moment go on with the new one. One that had already lost its access,
    as by an uninstall, does not get it back through somebody else's install.
    """
    assert connector.install
    stored_config = config.model_dump(mode="json")
    working, lost = await _users(rt, connector, stored_config)
    async with rt.db.transaction() as sql:
        key = await rt.new_wrapped_key(sql)
        identifier = await sql.fetchval(_ENSURE, connector.kind, jsonb(stored_config), key, KEPT)
    installation = await open_installation(rt, identifier)
    outbound = rt.network.outbound(OPERATOR_SHARE)
    async with installation.state.lock():
        secret = await connector.install.finish(rt.settings, outbound, rt.clock, config, query)
        async with rt.db.transaction() as sql:
            await sql.execute(_RENEW, identifier, installation.vault.seal_json(secret), claim_hash)
            await sql.execute(_DROP, [one.id for one in lost])
            await sql.execute(_KEEP, identifier, [one.id for one in working], [one.secret for one in working])
    if working:
        # A run that is under way still has the old secret. This stores a token that it can go on with.
        working[0].installation_id = identifier
        await why_access_is_gone(rt, working[0])
    return await open_installation(rt, identifier)


async def _users(
    rt: Runtime, connector: Connector, config: Json
) -> tuple[list[StoredConnection], list[StoredConnection]]:
    """The connections that a new install affects: those that still have access, and those that have none."""
    assert connector.install
    working: list[StoredConnection] = []
    lost: list[StoredConnection] = []
    has_access: dict[UUID, bool] = {}
    for connection in await connections_to(rt, connector.kind, config):
        shared = connection.installation_id
        if shared or connector.install.ends_on_reinstall((await open_link(rt, connection)).secret):
            holder = shared or connection.id
            if holder not in has_access:
                has_access[holder] = await why_access_is_gone(rt, connection) is None
            (working if has_access[holder] else lost).append(connection)
    return working, lost


@asynccontextmanager
async def claiming(rt: Runtime, claim_hash: bytes) -> AsyncIterator[tuple[OpenInstallation, str, Json]]:
    """The installation with its kind and config, for one caller. If that fails, it can be claimed again."""
    row = await rt.db.pool.fetchrow(_CLAIM, claim_hash)
    if row is None:
        message = "This claim was used already, has expired or is not ours. Open the app at the vendor again."
        raise invalid("claim", message, "invalid_claim")
    try:
        yield await open_installation(rt, row["id"]), row["kind"], row["config"]
    except Exception:
        # Not after a later install, which has moved `kept_until`.
        await rt.db.pool.execute(_RELEASE, row["id"], claim_hash, row["kept_until"])
        raise
