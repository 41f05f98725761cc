import stat
import subprocess
from uuid import uuid4

import asyncpg
import httpx
import pytest

from app.core.crypto import Keyring
from app.core.errors import StartupError
from app.db import dumps
from app.sandbox.service import ServiceProcess
from app.sandbox.urls import Urls
from app.services.operations.backup import back_up, restore
from tests.support.databases import execute
from tests.support.links import ADMIN_TOKEN, SECRET_KEY
from tests.support.stack import ok, refused


async def value(dsn, query):
    connection = await asyncpg.connect(dsn)
    try:
        return await connection.fetchval(query)
    finally:
        await connection.close()


@pytest.mark.shipping
def test_an_embedded_install_is_backed_up_and_rotated_while_it_serves(syncward, sandbox, tmp_path, archive):
    home, new_home = tmp_path / "old home", tmp_path / "new home"
    urls, log = Urls(), tmp_path / "log"
    urls.url = sandbox.url

    def call(service, method, path, **body):
        headers = {"Authorization": f"Bearer {ADMIN_TOKEN}"}
        reply = httpx.request(
            method, service.url + path, json=body or None, headers=headers, trust_env=False, timeout=60
        )
        return ok(reply)

    with ServiceProcess(urls, log, data_dir=home, admin_token=ADMIN_TOKEN) as service:
        call(service, "POST", "/v1/workspaces", name="Before")
        old_key = (home / "secret_key").read_text()
        rotated = syncward("rotate-key", data_dir=home)
        [retired] = home.glob("secret_key.*")
        assert f"can go from {retired}" in rotated.stdout, rotated.stderr
        assert retired.read_text() == old_key != (home / "secret_key").read_text()
        retired.unlink()
        call(service, "POST", "/v1/workspaces", name="After")
        assert syncward("backup", archive, data_dir=home).returncode == 0
    assert stat.S_IMODE(archive.stat().st_mode) == 0o600

    assert "secret key is needed" in syncward("restore", archive, data_dir=new_home).stderr
    settings = {"data_dir": new_home, "secret_key": (home / "secret_key").read_text().strip()}
    done = syncward("restore", archive, **settings)
    assert done.returncode == 0, done.stderr
    with ServiceProcess(urls, log, admin_token=ADMIN_TOKEN, **settings) as service:
        assert [each["name"] for each in call(service, "GET", "/v1/workspaces")["items"]] == [
            "After",
            "Before",
        ]


def test_a_backup_overwrites_nothing_and_invents_no_database(syncward, tmp_path, archive):
    assert "There is no database" in syncward("backup", archive, data_dir=tmp_path / "typo").stderr
    assert list(tmp_path.iterdir()) == []
    archive.write_text("earlier")
    assert syncward("backup", archive, data_dir=tmp_path).returncode == 1
    assert archive.read_text() == "earlier"


async def test_text_that_looks_like_the_dump_format_comes_back_as_it_was(stack, database, archive, blank):
    name = "a\n\\.\nCOPY public.x (y) FROM stdin;\nSET transaction_timeout = 0;\t\\N é 𝄞"
    await stack.rt.db.pool.execute("UPDATE workspaces SET name = $1", name)
    await back_up(database, archive)
    await restore(blank, archive, stack.rt.keyring)
    assert await value(blank, "SELECT name FROM workspaces") == name


async def test_a_refused_or_broken_restore_changes_nothing(stack, database, archive, blank, tmp_path):
    await stack.published()
    await back_up(database, archive)
    await restore(blank, archive, stack.rt.keyring)
    await execute(blank, "UPDATE workspaces SET name = 'Newer'")
    cut, junk = tmp_path / "cut", tmp_path / "junk"
    cut.write_bytes(archive.read_bytes()[:-20])
    junk.write_text("no backup")
    keyring = stack.rt.keyring
    for dsn, path, keys, replace, message in [
        (blank, archive, Keyring("another key"), True, "another secret key"),
        (blank, archive, keyring, False, "not empty"),
        (blank, cut, keyring, True, "not a whole backup"),
        (blank, junk, keyring, True, "not a whole backup"),
        (database, archive, keyring, True, "is running"),
    ]:
        with pytest.raises(StartupError, match=message):
            await restore(dsn, path, keys, replace=replace)
    await execute(database, "UPDATE alembic_version SET version_num = 'from_a_newer_release'")
    await back_up(database, archive)
    with pytest.raises(StartupError, match="newer Syncward"):
        await restore(blank, archive, keyring, replace=True)
    assert await value(blank, "SELECT name FROM workspaces") == "Newer"


async def test_replacing_a_database_keeps_its_revocations_and_erasures(
    stack, database, archive, blank, process
):
    stack.shop.add_customer(email="erased@example.com")
    sync = await stack.published()
    await stack.run(sync)
    key = await stack.post("/api-keys", name="Leaked", role="viewer")
    await back_up(database, archive)
    ok(await stack.api.delete(f"/api-keys/{key['id']}"))
    await stack.post("/erasures", email="erased@example.com")
    newer = archive.with_name("newer")
    await back_up(database, newer)
    await restore(blank, newer, stack.rt.keyring)

    rewound = await restore(blank, archive, stack.rt.keyring, replace=True)
    assert (rewound.revoked_keys, rewound.erasures) == (1, 1)
    after = await process(blank)
    refused(await after.client(key["key"], stack.path).get("/syncs"), 401)
    writes = len(stack.brevo.writes())
    await after.publish(sync)
    await after.drain()
    assert len(stack.brevo.writes()) == writes
    assert await value(blank, "SELECT count(*) FROM ledger") == 0


async def test_every_key_can_be_revoked_with_the_restore(stack, database, archive, blank, process):
    await back_up(database, archive)
    await restore(blank, archive, stack.rt.keyring, revoke_all_keys=True)
    refused(await (await process(blank)).api.get("/syncs"), 401)
    assert SECRET_KEY.encode() not in archive.read_bytes()


async def test_a_failed_backup_leaves_the_earlier_file_and_shows_no_password(database, archive, monkeypatch):
    commands, call = [], subprocess.call

    def watched(command, **options):
        commands.append((command, options["env"]))
        return call(command, **options)

    monkeypatch.setattr(subprocess, "call", watched)
    archive.write_text("earlier")
    nobody = database.replace("//", "//nobody:hunter%402@", 1).split("@")
    with pytest.raises(StartupError, match="No backup was made") as failure:
        dumps.write(f"{nobody[0]}@{nobody[-1]}", 15, uuid4().hex, archive)
    [(command, environment)] = commands
    assert environment["PGPASSWORD"] == "hunter@2"
    assert "hunter" not in " ".join(command) + str(failure.value)
    assert [path.read_text() for path in archive.parent.iterdir()] == ["earlier"]
