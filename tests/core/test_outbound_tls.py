import asyncio
import ssl

import pytest

from app.core.errors import StartupError
from app.core.outbound import Network, Unreachable
from app.core.settings import Settings
from app.core.shares import OPERATOR_SHARE
from tests.support.certificate import certificate as certificate


@pytest.fixture
async def port(certificate):
    async def handle(reader, writer):
        await reader.readuntil(b"\r\n\r\n")
        writer.write(b"HTTP/1.1 204 No Content\r\nConnection: close\r\n\r\n")
        writer.close()

    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(certificate)
    server = await asyncio.start_server(handle, "127.0.0.1", 0, ssl=context)
    yield server.sockets[0].getsockname()[1]
    server.close()


async def test_nothing_is_sent_without_a_trusted_certificate_for_that_name(port, certificate, monkeypatch):
    settings = Settings(allow_networks="127.0.0.0/8")
    async with Network(settings) as network:
        outbound = network.outbound(OPERATOR_SHARE)
        for http in (outbound.trusted, outbound.guarded):
            with pytest.raises(Unreachable, match="certificate") as caught:
                await http.request("POST", f"https://localhost:{port}/")
            assert not caught.value.sent

    monkeypatch.setenv("SSL_CERT_FILE", str(certificate))
    async with Network(settings) as network:
        outbound = network.outbound(OPERATOR_SHARE)
        assert (await outbound.guarded.request("POST", f"https://localhost:{port}/")).status_code == 204
        with pytest.raises(Unreachable, match="certificate"):
            await outbound.guarded.request("POST", f"https://127.0.0.1:{port}/")


async def test_missing_certificates_are_named_at_start(tmp_path, monkeypatch):
    monkeypatch.setenv("SSL_CERT_FILE", str(tmp_path / "absent.pem"))
    with pytest.raises(StartupError, match="SSL_CERT_FILE: No such file"):
        async with Network(Settings()):
            pass
