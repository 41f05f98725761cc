"""Every outbound HTTP request: one deadline, a bounded reply, no redirects and no cookies."""

import asyncio
import os
import re
import socket
import ssl
import zlib
from collections.abc import Callable, Mapping
from contextlib import AsyncExitStack, aclosing
from contextvars import ContextVar
from dataclasses import dataclass
from typing import Any, Self
from urllib.request import getproxies_environment, proxy_bypass

import aiohttp
import httpx
from httpx_aiohttp import AiohttpTransport

from app import __version__
from app.core.errors import StartupError
from app.core.guard import Guard, Refused, parse_url
from app.core.settings import Settings
from app.core.shares import Room, Share

MAX_REPLY_BYTES = 32 * 1024 * 1024
# There is no limit across hosts, so one that hangs holds up only the requests meant for it.
CONNECTIONS_PER_HOST = 256
# Tenants share a vendor's host, and one whose calls hang there must leave the others room.
TENANT_CONNECTIONS_PER_HOST = 64
# A longer reply is read on only once there is room for all that it may come to.
_SMALL_REPLY_BYTES = 256 * 1024
_HEADERS = {"User-Agent": f"Syncward/{__version__}", "Accept": "*/*", "Accept-Encoding": "gzip"}
_CONTROL = re.compile(rb"[\x00-\x08\x0a-\x1f\x7f]")
_LOOPBACK = ("localhost", "127.0.0.1", "::1")


class Unreachable(Exception):
    """No usable reply came. `sent` is false only when the request surely never left."""

    def __init__(self, message: str, sent: bool = True) -> None:
        super().__init__(message)
        self.sent = sent


class Blocked(Unreachable, Refused):
    """The guard stopped the request."""


class ReplyTooLarge(Unreachable):
    """The reply passed `max_bytes`, before or after decompression."""


@dataclass
class _Attempt:
    sent: bool = False
    refusal: Refused | None = None
    connecting: bool = False


# The transport gives one error type for "never connected" and "hung up", so aiohttp's hooks report here.
# No argument can reach them: a socket factory is given only an address, the errors of a host's several
# addresses are merged or dropped, and httpx-aiohttp passes on no `trace_request_ctx`.
_attempt: ContextVar[_Attempt] = ContextVar("attempt")


@dataclass
class Http:
    _parse: Callable[[str], httpx.URL]
    _route: Callable[[httpx.URL], httpx.AsyncBaseTransport]
    _timeout: float
    _share: Share
    _room: Room | None = None

    async def request(
        self,
        method: str,
        url: str,
        *,
        headers: Mapping[str, str] | None = None,
        params: Mapping[str, Any] | None = None,
        content: bytes | None = None,
        max_bytes: int = MAX_REPLY_BYTES,
        timeout: float | None = None,
    ) -> httpx.Response:
        """The reply, whatever its status, with its body read."""
        request = self._build(method, url, headers, params, content)
        host = request.url.netloc.decode("ascii")
        seconds = self._timeout if timeout is None else timeout
        turn = self._share.turn(f"connections to {host}", TENANT_CONNECTIONS_PER_HOST)
        attempt = _Attempt()
        token = _attempt.set(attempt)
        try:
            async with asyncio.timeout(seconds), turn:
                reply = await self._route(request.url).handle_async_request(request)
                async with aclosing(reply):
                    body = await _read(reply, max_bytes, host, self._room, self._share)
        except TimeoutError:
            raise Unreachable(f"{host} did not answer within {seconds:g} seconds.", attempt.sent) from None
        except (httpx.HTTPError, aiohttp.ClientError, OSError, ValueError, zlib.error) as error:
            if attempt.refusal and not attempt.connecting:
                raise Blocked(str(attempt.refusal), sent=False) from None
            cause = _describe(error.__cause__ if isinstance(error, httpx.HTTPError) else error)
            raise Unreachable(f"The request to {host} failed: {cause}.", attempt.sent) from None
        finally:
            _attempt.reset(token)
        reply.headers.pop("content-encoding", None)
        return httpx.Response(reply.status_code, headers=reply.headers, content=body, request=request)

    def _build(
        self,
        method: str,
        url: str,
        headers: Mapping[str, str] | None,
        params: Mapping[str, Any] | None,
        content: bytes | None,
    ) -> httpx.Request:
        try:
            target = self._parse(url)
            merged = httpx.Headers(_HEADERS)
            merged.update(headers)
            if any(_CONTROL.search(name + value) for name, value in merged.raw):
                raise ValueError
            return httpx.Request(
                method,
                target.copy_merge_params(params) if params else target,
                headers=merged,
                content=content,
            )
        except Refused as refusal:
            raise Blocked(str(refusal), sent=False) from None
        except (httpx.InvalidURL, ValueError):
            raise Unreachable("The URL or a header holds characters that HTTP forbids.", sent=False) from None


@dataclass(frozen=True, slots=True)
class Outbound:
    """`trusted` is for URLs that the operator set, `guarded` for those that a tenant supplied."""

    guard: Guard
    trusted: Http
    guarded: Http


