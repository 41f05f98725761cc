import asyncio
from uuid import UUID

import pytest
from pydantic import SecretStr

from app.core.crypto import Keyring
from app.core.errors import StartupError
from app.core.settings import replace_generated_key, with_secrets
from app.runtime import open_runtime
from app.services.operations import rotation
from app.services.tenancy import workspaces
from tests.support.databases import SESSIONS, WAITING_FOR_A_LOCK
from tests.support.links import SECRET_KEY as OLD
from tests.support.shops import until

NEW = "the-next-secret-key-for-tests-0123456789"
BOTH = {"secret_key": NEW, "previous_secret_keys": [OLD]}


async def forget_connections(rt):
    """As if the process had stopped: a rotation no longer sees its connections."""
    name = await rt.db.pool.fetchval("SHOW application_name")
    await rt.db.engine.dispose()
    for pool in (rt.db.pool, rt.db.by_key._pool):
        for connection in [await pool.acquire() for _ in range(pool.get_size())]:
            await connection.execute("SET application_name = 'stopped'")
            await pool.release(connection)
    # The server lists a closed connection until its process has ended.
    gone = f"SELECT count(*) = 0 {SESSIONS} AND application_name = $1"
    await until(lambda: rt.db.pool.fetchval(gone, name))


async def test_a_rolling_rotation_loses_no_secret_and_sends_nothing_again(stack, database, process):
    stack.shop.seed_customers(20, subscribed=1)
    sync = await stack.published()
    await stack.run(sync)
    writes = len(stack.brevo.writes())

    rolled = await process(database, **BOTH)
    assert await stack.rt.vault(UUID(rolled.workspace_id)), "the old process opens what the new one made"
    with pytest.raises(StartupError, match="runs without the new key"):
        await rotation.to_configured_key(rolled.rt)
    assert (await rolled.run(sync, "sweep"))["counts"]["unchanged"] == 20

    await forget_connections(stack.rt)
    done = await rotation.to_configured_key(rolled.rt)
    assert (done.changed, done.workspaces) == (True, 2)
    assert (await rolled.run(sync, "sweep"))["counts"]["unchanged"] == 20
    assert not (await rotation.to_configured_key(rolled.rt)).changed

    alone = await process(database, secret_key=NEW)
    assert (await alone.run(sync, "sweep"))["counts"]["unchanged"] == 20
    assert len(stack.brevo.writes()) == writes
    with pytest.raises(StartupError, match="not the key"):
        await process(database)


async def test_a_workspace_created_during_the_rotation_ends_under_the_new_key(settings, database):
    settings = settings.model_copy(update={"secret_key": SecretStr(OLD), "previous_secret_keys": (NEW,)})
    turned = settings.model_copy(update={"secret_key": SecretStr(NEW), "previous_secret_keys": (OLD,)})
    async with open_runtime(settings, database) as rt, open_runtime(turned, database) as rotator:
        async with rt.db.transaction() as sql:
            key = await rt.new_wrapped_key(sql)
            rotating = asyncio.create_task(rotation.to_configured_key(rotator))
            await until(lambda: rt.db.pool.fetchval(WAITING_FOR_A_LOCK))
            await sql.execute("INSERT INTO workspaces (name, key) VALUES ('During', $1)", key)
        await rotating
        await workspaces.create(rt, "After", {})
        keys = await rt.db.pool.fetch("SELECT key FROM workspaces")
    assert [Keyring(NEW).is_current(row["key"]) for row in keys] == [True, True]


async def test_a_workspace_that_no_key_opens_stops_the_rotation_whole(stack, database, process):
    rolled = await process(database, **BOTH)
    await forget_connections(stack.rt)
    pool = rolled.rt.db.pool
    await pool.execute(
        "INSERT INTO workspaces (name, key) VALUES ('Odd', $1)", Keyring("lost").wrap(bytes(32))
    )
    with pytest.raises(StartupError, match="No configured key opens"):
        await rotation.to_configured_key(rolled.rt)
    assert Keyring(OLD).is_current(await pool.fetchval("SELECT proof FROM key_proof"))


async def test_a_generated_rotation_that_died_before_its_commit_loses_nothing(settings, database):
    generated = settings.model_copy(update={"secret_key": None})
    async with open_runtime(with_secrets(generated), database) as rt:
        workspace, _ = await workspaces.create(rt, "Before", {})
        sealed = (await rt.vault(workspace.id)).seal(b"a secret")
    replace_generated_key(settings.data_dir)
    async with open_runtime(with_secrets(generated), database) as rt:
        await rotation.to_generated_key(rt)
    for retired in settings.data_dir.glob("secret_key.*"):
        retired.unlink()
    async with open_runtime(with_secrets(generated), database) as rt:
        assert (await rt.vault(workspace.id)).open(sealed) == b"a secret"
