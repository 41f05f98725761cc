"""Real `syncward serve` processes on one database, and a client that asks whichever is up."""

import asyncio
import itertools
import signal
import time
from collections.abc import AsyncIterator, Sequence
from contextlib import AsyncExitStack, asynccontextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import httpx
import psutil

from app.sandbox.service import ServiceProcess
from chaos.database import Server, Wire, free_port, postgres
from chaos.vendors import Vendors, vendors

ADMIN_TOKEN = "lab-operator-token-0123456789abcdef"
SECRET_KEY = "lab-secret-key-0123456789abcdef0123"
PATIENCE_SECONDS = 120


class Refusal(Exception):
    pass


@dataclass
class Member:
    role: str
    service: ServiceProcess
    wire: Wire
    up: bool = False

    async def start(self) -> None:
        """As a supervisor would: a process that starts without its database exits, and is started again."""
        for tries_left in reversed(range(30)):
            try:
                await asyncio.to_thread(self.service.start)
                self.up = True
                return
            except RuntimeError:
                if not tries_left:
                    raise

    async def stop(self, number: int) -> int:
        self.up = False
        self.service.process.send_signal(number)
        return await asyncio.to_thread(self.service.stop, number)

    def ports(self) -> set[int]:
        return {each.laddr.port for each in psutil.Process(self.service.process.pid).net_connections("tcp")}

    def freeze(self) -> None:
        self.up = False
        self.service.process.send_signal(signal.SIGSTOP)

    def thaw(self) -> None:
        self.service.process.send_signal(signal.SIGCONT)
        self.up = True


class Cluster:
    def __init__(self, database: Server, sandbox: Vendors, client: httpx.AsyncClient) -> None:
        self.database, self.vendors = database, sandbox
        self.members: list[Member] = []
        self._client = client
        self._turns = itertools.count()

    async def request(
        self, method: str, path: str, key: str = ADMIN_TOKEN, tries: list[float] | None = None, **options: Any
    ) -> httpx.Response:
        """Tries until some process answers. It waits for a frozen one, or the request could land late."""
        headers = {"Authorization": f"Bearer {key}"} | options.pop("headers", {})
        deadline, problem = time.monotonic() + PATIENCE_SECONDS, "no process is up"
        while time.monotonic() < deadline:
            if up := [member for member in self.members if member.up and member.role != "worker"]:
                url = up[next(self._turns) % len(up)].service.url + path
                if tries is not None:
                    tries.append(time.time())
                try:
                    response = await self._client.request(method, url, headers=headers, **options)
                    if response.status_code < 500 and response.status_code not in (424, 429):
                        return response
                    problem = response.text
                # anyio raises the second where a process dies just as it accepts the connection.
                except (httpx.TransportError, AttributeError) as error:
                    problem = repr(error)
            await asyncio.sleep(0.25)
        raise Refusal(f"{method} {path}: {problem}")

    async def call(self, method: str, path: str, key: str = ADMIN_TOKEN, **options: Any) -> Any:
        response = await self.request(method, path, key, **options)
        if response.is_error:
            raise Refusal(f"{method} {path}: {response.status_code} {response.text}")
        return response.json() if response.content else None

    async def all_of(self, path: str, key: str = ADMIN_TOKEN, **filters: str) -> list[Any]:
        items, params = [], {"limit": "200"} | filters
        while True:
            page = await self.call("GET", path, key, params=params)
            items += page["items"]
            if not page["next_cursor"]:
                return items
            params["cursor"] = page["next_cursor"]


@asynccontextmanager
async def cluster(logs: Path, roles: Sequence[str], **settings: object) -> AsyncIterator[Cluster]:
    async with AsyncExitStack() as closing:
        database = await closing.enter_async_context(postgres(logs))
        sandbox = await closing.enter_async_context(vendors())
        client = httpx.AsyncClient(timeout=PATIENCE_SECONDS, trust_env=False, verify=False)
        running = Cluster(database, sandbox, await closing.enter_async_context(client))
        settings |= {"admin_token": ADMIN_TOKEN, "secret_key": SECRET_KEY, "data_dir": logs / "data"}
        for number, role in enumerate(roles, 1):
            wire = Wire(database.port)
            await wire.open()
            closing.callback(wire.close)
            own = settings | {"role": role, "database_url": database.dsn(port=wire.port)}
            service = ServiceProcess(sandbox, logs / f"process-{number}.log", free_port(), **own)
            closing.callback(_end, service)
            running.members.append(Member(role, service, wire))
        await asyncio.gather(*(member.start() for member in running.members))
        yield running


def _end(service: ServiceProcess) -> None:
    if hasattr(service, "process"):
        service.stop(signal.SIGKILL)
