"""Steering a sandbox from another process: the control route and its client."""

import inspect
import subprocess
import sys
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any, Self
from urllib.parse import quote

import httpx
import orjson
from aiohttp import web

from app.sandbox.faults import reply
from app.sandbox.urls import Urls

CALL_SECONDS = 300


class SandboxError(Exception):
    pass


def control_app(finders: Mapping[str, Callable[[str], object]]) -> web.Application:
    async def call(request: web.Request) -> web.Response:
        system, name, wanted = (request.match_info[part] for part in ("system", "name", "method"))
        if system not in finders:
            return reply(404, {"error": f"Unknown system {system!r}. Choose from {sorted(finders)}."})
        target = finders[system](name)
        methods = [
            method
            for method in dir(type(target))
            if not method.startswith("_") and inspect.isfunction(getattr(type(target), method))
        ]
        if wanted not in methods:
            return reply(404, {"error": f"Unknown method {wanted!r}. Choose from {methods}."})
        try:
            result = getattr(target, wanted)(**orjson.loads(await request.read() or b"{}"))
            if inspect.isawaitable(result):
                result = await result
        except (TypeError, ValueError, LookupError) as error:
            return reply(400, {"error": f"{wanted}: {error}"})
        return web.Response(body=orjson.dumps(result), content_type="application/json")

    app = web.Application()
    app.router.add_post("/{system}/{name}/{method}", call)
    return app


class SandboxProcess(Urls):
    """A sandbox in a child process, which ends with this one however this one ends."""

    def __init__(self, port: int = 0) -> None:
        self._port = port

    def start(self) -> Self:
        self._process = subprocess.Popen(
            [sys.executable, "-m", "app.sandbox", "--port", str(self._port), "--until-stdin-closes"],
            cwd=Path(__file__).parents[2],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            text=True,
        )
        assert self._process.stdout is not None
        self.pid = self._process.pid
        self.url = self._process.stdout.readline().strip()
        self._client = httpx.Client(timeout=CALL_SECONDS, trust_env=False)
        if not self.url:
            self.stop()
            raise SandboxError("The sandbox did not start. Its own message is on standard error.")
        return self

    def stop(self) -> None:
        self._client.close()
        self._process.kill()
        self._process.communicate()

    def call(self, system: str, name: str, method: str, /, **kwargs: Any) -> Any:
        response = self._client.post(
            f"{self.url}/_control/{system}/{quote(name, safe='')}/{method}", content=orjson.dumps(kwargs)
        )
        if response.is_error:
            raise SandboxError(response.text)
        return orjson.loads(response.content)

    def __enter__(self) -> Self:
        return self.start()

    def __exit__(self, *_: object) -> None:
        self.stop()
