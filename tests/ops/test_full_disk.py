"""On a small filesystem that really is full."""

import os
import subprocess
import tempfile
from contextlib import suppress
from pathlib import Path

import pytest

from app.db.embedded import host
from app.db.migrate import migrate
from app.jobs import Timetable
from app.watch.full_disk import DiskWatch
from tests.support.databases import MOVABLE_CLOCK, execute
from tests.support.stack import ok, refused
from tests.support.warehouse import warehouse_server


@pytest.fixture(scope="module")
def small():
    with tempfile.TemporaryDirectory(dir=host.temp_root()) as folder:
        if subprocess.run(
            ["mount", "-t", "tmpfs", "-o", "size=96m", "tmpfs", folder], check=False
        ).returncode:
            pytest.skip("Mounting a filesystem takes root.")
        try:
            yield Path(folder)
        finally:
            subprocess.run(["umount", "--lazy", folder], check=True)


@pytest.fixture(scope="module")
def small_server(small):
    """A server whose tablespace `small` is on that filesystem, and its write-ahead log elsewhere."""
    with warehouse_server() as server:
        yield server


@pytest.fixture
async def database(small, small_server, disk):
    (small / disk).mkdir(mode=0o700)
    os.chown(small / disk, host.private_id(), host.private_id())
    await execute(small_server, f"CREATE TABLESPACE of_{disk} LOCATION '{small / disk}'")
    where = f"TABLESPACE of_{disk}" if disk == "database" else ""
    await execute(small_server, f"CREATE DATABASE for_{disk} {where}")
    dsn = small_server.removesuffix("postgres") + f"for_{disk}"
    await migrate(dsn)
    await execute(dsn, MOVABLE_CLOCK)
    return dsn


@pytest.fixture
def settings(settings, sandbox, small, disk, monkeypatch):
    if disk == "temporary":
        monkeypatch.setattr(tempfile, "tempdir", str(small))
    monkeypatch.setattr("app.db.disks._PATIENCE_SECONDS", 60)
    changes = {
        "operator_webhook_url": sandbox.receiver_url("operator"),
        "heartbeat_url": sandbox.receiver_url("heartbeat"),
    }
    return settings.model_copy(update=changes | ({"data_dir": small} if disk == "data" else {}))


def fill(path):
    with suppress(OSError), path.open("wb", buffering=0) as file:
        while True:
            file.write(bytes(1024 * 1024))


@pytest.mark.parametrize("disk", ["database", "temporary", "data"])
async def test_a_full_disk_fails_readiness_stops_the_heartbeat_and_tells_the_operator(
    disk, small, stack, monkeypatch
):
    operator, watch, timetable = (
        stack.sandbox.receiver.get("operator"),
        DiskWatch(stack.rt),
        Timetable(stack.rt),
    )
    monkeypatch.setattr(timetable, "problem", lambda: None)

    async def a_minute_later():
        """The answer of /readyz, how many pings there have been, and the operator's news."""
        await stack.advance(60)
        before = len(operator.requests())
        await watch.check()
        await timetable._ping()
        news = [request["json"] for request in operator.requests()[before:]]
        pings = len(stack.sandbox.receiver.get("heartbeat").requests())
        return await stack.anonymous.get("/readyz"), pings, [(n["type"], n["data"]["kind"]) for n in news]

    ready, *rest = await a_minute_later()
    assert (ready.status_code, *rest) == (200, 1, [])

    fill(small / "ballast")
    try:
        operator.fault("status", status=503)
        for news in ([("alert.opened", "disk_full")], [("alert.opened", "disk_full")], []):
            ready, *rest = await a_minute_later()
            assert f"disk of the {disk}" in refused(ready, 503, "disk_full")["detail"]
            assert rest == [1, news]
        ok(await stack.anonymous.get("/healthz"))
    finally:
        (small / "ballast").unlink()

    ready, *rest = await a_minute_later()
    assert (ready.status_code, *rest) == (200, 2, [("alert.resolved", "disk_full")])
    assert not await stack.rt.db.pool.fetch("SELECT FROM pg_class WHERE relname LIKE 'room%'")
