"""A plain client of the public API, for the command line and the demo."""

import json
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from ipaddress import ip_address
from pathlib import Path
from typing import Any, Self

import httpx

Json = dict[str, Any]

ENDED = ("succeeded", "partial", "failed", "skipped", "cancelled")
# A preview waits for two vendors, and an upload for its whole file to be read.
_TIMEOUT = httpx.Timeout(300, connect=10)
_PAGE = 200


class Unavailable(Exception):
    """There was no usable answer. Asking again may help, and a change may have been made."""


class Refused(Exception):
    def __init__(self, problem: Json) -> None:
        super().__init__(problem["detail"])
        self.problem = problem
        self.code: str = problem["code"]


def is_loopback(url: str) -> bool:
    host = httpx.URL(url).host
    try:
        return ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"


@dataclass(frozen=True)
class Api:
    http: httpx.Client
    prefix: str = ""

    @classmethod
    def at(cls, url: str, key: str) -> Self:
        http = httpx.Client(
            base_url=url,
            headers={"Authorization": f"Bearer {key}"},
            timeout=_TIMEOUT,
            # A key for this machine must not travel through a proxy.
            trust_env=not is_loopback(url),
            # Loading certificates is slow, and plain HTTP to this machine never uses them.
            verify=not (is_loopback(url) and httpx.URL(url).scheme == "http"),
        )
        return cls(http)

    def workspace(self, workspace_id: str) -> Self:
        return replace(self, prefix=f"/v1/workspaces/{workspace_id}")

    def request(self, method: str, path: str, **options: Any) -> Any:
        """A path that starts with /v1/ is taken from the root, and any other from the workspace."""
        with self._reaching():
            reply = self.http.request(method, self._url(path), **options)
        return self._answer(reply)

    def download(self, path: str, media_type: str, file: Path, **filters: Any) -> None:
        """`file` is replaced only by a whole answer."""
        part = file.with_name(f"{file.name}.part")
        asking = self.http.stream("GET", self._url(path), params=filters, headers={"Accept": media_type})
        try:
            with self._reaching(), asking as reply, part.open("wb") as written:
                if not reply.is_success:
                    reply.read()
                    self._answer(reply)
                written.writelines(reply.iter_bytes())
            part.replace(file)
        finally:
            part.unlink(missing_ok=True)

    def _url(self, path: str) -> str:
        return path if path.startswith("/v1/") else self.prefix + path

    @property
    def _server(self) -> str:
        return self.http.base_url.netloc.decode()

    @contextmanager
    def _reaching(self) -> Iterator[None]:
        try:
            yield
        except httpx.HTTPError as error:
            message = f"No answer from {self._server}: {error}. Is the service running there?"
            raise Unavailable(message) from None

    def _answer(self, reply: httpx.Response) -> Any:
        try:
            answer = None if reply.status_code == 204 else reply.json()
        except ValueError:
            answer = reply.text
        if reply.is_success and isinstance(answer, dict | None):
            return answer
        if not (isinstance(answer, dict) and {"code", "detail"} <= answer.keys()):
            raise Unavailable(
                f"{self._server} answered {reply.status_code}, and not as Syncward does. Check the URL."
            )
        if reply.is_server_error or reply.status_code in (424, 429):
            raise Unavailable(answer["detail"])
        raise Refused(answer)

    def get(self, path: str, **filters: Any) -> Any:
        given = {name: value for name, value in filters.items() if value is not None}
        return self.request("GET", path, params=given)

    def send(self, method: str, path: str, body: Json, revision: int | None = None) -> Any:
        headers = {"Content-Type": "application/json"}
        if revision is not None:
            headers["If-Match"] = f'"{revision}"'
        return self.request(method, path, content=json.dumps(body), headers=headers)

    def post(self, path: str, /, **body: Any) -> Any:
        return self.send("POST", path, body) if body else self.request("POST", path)

    def items(self, path: str, **filters: Any) -> Iterator[Json]:
        """Every item of a list, a page at a time."""
        cursor = None
        while True:
            page = self.get(path, limit=_PAGE, cursor=cursor, **filters)
            yield from page["items"]
            if not (cursor := page["next_cursor"]):
                return
