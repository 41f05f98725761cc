"""Wires the API, the scheduler and the database into one process."""

import asyncio
import gc
import os
import signal
import socket
from collections.abc import Iterator
from contextlib import AsyncExitStack, contextmanager, nullcontext

import asyncpg
import structlog
import uvicorn
import uvloop
from fastapi import FastAPI
from sqlalchemy.exc import DBAPIError
from starlette.middleware.cors import CORSMiddleware

from app.api.application import build_api
from app.api.common.idempotency import REPLAYED
from app.api.common.limits import Limits
from app.api.common.protocol import HttpProtocol
from app.api.operations import metrics, probes
from app.api.routers import ROUTERS
from app.console import mount_console
from app.core.errors import StartupError
from app.core.logging import configure_logging
from app.core.redact import scrub
from app.core.settings import Settings, with_secrets
from app.db.database import OUTAGE, refuse_shared_sessions
from app.db.locate import database_dsn
from app.jobs import running
from app.runtime import Runtime, open_runtime
from app.watch.full_disk import DiskWatch

# How long requests in progress may take to end once the process is told to stop.
_GRACE_SECONDS = 5
# Above the 60 s for which load balancers keep an idle connection, so that they close it first.
_KEEP_ALIVE_SECONDS = 75


def create_app(rt: Runtime) -> FastAPI:
    app = build_api([probes.router, metrics.router] if rt.settings.role == "worker" else ROUTERS)
    app.state.rt = rt
    app.state.timetable = None
    if rt.settings.role != "worker":
        mount_console(app)
    app.state.limits = Limits(rt)
    app.state.stopping = asyncio.Event()
    if rt.settings.cors_origins:
        app.add_middleware(
            CORSMiddleware,
            allow_origins=rt.settings.cors_origins,
            allow_methods=["*"],
            allow_headers=["*"],
            expose_headers=["ETag", "Retry-After", "X-Request-Id", REPLAYED],
        )
    return app


class _Server(uvicorn.Server):
    @contextmanager
    def capture_signals(self) -> Iterator[None]:
        """Signals are ours: uvicorn would wait for its connections before any run is handed back."""
        yield


def _listen(host: str, port: int) -> socket.socket:
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    try:
        return socket.create_server((host, port), family=family, backlog=2048)
    except OSError as error:
        cause = os.strerror(error.errno) if error.errno and error.errno > 0 else "the host is not known"
        raise StartupError(
            f"Cannot listen on {host}:{port}: {cause}. Choose another --host or --port."
        ) from None


def _check_token(settings: Settings, host: str) -> None:
    """A short one will do for a trial, as long as nobody else can reach the port."""
    token = settings.admin_token.get_secret_value() if settings.admin_token else ""
    repeats_itself = token in (token + token)[1:-1]
    if len(token) >= 16 and len(set(token)) >= 6 and not repeats_itself:
        return
    message = (
        "SYNCWARD_ADMIN_TOKEN is easy to guess, and it opens every workspace. It needs at least 16 "
        "characters, 6 of them different, and must not be one word repeated (try `openssl rand -hex 32`)."
    )
    if host not in ("127.0.0.1", "::1", "localhost"):
        raise StartupError(message)
    structlog.get_logger().warning(message)


def _url(listener: socket.socket) -> str:
    host, port = listener.getsockname()[:2]
    return f"http://[{host}]:{port}" if ":" in host else f"http://{host}:{port}"


async def _run(settings: Settings, dsn: str, listener: socket.socket, greeting: str) -> None:
    async with AsyncExitStack() as resources:
        try:
            if settings.database_url:
                await refuse_shared_sessions(dsn)
            rt = await resources.enter_async_context(open_runtime(settings, dsn))
        except (*OUTAGE, asyncpg.PostgresError, DBAPIError) as error:
            cause = scrub(str(error.orig if isinstance(error, DBAPIError) else error)) or "it did not answer"
            raise StartupError(f"Cannot use the database: {cause}. Check SYNCWARD_DATABASE_URL.") from None
        resources.callback(asyncio.create_task(DiskWatch(rt).run()).cancel)
        app = create_app(rt)
        config = uvicorn.Config(
            app,
            http=HttpProtocol,
            lifespan="off",
            ws="none",
            log_config=None,
            access_log=False,
            server_header=False,
            forwarded_allow_ips=[str(network) for network in settings.trusted_proxies],
            timeout_keep_alive=_KEEP_ALIVE_SECONDS,
            timeout_graceful_shutdown=_GRACE_SECONDS,
        )
        server = _Server(config)
        stop = app.state.stopping
        for number in (signal.SIGTERM, signal.SIGINT):
            asyncio.get_running_loop().add_signal_handler(number, stop.set)
        async with nullcontext() if settings.role == "api" else running(rt) as app.state.timetable:
            serving = asyncio.create_task(server.serve([listener]))
            serving.add_done_callback(lambda _: stop.set())
            print(greeting, flush=True)
            await stop.wait()
            server.should_exit = True
        await serving


def serve(settings: Settings, host: str, port: int) -> None:
    """Until SIGTERM or SIGINT. What prevents the start is raised as a `StartupError`."""
    configure_logging(settings.log_level)
    # What was imported stays for good, and batches make many objects but little garbage.
    gc.freeze()
    gc.set_threshold(50_000, 20, 20)
    gc.enable()
    token = "SYNCWARD_ADMIN_TOKEN" if settings.admin_token else settings.data_dir / "admin_token"
    settings = with_secrets(settings)
    _check_token(settings, host)
    with _listen(host, port) as listener, database_dsn(settings) as dsn:
        greeting = f"Syncward is listening on {_url(listener)}\nThe operator's token is in {token}"
        uvloop.run(_run(settings, dsn, listener, greeting))
