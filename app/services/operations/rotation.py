"""Moving the database to another secret key. Workspaces keep their own keys, so nothing is sent again."""

from dataclasses import dataclass
from pathlib import Path

from app.core.crypto import Keyring, WrongKey, fingerprint
from app.core.errors import StartupError
from app.core.settings import generated_keys, replace_generated_key
from app.db.database import APPLICATION, Sql
from app.runtime import Runtime

_WITHOUT_THE_KEY = """
SELECT DISTINCT coalesce(host(client_addr), 'this machine') FROM pg_stat_activity
WHERE datname = current_database() AND application_name LIKE $1 || ' %' AND strpos(application_name, $2) = 0
"""
_REWRAP = """
UPDATE {table} w SET key = n.key FROM unnest($1::uuid[], $2::bytea[]) n(id, key) WHERE w.id = n.id
"""


@dataclass(frozen=True)
class Rotation:
    fingerprint: str
    workspaces: int
    # False if the database was under this key already.
    changed: bool
    # The file that now holds the old generated key.
    retired: Path | None = None


async def to_configured_key(rt: Runtime) -> Rotation:
    """Rewrap under SECRET_KEY, unless a running process lacks that key."""
    assert rt.settings.secret_key
    secret_key = rt.settings.secret_key.get_secret_value()
    async with rt.db.transaction() as sql:
        if rows := await sql.fetch(_WITHOUT_THE_KEY, APPLICATION, fingerprint(secret_key)):
            raise StartupError(
                f"A process on {', '.join(row[0] for row in rows)} runs without the new key. Nothing was "
                "changed. Restart it with the new key in SYNCWARD_SECRET_KEY and the old one in "
                "SYNCWARD_PREVIOUS_SECRET_KEYS, then rotate again."
            )
        return await _rewrap(rt, sql, await _lock_proof(sql), secret_key)


async def to_generated_key(rt: Runtime) -> Rotation:
    """Generate a key in the data folder and rewrap under it. Running processes find it there."""
    async with rt.db.transaction() as sql:
        proof = await _lock_proof(sql)
        retired = replace_generated_key(rt.settings.data_dir)
        return await _rewrap(rt, sql, proof, generated_keys(rt.settings.data_dir)[0], retired)


async def _lock_proof(sql: Sql) -> bytes:
    """Creating a workspace waits for this lock and wraps like the proof, so none keeps the old key."""
    return bytes(await sql.fetchval("SELECT proof FROM key_proof FOR UPDATE"))


async def _rewrap(
    rt: Runtime, sql: Sql, proof: bytes, secret_key: str, retired: Path | None = None
) -> Rotation:
    new = Keyring(secret_key)
    workspaces = await _rewrap_keys(rt, sql, new, "workspaces")
    await _rewrap_keys(rt, sql, new, "installations")
    await sql.execute("UPDATE key_proof SET proof = $1", new.wrap(rt.keyring.unwrap(proof)))
    return Rotation(
        fingerprint(secret_key), workspaces, bool(workspaces) or not new.is_current(proof), retired
    )


async def _rewrap_keys(rt: Runtime, sql: Sql, new: Keyring, table: str) -> int:
    rewrapped = {}
    for identifier, wrapped in await sql.fetch(f"SELECT id, key FROM {table}"):
        if not new.is_current(wrapped):
            try:
                rewrapped[identifier] = new.wrap(rt.keyring.unwrap(wrapped))
            except WrongKey:
                raise StartupError(
                    f"No configured key opens {table.removesuffix('s')} {identifier}. The database was not "
                    "changed. Add its key to SYNCWARD_PREVIOUS_SECRET_KEYS, then rotate again."
                ) from None
    await sql.execute(_REWRAP.format(table=table), list(rewrapped), list(rewrapped.values()))
    return len(rewrapped)