class Network:
    """A process's connections. Requests go through `outbound`, which counts them against a share."""

    def __init__(self, settings: Settings) -> None:
        self.guard = Guard(settings.allow_networks)
        self._timeout = settings.request_timeout_seconds
        # A tenant chooses what its own endpoints answer, so the replies being read are bounded together.
        self._room = Room(each=MAX_REPLY_BYTES, total=3 * MAX_REPLY_BYTES)
        self._sessions = AsyncExitStack()

    async def __aenter__(self) -> Self:
        try:
            self._tls = httpx.create_ssl_context()
        except OSError as error:
            raise StartupError(f"Cannot read the certificates in SSL_CERT_FILE: {error.strerror}.") from None
        self._direct = self._transport()
        self._guarded = {
            scheme: self._transport(self._checked_socket(scheme)) for scheme in ("http", "https")
        }
        self._proxied = {
            scheme: self._transport(proxy=httpx.Proxy(url if "://" in url else f"http://{url}"))
            for scheme, url in getproxies_environment().items()
            if scheme in ("http", "https")
        }
        return self

    async def __aexit__(self, *_: object) -> None:
        await self._sessions.aclose()

    def outbound(self, share: Share) -> Outbound:
        guarded = Http(parse_url, lambda url: self._guarded[url.scheme], self._timeout, share, self._room)
        return Outbound(self.guard, Http(httpx.URL, self._trusted_route, self._timeout, share), guarded)

    def _trusted_route(self, url: httpx.URL) -> httpx.AsyncBaseTransport:
        if url.scheme in self._proxied and url.host not in _LOOPBACK and not proxy_bypass(url.host):
            return self._proxied[url.scheme]
        return self._direct

    def _checked_socket(self, scheme: str) -> aiohttp.SocketFactoryType:
        """Checks the very address that a socket is made for, so a changed DNS answer gains nothing."""

        def make(info: aiohttp.AddrInfoType) -> socket.socket:
            family, kind, protocol, _, address = info
            attempt = _attempt.get()
            try:
                self.guard.check_address(address[0], plain_http=scheme == "http")
            except Refused as refusal:
                attempt.refusal = refusal
                raise PermissionError from None  # an OSError moves on to the host's next address
            attempt.connecting = True
            return socket.socket(family, kind, protocol)

        return make

    def _transport(
        self, socket_factory: aiohttp.SocketFactoryType | None = None, proxy: httpx.Proxy | None = None
    ) -> AiohttpTransport:
        trace = aiohttp.TraceConfig()
        trace.on_request_headers_sent.append(_mark_sent)
        connector = aiohttp.TCPConnector(
            limit=0,
            limit_per_host=CONNECTIONS_PER_HOST,
            keepalive_timeout=4,  # under the 5 s after which many servers hang up, which would leave a doubt
            ssl=self._tls,
            socket_factory=socket_factory,
        )
        session = aiohttp.ClientSession(
            connector=connector, cookie_jar=aiohttp.DummyCookieJar(), trace_configs=[trace]
        )
        self._sessions.push_async_callback(session.close)
        return AiohttpTransport(client=session, verify=self._tls, proxy=proxy)


async def _mark_sent(*_: object) -> None:
    _attempt.get().sent = True


async def _read(reply: httpx.Response, max_bytes: int, host: str, room: Room | None, share: Share) -> bytes:
    compressed = reply.headers.get("content-encoding", "").lower() in ("gzip", "x-gzip", "deflate")
    inflater = zlib.decompressobj(wbits=zlib.MAX_WBITS | 32)  # takes a gzip or a zlib header
    body = bytearray()
    async with AsyncExitStack() as held:
        async for chunk in reply.aiter_raw():
            # One compressed chunk can unpack to a thousand times its size.
            if room and len(body) + len(chunk) * (1000 if compressed else 1) > _SMALL_REPLY_BYTES:
                await held.enter_async_context(room.hold(share, max_bytes))
                room = None
            body += inflater.decompress(chunk, max_bytes + 1 - len(body)) if compressed else chunk
            if max(len(body), reply.num_bytes_downloaded) > max_bytes:
                raise ReplyTooLarge(f"{host} sent a reply of more than {max_bytes:,} bytes.")
    if compressed and reply.num_bytes_downloaded and not inflater.eof:
        raise zlib.error
    return bytes(body)


def _describe(error: BaseException | None) -> str:
    """In our own words, since the libraries' messages quote URLs and replies."""
    if isinstance(error, aiohttp.ClientConnectorDNSError):
        return "its name could not be resolved"
    if isinstance(error, ssl.CertificateError):
        return "its TLS certificate is not valid"
    if isinstance(error, ssl.SSLError):
        return "the TLS handshake failed"
    if isinstance(error, OSError) and error.errno:
        return os.strerror(error.errno).lower()
    if isinstance(error, aiohttp.ClientConnectorError):
        return "no connection could be made"
    if isinstance(error, ValueError):
        return "the URL or a header is not valid"
    return "the reply was missing, cut short or malformed"
