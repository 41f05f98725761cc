"""Connects with what the tenant gave and nothing of ours.

Every argument that asyncpg would take from the environment or the home folder is passed explicitly.
"""

import asyncio
import secrets
import socket
import ssl
from contextlib import suppress
from functools import lru_cache
from ipaddress import ip_address
from typing import Any
from urllib.parse import parse_qs, urlsplit

import asyncpg
import certifi
from asyncpg.connect_utils import SessionAttribute

from app.connectors.postgres.models import PostgresLink
from app.contract import Invalid, Retry
from app.core.guard import Refused, Unresolved

APPLICATION = "syncward source"
_CONNECT_SECONDS = 10


class _NamedContext(ssl.SSLContext):
    """We connect to an address, but SNI and the certificate check need the host's name."""

    hostname: str

    def wrap_bio(self, incoming: ssl.MemoryBIO, outgoing: ssl.MemoryBIO, *_: Any, **__: Any) -> ssl.SSLObject:
        return super().wrap_bio(incoming, outgoing, server_hostname=self.hostname)


class _Describing(asyncpg.Connection):
    """asyncpg refuses even to describe a row or a range that holds a type such as money or citext.

    We fetch every row and range as text, so it is told that the tenant's own are plain types.
    """

    async def _introspect_types(self, *arguments: Any) -> Any:
        types, statement = await super()._introspect_types(*arguments)  # type: ignore[misc]
        return [
            {**each, "kind": b"b"} if each["kind"] in b"crm" and each["ns"] != "pg_catalog" else each
            for each in types
        ], statement


async def connect(link: PostgresLink, timeout: float) -> asyncpg.Connection:
    try:
        addresses = await link.outbound.guard.resolve(link.config.host, link.config.port)
    except Unresolved as refusal:
        raise Retry("source_unreadable", str(refusal)) from None
    except Refused as refusal:
        raise Invalid("connection_invalid", str(refusal), field="config.host") from None
    *others, last = addresses[:4]
    for address in others:
        with suppress(OSError):
            return await _connect_to(link, address, timeout)
    return await _connect_to(link, last, timeout)


async def _connect_to(link: PostgresLink, address: str, timeout: float) -> asyncpg.Connection:
    if await _is_our_server(link.settings.database_url, address, link.config.port):
        with suppress(asyncpg.InvalidAuthorizationSpecificationError):
            (await _negotiate(link, address, secrets.token_hex(), timeout)).terminate()
            raise Invalid(
                "connection_invalid",
                "This server lets Syncward in without checking the password, so it cannot be a source. "
                "Use a role that must give its password.",
                field="config.host",
            )
    return await _negotiate(link, address, link.secret.password, timeout)


async def _negotiate(link: PostgresLink, address: str, password: str, timeout: float) -> asyncpg.Connection:
    config = link.config

    async def attempt(tls: ssl.SSLContext | bool) -> asyncpg.Connection:
        return await asyncpg.connect(
            host=address,
            port=config.port,
            database=config.database,
            user=config.user,
            password=password,
            ssl=tls,
            direct_tls=False,
            target_session_attrs=SessionAttribute.any,
            gsslib="sspi",  # Windows only, so a server that asks for Kerberos gets no ticket of ours
            krbsrvname="postgres",
            timeout=_CONNECT_SECONDS,
            command_timeout=timeout,
            statement_cache_size=0,
            connection_class=_Describing,
            server_settings={"application_name": APPLICATION},
        )

    if config.sslmode == "disable":
        return await attempt(False)
    try:
        return await attempt(_tls(config.host, config.sslmode, config.ca_certificate))
    except ConnectionError as error:
        if "rejected SSL upgrade" not in str(error):
            raise
    with suppress(Refused):
        link.outbound.guard.check_address(address, plain_http=True)
        if config.sslmode == "prefer":
            return await attempt(False)
    raise Invalid(
        "connection_invalid",
        "The server does not offer TLS. Turn it on there, or set sslmode to `disable`.",
        field="config.sslmode",
    )


@lru_cache(maxsize=32)
def _tls(host: str, mode: str, authority: str | None) -> ssl.SSLContext:
    context = _NamedContext(ssl.PROTOCOL_TLS_CLIENT)
    context.hostname = host.rstrip(".")
    context.check_hostname = mode == "verify-full"
    if authority:
        context.load_verify_locations(cadata=authority)
    elif mode.startswith("verify"):
        context.load_verify_locations(certifi.where())
    else:
        context.verify_mode = ssl.CERT_NONE
    return context


async def _is_our_server(database_url: str | None, address: str, port: int) -> bool:
    """The embedded database has no TCP port, so only one named by DATABASE_URL can be met."""
    if database_url is None:
        return False
    url = urlsplit(database_url)
    query = parse_qs(url.query)
    for place in (query.get("host") or [url.netloc.rpartition("@")[2]])[-1].split(","):
        server = urlsplit(f"//{place}")
        if str(port) not in (query.get("port") or [str(server.port or 5432)])[-1].split(","):
            continue
        ours = {"127.0.0.1"}  # a socket's server is on this machine
        if server.hostname and not server.hostname.startswith("%"):
            found = await asyncio.get_running_loop().getaddrinfo(server.hostname, port)
            ours = {str(info[4][0]) for info in found}
        plain = str(getattr(ip_address(address), "ipv4_mapped", None) or address)
        if plain in ours or (_is_local(plain) and any(map(_is_local, ours))):
            return True
    return False


def _is_local(address: str) -> bool:
    try:
        with socket.socket(socket.AF_INET6 if ":" in address else socket.AF_INET) as probe:
            probe.bind((address, 0))
    except OSError:
        return False
    return True
