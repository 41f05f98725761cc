"""Logins and TLS, against a real SMTP server."""

import ssl
from types import SimpleNamespace
from urllib.parse import quote
from uuid import uuid4

import pytest
from aiosmtpd.smtp import AuthResult

from app.core.settings import Settings
from app.watch import transports
from app.watch.events import Event
from app.watch.transports import NotSent, Target
from tests.support.certificate import certificate as certificate
from tests.support.mailbox import open_mailbox

USER, PASSWORD = "ops@example.com", "p@ss/w:rd é%"
LOGIN = f"{quote(USER, safe='')}:{quote(PASSWORD, safe='')}"
# aiosmtpd warns of its own use of a deprecated field, and cannot see TLS that it did not start.
pytestmark = pytest.mark.filterwarnings("ignore:Session.login_data", "ignore:Requiring AUTH")


@pytest.fixture
def tls(certificate):
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(certificate)
    return context


@pytest.fixture
def logins():
    return []


@pytest.fixture
def guarded(logins):
    """A server's options, for one that takes mail only after a login."""

    def check(server, session, envelope, mechanism, given):
        logins.append((given.login.decode(), given.password.decode()))
        return AuthResult(success=logins[-1] == (USER, PASSWORD), handled=False)

    return {"authenticator": check, "auth_required": True, "auth_require_tls": False}


@pytest.fixture
def far_away(monkeypatch):
    """The test's server counts as one across a network."""
    monkeypatch.setattr(transports, "_LOCAL_HOSTS", ())


@pytest.fixture
def send(clock):
    async def send(url):
        rt = SimpleNamespace(settings=Settings(smtp_url=url))
        event = Event(uuid4(), "channel.test", clock.now(), {})
        await transports.send(rt, Target("email", to=["to@example.com"]), event)

    return send


@pytest.mark.parametrize("scheme", ["smtp", "smtps"])
async def test_a_password_goes_only_to_a_trusted_certificate(
    scheme, tls, certificate, guarded, logins, far_away, send, monkeypatch
):
    secured = {"implicit_tls": tls} if scheme == "smtps" else {"tls_context": tls, "require_starttls": True}
    async with open_mailbox(**secured, **guarded) as mailbox:
        with pytest.raises(NotSent, match="certificate"):
            await send(f"{scheme}://{LOGIN}@localhost:{mailbox.port}")
        monkeypatch.setenv("SSL_CERT_FILE", str(certificate))
        with pytest.raises(NotSent, match="certificate"):
            await send(f"{scheme}://{LOGIN}@127.0.0.1:{mailbox.port}")
        assert logins == []

        await send(f"{scheme}://{LOGIN}@localhost:{mailbox.port}")
        with pytest.raises(NotSent, match="refused the login"):
            await send(f"{scheme}://{LOGIN}wrong@localhost:{mailbox.port}")
        with pytest.raises(NotSent, match="wants a login"):
            await send(f"{scheme}://localhost:{mailbox.port}")
    assert len(mailbox.letters) == 1


async def test_no_password_crosses_a_network_without_tls(guarded, logins, far_away, send):
    async with open_mailbox(**guarded) as mailbox:
        with pytest.raises(NotSent, match="lacks TLS"):
            await send(f"smtp://{LOGIN}@localhost:{mailbox.port}")
    assert logins == []


async def test_a_relay_on_this_machine_may_have_a_certificate_of_its_own(tls, guarded, send):
    async with open_mailbox(tls_context=tls, require_starttls=True, **guarded) as mailbox:
        await send(f"smtp://{LOGIN}@127.0.0.1:{mailbox.port}")
    assert len(mailbox.letters) == 1
