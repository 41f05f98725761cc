import asyncio
import socket
from types import SimpleNamespace
from urllib.parse import urlsplit

import pytest

from app.connectors.mysql import CONNECTOR
from app.contract import Invalid, Retry
from tests.support.certificate import certificate  # noqa: F401
from tests.support.mariadb import PASSWORD, mariadb, mariadb_server  # noqa: F401
from tests.support.queries import query_sources, read_all


@pytest.fixture
def connects(mariadb, settings, clock):  # noqa: F811
    async def connect(password=PASSWORD, operator=None, **config):
        tenant = SimpleNamespace(config=mariadb.config("mysql"), secret={"password": password})
        operators = settings.model_copy(update=operator)
        async with query_sources(tenant, operators, clock, CONNECTOR, **config) as source:
            return len((await read_all(source("SELECT 1 AS id")))[0]) == 1

    return connect


async def refused_at(attempt):
    with pytest.raises(Invalid) as caught:
        await attempt
    return caught.value.field


async def test_a_wrong_setting_is_named(connects, mariadb):  # noqa: F811
    assert await refused_at(connects("wrong")) == "secret.password"
    assert await refused_at(connects(database="nowhere")) == "config.database"
    assert await refused_at(connects(sslmode="require")) == "config.sslmode"
    assert await refused_at(connects(host=str(mariadb.socket))) == "config.host"
    assert await refused_at(connects(operator={"allow_networks": ()})) == "config.host"


async def test_a_password_may_hold_any_character(connects, mariadb):  # noqa: F811
    mariadb.run("CREATE USER accents IDENTIFIED BY 'pä€😀'; GRANT SELECT ON mysql.db TO accents")
    assert await connects("pä€😀", user="accents")


async def test_a_server_that_is_down_or_is_not_mysql_is_tried_again(connects, sandbox, monkeypatch):
    with socket.socket() as closed, pytest.raises(Retry, match="connection refused"):
        closed.bind(("127.0.0.1", 0))
        await connects(port=closed.getsockname()[1])
    monkeypatch.setattr("app.connectors.mysql.connect.CONNECT_SECONDS", 0.1)
    with pytest.raises(Retry, match="did not answer"):
        await connects(port=urlsplit(sandbox.brevo_url).port)


async def test_the_certificate_is_checked_against_the_hosts_name(connects, certificate):  # noqa: F811
    options = (f"--ssl-cert={certificate}", f"--ssl-key={certificate}", "--require-secure-transport")
    with mariadb_server(*options) as server:
        authority = certificate.read_text().partition("-----BEGIN PRIVATE")[0]
        tls = {"port": server.port, "sslmode": "verify-full", "ca_certificate": authority}
        assert await connects(host="localhost", **tls)
        assert await refused_at(connects(**tls)) == "config.sslmode"
        assert (
            await refused_at(connects(host="localhost", **tls | {"ca_certificate": None})) == "config.sslmode"
        )
        assert await connects(**tls | {"sslmode": "verify-ca"})
        assert await connects(port=server.port)
        with pytest.raises(Invalid):
            await connects(port=server.port, sslmode="disable")


async def test_a_server_that_asks_for_a_local_file_gets_none(connects, mariadb, tmp_path):  # noqa: F811
    """A relay to the real server answers our first statement with the request."""
    file, sent = tmp_path / "ours", bytearray()
    file.write_text("the file's content")

    async def relay(reader, writer):
        replies, requests = await asyncio.open_connection("127.0.0.1", mariadb.port)
        writer.write(await replies.read(65536))
        requests.write(await reader.read(65536))
        writer.write(await replies.read(65536))
        await reader.read(65536)
        request = b"\xfb" + bytes(file)
        writer.write(len(request).to_bytes(3, "little") + b"\x01" + request)
        sent.extend(await reader.read())
        writer.close()
        requests.close()

    async with await asyncio.start_server(relay, "127.0.0.1", 0) as front:
        with pytest.raises(Invalid, match="asked for a file"):
            await connects(port=front.sockets[0].getsockname()[1], sslmode="disable")
    assert b"content" not in sent
