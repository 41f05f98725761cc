"""A PostgreSQL server that can be restarted and crashed, and wires to it that can be cut."""

import asyncio
import random
import socket
import tempfile
import time
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from pathlib import Path
from typing import IO, Any, cast

import asyncpg

from app.db.embedded import host
from chaos.checker.evidence import IN_TRANSIT, Span

USER, PASSWORD = "lab", "lab-database-password"


def free_port() -> int:
    """Below the range of outgoing connections, none of which can then take it during a restart."""
    while True:
        port = random.SystemRandom().randrange(10_000, 32_000)
        with suppress(OSError), socket.create_server(("127.0.0.1", port)):
            return port


class Server:
    """It does not sync to disk: its processes crash, and the machine does not."""

    def __init__(self, folder: Path, log: IO[bytes]) -> None:
        self._folder, self._log = folder, log
        self.port = free_port()

    def dsn(self, database: str = "postgres", port: int | None = None) -> str:
        return f"postgresql://{USER}:{PASSWORD}@127.0.0.1:{port or self.port}/{database}?sslmode=disable"

    async def _execute(self, *command: str) -> bool:
        where: dict[str, Any] = {"data": self._folder / "data", "run": self._folder, "log": self._log}
        return await asyncio.to_thread(host.execute, command[0], command[1:], holds=(), **where)

    async def create(self) -> None:
        host.furnish(self._folder)
        (self._folder / "data").mkdir(mode=0o700)
        await self._execute("initdb", f"-U{USER}", "-EUTF8", "--locale=C", "--auth=trust", "--no-sync")
        await self.start()

    async def start(self) -> None:
        options = f"-h 127.0.0.1 -p {self.port} -k {self._folder / 'socket'} -F -N 200 --io_method=sync"
        if not await self._execute("pg_ctl", "start", "--silent", "-o", f"{options} --max_wal_size=256MB"):
            raise RuntimeError(f"PostgreSQL did not start. See {self._log.name}.")

    async def stop(self, *, crash: bool) -> None:
        await self._execute("pg_ctl", "stop", "--silent", "--mode=immediate" if crash else "--mode=fast")

    async def execute(self, database: str, statement: str, *arguments: object) -> None:
        """Tries until it commits, so the statement must be safe to repeat."""
        async with asyncio.timeout(120):
            while True:
                try:
                    connection = await asyncpg.connect(self.dsn(database))
                    try:
                        await connection.execute(statement, *arguments)
                        return
                    finally:
                        connection.terminate()
                except _AWAY:
                    await asyncio.sleep(0.2)


_AWAY = (
    OSError,
    asyncpg.PostgresConnectionError,
    asyncpg.OperatorInterventionError,
    asyncpg.InterfaceError,
    asyncpg.InternalClientError,
)


@asynccontextmanager
async def postgres(logs: Path) -> AsyncIterator[Server]:
    with (
        tempfile.TemporaryDirectory(dir=host.temp_root(), prefix="chaos-") as folder,
        (logs / "postgres.txt").open("ab") as log,
    ):
        server = Server(Path(folder), log)
        try:
            await server.create()
            yield server
        finally:
            await server.stop(crash=True)


class Wire:
    """One process's way to the database."""

    def __init__(self, target: int) -> None:
        self.target = target
        self.links: set[_Near] = set()
        # Bytes sent, by which the lab tells a process that is at work.
        self.traffic = 0
        self.answers_to_lose = 0
        self.answered_at = time.time()
        # Statements that waited long, as all writes do on a busy disk while reads are still answered.
        self.stalls: list[Span] = []

    async def open(self) -> None:
        self._server = await asyncio.get_running_loop().create_server(lambda: _Near(self), "127.0.0.1", 0)
        self.port = self._server.sockets[0].getsockname()[1]

    def cut(self) -> None:
        for link in list(self.links):
            link.hang_up()

    def silence(self) -> None:
        """The open connections die as behind a firewall that forgot them: the process is never told."""
        for link in self.links:
            link.silent = True
            if link.far:
                link.far.abort()

    def close(self) -> None:
        self._server.close()
        self.cut()


class _Near(asyncio.Protocol):
    def __init__(self, wire: Wire) -> None:
        self.wire = wire
        self.far: asyncio.Transport | None = None
        self.silent = False
        self._early: list[bytes] = []
        self._asked_at: float | None = None

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self.near = cast(asyncio.Transport, transport)
        self.wire.links.add(self)
        self._connecting = asyncio.create_task(self._connect())

    async def _connect(self) -> None:
        loop = asyncio.get_running_loop()
        try:
            self.far, _ = await loop.create_connection(lambda: _Far(self), "127.0.0.1", self.wire.target)
        except OSError:
            self.near.abort()
            return
        self.far.writelines(self._early)
        if self.near.is_closing():
            self.far.close()

    def data_received(self, data: bytes) -> None:
        self.wire.traffic += len(data)
        self._asked_at = self._asked_at or time.time()
        if self.far is None:
            self._early.append(data)
        elif not self.silent and not self.far.is_closing():
            self.far.write(data)

    def end_wait(self) -> None:
        if self._asked_at and not self.silent and time.time() - self._asked_at > IN_TRANSIT:
            self.wire.stalls.append(Span("stall", self._asked_at, time.time()))
        self._asked_at = None

    def connection_lost(self, _: Exception | None) -> None:
        self.end_wait()
        self.wire.links.discard(self)
        if self.far:
            self.far.close()

    def hang_up(self) -> None:
        self.near.abort()


class _Far(asyncio.Protocol):
    def __init__(self, link: _Near) -> None:
        self._link = link

    def data_received(self, data: bytes) -> None:
        link = self._link
        link.wire.answered_at = time.time()
        link.end_wait()
        # A statement has completed and no transaction is open, so whatever it did is committed.
        committed = data.endswith(b"Z\0\0\0\x05I") and (b"SELECT 1\0" in data or b"COMMIT\0" in data)
        if link.wire.answers_to_lose and committed:
            link.wire.answers_to_lose -= 1
            link.hang_up()
        elif not link.near.is_closing():
            link.near.write(data)

    def connection_lost(self, _: Exception | None) -> None:
        if not self._link.silent:
            self._link.near.close()
