"""Connects with what the tenant gave and nothing of ours.

Every argument that asyncpg would take from the environment or the home folder is passed explicitly.
"""

import asyncio
import secrets
import socket
import ssl
from contextlib import suppress
from functools import partial
from ipaddress import ip_address
from typing import Any
from urllib.parse import parse_qs, urlsplit

import asyncpg
from asyncpg.connect_utils import SessionAttribute

from app.contract import Invalid
from app.kit.sql.server import CONNECT_SECONDS, NoTls, ServerLink, first_to_answer, with_tls

APPLICATION = "syncward source"


class _Describing(asyncpg.Connection):
    """asyncpg refuses even to describe a row or a range that holds a type such as money or citext.

    We fetch every row and range as text, so it is told that the tenant's own are plain types.
    The method is private, which is why asyncpg's version has an upper bound.
    """

    async def _introspect_types(self, *arguments: Any) -> Any:
        types, statement = await super()._introspect_types(*arguments)  # type: ignore[misc]
        return [
            {**each, "kind": b"b"} if each["kind"] in b"crm" and each["ns"] != "pg_catalog" else each
            for each in types
        ], statement


async def connect(link: ServerLink, timeout: float) -> asyncpg.Connection:
    return await first_to_answer(link, partial(_connect_to, link, timeout))


async def _connect_to(link: ServerLink, timeout: float, address: str) -> asyncpg.Connection:
    config = link.config

    async def log_in(password: str, tls: ssl.SSLContext | None) -> asyncpg.Connection:
        try:
            return await asyncpg.connect(
                host=address,
                port=config.port,
                database=config.database,
                user=config.user,
                password=password,
                ssl=tls or False,
                direct_tls=False,
                target_session_attrs=SessionAttribute.any,
                gsslib="sspi",  # Windows only, so a server that asks for Kerberos gets no ticket of ours
                krbsrvname="postgres",
                timeout=CONNECT_SECONDS,
                command_timeout=timeout,
                statement_cache_size=0,
                connection_class=_Describing,
                server_settings={"application_name": APPLICATION},
            )
        except ConnectionError as error:
            if "rejected SSL upgrade" in str(error):
                raise NoTls from None
            raise

    if await _is_our_server(link.settings.database_url, address, config.port):
        with suppress(asyncpg.InvalidAuthorizationSpecificationError):
            (await with_tls(link, address, partial(log_in, secrets.token_hex()))).terminate()
            raise Invalid(
                "connection_invalid",
                "This server lets Syncward in without checking the password, so it cannot be a source. "
                "Use a role that must give its password.",
                field="config.host",
            )
    return await with_tls(link, address, partial(log_in, link.secret.password))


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
