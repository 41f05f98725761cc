"""The manual's first recipe against a real Kinto, with the service killed in the middle of its writes."""

import asyncio
import signal
import subprocess
import sys
from contextlib import suppress

import httpx
import pytest

from app.sandbox.service import ServiceProcess
from app.worker import Worker
from tests.support.links import SECRET_KEY
from tests.support.ports import reserved_port
from tests.support.rest_api import recipes
from tests.support.scenes import from_csv, succeeds, upload
from tests.support.shops import until

pytestmark = pytest.mark.shipping

RECORDS = "/buckets/crm/collections/customers/records"
AUTHORIZATION = {"Authorization": "Basic c3luY3dhcmQ6c3ludGhldGlj"}
SETTINGS = """
[server:main]
use = egg:waitress#main
host = 127.0.0.1
port = %(http_port)s

[app:main]
use = egg:kinto
kinto.storage_backend = kinto.core.storage.memory
kinto.cache_backend = kinto.core.cache.memory
kinto.permission_backend = kinto.core.permission.memory
kinto.userid_hmac_secret = synthetic
multiauth.policies = basicauth
"""


@pytest.fixture
async def kinto(run, outside, tmp_path):
    run(sys.executable, "-m", "venv", "kinto", cwd=tmp_path)
    run("kinto/bin/pip", "install", "kinto==26.5.0", cwd=tmp_path)
    (tmp_path / "kinto.ini").write_text(SETTINGS)
    port = reserved_port()
    command = ["kinto/bin/pserve", "kinto.ini", f"http_port={port}"]
    server = await asyncio.create_subprocess_exec(
        *command, cwd=tmp_path, env=outside, stderr=subprocess.DEVNULL
    )
    url = f"http://127.0.0.1:{port}/v1"
    try:
        async with httpx.AsyncClient(
            base_url=url, headers=AUTHORIZATION, trust_env=False, timeout=60
        ) as client:

            async def serves():
                assert server.returncode is None
                with suppress(httpx.TransportError):
                    return await client.put("/buckets/crm")

            await until(serves)
            (await client.put("/buckets/crm/collections/customers")).raise_for_status()
            yield client
    finally:
        server.kill()
        await server.wait()


async def held(kinto):
    records = (await kinto.get(RECORDS)).json()["data"]
    return {record["id"]: record["name"] for record in records}


def as_file(people):
    return "id,name\n" + "".join(f"{id},{name}\n" for id, name in people.items())


async def test_kinto_stays_exact_through_creates_changes_deletes_and_a_kill(stack, kinto, database, tmp_path):
    people = {f"c{number}": f"Zoë {number}" for number in range(600)}
    secret = {"headers": AUTHORIZATION}
    connection = await stack.connect("http", config={"url": str(kinto.base_url)}, secret=secret)
    source = await from_csv(stack, as_file(people))
    destination = {"connection_id": connection["id"], "per_second": 100} | recipes()[0]
    sync = await stack.published(source=source, destination=destination, mapping={"name": "name"})
    killed = await stack.start(sync)

    async def under_way():
        return int((await kinto.head(RECORDS)).headers["total-records"]) >= 50

    service = ServiceProcess(
        stack.sandbox, tmp_path / "log", database_url=database, data_dir=tmp_path, secret_key=SECRET_KEY
    )
    await asyncio.to_thread(service.start)
    try:
        await until(under_way)
    finally:
        service.stop(signal.SIGKILL)
    arrived = sorted(await held(kinto))
    assert 50 <= len(arrived) < len(people)

    # Of the records that the dead process wrote and never confirmed, some are deleted and some change.
    people = {id: name for id, name in people.items() if id not in arrived[:20]}
    people |= dict.fromkeys(arrived[20:40], "Changed") | {"new": "New"}
    await upload(stack, source, as_file(people))
    await stack.advance(stack.rt.settings.lease_seconds + 1)
    await Worker(stack.rt).reap()
    assert (await stack.finish(killed))["status"] == "succeeded"
    await succeeds(stack, sync)
    assert await held(kinto) == people

    people = {id: name for id, name in people.items() if not id.endswith("7")} | {"new": "Newer"}
    await upload(stack, source, as_file(people))
    assert (await succeeds(stack, sync))["counts"]["delivered"] == 1
    assert await held(kinto) == people
