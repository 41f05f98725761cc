"""Connects with what the tenant gave and nothing of ours: no option file, socket or local file."""

import asyncio
import ssl
from functools import partial

from asyncmy.connection import Connection
from asyncmy.constants import CLIENT
from asyncmy.errors import MySQLError

from app.connectors.mysql.dialect import INTEGERS
from app.kit.sql.server import CONNECT_SECONDS, NoTls, ServerLink, with_tls


async def connect(link: ServerLink, address: str) -> Connection:
    return await with_tls(link, address, partial(_log_in, link, address))


async def _log_in(link: ServerLink, address: str, tls: ssl.SSLContext | None) -> Connection:
    connection = Connection(  # type: ignore[no-untyped-call]
        host=address,
        port=link.config.port,
        database=link.config.database,
        user=link.config.user,
        password=link.secret.password.encode(),  # as text, the driver would send it in Latin-1
        ssl=tls,
        charset="utf8mb4",
        # Every other value stays the server's text.
        conv=dict.fromkeys(INTEGERS, int),
        local_infile=False,
        # MySQL 8's usual login needs this where there is no TLS, which `with_tls` has then allowed.
        allow_public_key_retrieval=tls is None,
        autocommit=None,
        program_name="syncward source",
    )
    try:
        async with asyncio.timeout(CONNECT_SECONDS):
            await connection.connect()
    except MySQLError as error:
        # The driver starts a handshake whether or not the server has offered one.
        if tls and not getattr(connection, "server_capabilities", CLIENT.SSL) & CLIENT.SSL:
            raise NoTls from None
        if isinstance(error.__cause__, OSError):
            raise error.__cause__ from None
        raise
    return connection
