import asyncio
import socket
import ssl
from contextlib import suppress
from dataclasses import replace
from datetime import UTC, datetime, timedelta
from urllib.parse import urlsplit

import pytest
from cryptography import x509
from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.hazmat.primitives.hashes import SHA256
from cryptography.hazmat.primitives.serialization import Encoding, NoEncryption, PrivateFormat

from app.contract import Invalid, Retry
from tests.support.queries import query_sources
from tests.support.warehouse import PASSWORD, TRUSTED


@pytest.fixture
def server(warehouse):
    return warehouse


@pytest.fixture
def connects(server, settings, clock):
    async def connect(password=PASSWORD, operator=None, **config):
        tenant = replace(server, secret={"password": password})
        async with query_sources(tenant, settings.model_copy(update=operator), clock, **config) as source:
            return await source("SELECT 1 AS id").total() == 1

    return connect


async def refused_at(attempt):
    with pytest.raises(Invalid) as caught:
        await attempt
    return caught.value.field


async def test_wrong_setting_is_named(connects, tmp_path):
    assert await refused_at(connects("wrong")) == "secret.password"
    assert await refused_at(connects(database="nowhere")) == "config.database"
    assert await refused_at(connects(sslmode="require")) == "config.sslmode"
    assert await refused_at(connects(host=str(tmp_path))) == "config.host"
    assert await refused_at(connects(operator={"allow_networks": ()})) == "config.host"


async def test_server_that_is_down_is_tried_again(connects):
    with socket.socket() as closed, pytest.raises(Retry, match="connection refused"):
        closed.bind(("127.0.0.1", 0))
        await connects(port=closed.getsockname()[1])


async def test_a_port_that_is_not_postgresqls_is_pointed_out(connects, sandbox):
    with pytest.raises(Retry, match="check that the port is PostgreSQL's"):
        await connects(port=urlsplit(sandbox.brevo_url).port)


async def test_nothing_is_taken_from_the_environment(connects, monkeypatch, tmp_path):
    passfile = tmp_path / "pgpass"
    passfile.write_text(f"*:*:*:*:{PASSWORD}\n")
    passfile.chmod(0o600)
    ours = {"PGPASSWORD": PASSWORD, "PGPASSFILE": str(passfile), "PGSSLMODE": "verify-full"}
    ours |= dict.fromkeys(["PGSSLCERT", "PGSSLNEGOTIATION", "PGTARGETSESSIONATTRS", "PGGSSLIB"], "broken")
    with monkeypatch.context() as patch:
        for name, value in ours.items():
            patch.setenv(name, value)
        assert await connects()
        assert await refused_at(connects("")) == "secret.password"


async def test_services_own_server_is_not_entered_through_trust(connects, server):
    operator = {"database_url": server.dsn.replace("127.0.0.1", "localhost")}
    assert await refused_at(connects("any", operator, user=TRUSTED)) == "config.host"
    assert await connects(operator=operator)
    assert await connects("any", user=TRUSTED)


def self_signed(path):
    key, now = ec.generate_private_key(ec.SECP256R1()), datetime.now(UTC)
    name = x509.Name.from_rfc4514_string("CN=localhost")
    certificate = (
        x509.CertificateBuilder(name, name, key.public_key(), 1, now - timedelta(1), now + timedelta(1))
        .add_extension(x509.SubjectAlternativeName([x509.DNSName("localhost")]), critical=False)
        .sign(key, SHA256())
        .public_bytes(Encoding.PEM)
    )
    path.write_bytes(certificate + key.private_bytes(Encoding.PEM, PrivateFormat.PKCS8, NoEncryption()))
    return certificate.decode()


async def test_certificate_is_checked_against_the_hosts_name(connects, server, tmp_path):
    """The embedded binaries have no TLS, so a relay speaks it for them."""
    authority = self_signed(tmp_path / "server.pem")
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(tmp_path / "server.pem")

    async def pipe(reader, writer):
        with suppress(OSError):
            while data := await reader.read(65536):
                writer.write(data)
        writer.close()

    async def relay(reader, writer):
        await reader.readexactly(8)
        writer.write(b"S")
        with suppress(OSError):
            await writer.start_tls(context)
            replies, requests = await asyncio.open_connection("127.0.0.1", server.config["port"])
            await asyncio.gather(pipe(reader, requests), pipe(replies, writer))

    async with await asyncio.start_server(relay, "127.0.0.1", 0) as front:
        tls = {
            "port": front.sockets[0].getsockname()[1],
            "sslmode": "verify-full",
            "ca_certificate": authority,
        }
        assert await connects(host="localhost", **tls)
        assert await refused_at(connects(host="127.0.0.1", **tls)) == "config.sslmode"
        assert (
            await refused_at(connects(host="localhost", **tls | {"ca_certificate": None})) == "config.sslmode"
        )
        assert await connects(**tls | {"sslmode": "verify-ca"})
        assert await connects(port=tls["port"], sslmode="require")
