"""What one process shares between its API, its worker and its jobs."""

import asyncio
from collections import OrderedDict
from collections.abc import AsyncIterator, Mapping
from contextlib import asynccontextmanager
from dataclasses import dataclass, field, replace
from uuid import UUID, uuid4

from app.connectors import registered
from app.contract import Connector
from app.core.clock import Clock
from app.core.crypto import Keyring, Vault, WrongKey, fingerprint, new_key
from app.core.errors import StartupError
from app.core.outbound import Network
from app.core.settings import Settings, generated_keys
from app.db.database import APPLICATION, Database, Sql, open_database
from app.db.disks import Disks
from app.db.migrate import migrate

_VAULTS_KEPT = 2000


@dataclass(frozen=True)
class Runtime:
    settings: Settings
    db: Database
    clock: Clock
    network: Network
    keyring: Keyring
    connectors: Mapping[str, Connector]
    disks: Disks
    # Set when this process may have a run to claim, so that its worker need not wait for the next poll.
    claimable: asyncio.Event = field(default_factory=asyncio.Event)
    _vaults: OrderedDict[UUID, Vault] = field(default_factory=OrderedDict)

    async def vault(self, workspace_id: UUID) -> Vault:
        """A workspace's key never changes (rotation only rewraps it), so it is safe to keep."""
        vault = self._vaults.get(workspace_id)
        if vault is None:
            row = await self.db.by_key.fetchrow("SELECT key FROM workspaces WHERE id = $1", workspace_id)
            if row is None:
                raise LookupError("The workspace was deleted.")
            vault = self._vaults[workspace_id] = Vault(self.keyring.unwrap(row["key"]))
            if len(self._vaults) > _VAULTS_KEPT:
                self._vaults.popitem(last=False)
        return vault

    def with_unsaved_workspace(self) -> tuple["Runtime", UUID]:
        """For trying out connections and rules in a workspace that does not exist yet."""
        workspace_id = uuid4()
        return replace(self, _vaults=OrderedDict({workspace_id: Vault(new_key())})), workspace_id

    async def new_wrapped_key(self, sql: Sql) -> bytes:
        """In the transaction that stores it. The database says which secret key wraps, not this process."""
        return self.keyring.wrap(new_key(), like=await sql.fetchval("SELECT proof FROM key_proof FOR SHARE"))


def _secret_keys(settings: Settings) -> list[str]:
    assert settings.secret_key is not None
    return [settings.secret_key.get_secret_value(), *settings.previous_secret_keys]


def open_keyring(settings: Settings) -> Keyring:
    current, *previous = _secret_keys(settings)
    if not settings.database_url and current in generated_keys(settings.data_dir):
        return Keyring(current, previous, lambda: generated_keys(settings.data_dir))
    return Keyring(current, previous)


async def _prove_key(db: Database, keyring: Keyring) -> None:
    await db.pool.execute(
        "INSERT INTO key_proof (proof) VALUES ($1) ON CONFLICT DO NOTHING", keyring.wrap(bytes(32))
    )
    try:
        keyring.unwrap(await db.pool.fetchval("SELECT proof FROM key_proof"))
    except WrongKey:
        raise StartupError(
            "SYNCWARD_SECRET_KEY is not the key that this database was set up with. Nothing was changed. "
            "Set the original key, or list it in SYNCWARD_PREVIOUS_SECRET_KEYS."
        ) from None


@asynccontextmanager
async def open_runtime(
    settings: Settings,
    dsn: str,
    clock: Clock | None = None,
    connectors: Mapping[str, Connector] | None = None,
) -> AsyncIterator[Runtime]:
    """Migrate and connect. `settings` has been through `with_secrets`."""
    keyring = open_keyring(settings)
    # A rotation reads from this name which keys each running process holds.
    name = " ".join([APPLICATION, *map(fingerprint, _secret_keys(settings))])
    await migrate(dsn)
    database = open_database(dsn, settings.database_pool_size, name, settings.database_timeout_seconds)
    async with database as db, Network(settings) as network:
        await _prove_key(db, keyring)
        clock = clock or Clock()
        disks = Disks(settings, db, clock)
        yield Runtime(settings, db, clock, network, keyring, connectors or registered(), disks)
