"""Logins and TLS, against a real SMTP server."""

import ssl
from base64 import b64decode
from types import SimpleNamespace
from urllib.parse import quote
from uuid import uuid4

import pytest
from aiohttp import web
from aiohttp.test_utils import RawTestServer
from aiosmtpd.smtp import AuthResult

from app.core.outbound import Network
from app.core.settings import Settings
from app.core.shares import OPERATOR_SHARE
from app.watch import mail, transports
from app.watch.events import Event
from app.watch.transports import NotSent, Target
from tests.support.certificate import certificate as certificate
from tests.support.mailbox import Mailbox, open_mailbox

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
    monkeypatch.setattr(mail, "_LOCAL_HOSTS", ())


@pytest.fixture
def send(clock):
    async def send(url, **more):
        settings = Settings(smtp_url=url, **more)
        event = Event(uuid4(), "channel.test", clock.now(), {})
        async with Network(settings) as network:
            rt = SimpleNamespace(settings=settings, clock=clock, network=network)
            await transports.send(rt, OPERATOR_SHARE, Target("email", to=["to@example.com"]), event)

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


class Provider(Mailbox):
    """Wants a full name in the greeting, a token that it issued, and the login as the sender."""

    def __init__(self):
        super().__init__()
        self.grants, self.valid = [], set()

    async def grant(self, request):
        self.grants.append(form := dict(await request.post()))
        if form["client_secret"] != "right":
            return web.json_response({"error": "invalid_client"}, status=401)
        self.valid.add(token := f"access-{len(self.grants)}")
        return web.json_response({"access_token": token, "expires_in": 3600, "refresh_token": "newer"})

    async def auth_XOAUTH2(self, server, arguments):
        accepted = {f"user={USER}\x01auth=Bearer {token}\x01\x01" for token in self.valid}
        if b64decode(arguments[1]).decode() in accepted:
            return AuthResult(success=True)
        await server.challenge_auth('{"status": "401"}')
        return AuthResult(success=False, handled=False)

    async def handle_MAIL(self, server, session, envelope, address, options):
        if "." not in session.host_name:
            return "504 5.5.2 Need a fully-qualified hostname"
        if address != USER:
            return "553 5.7.1 Sender is not owned by the login"
        envelope.mail_from = address
        return "250 OK"


async def test_a_provider_gets_a_real_name_and_its_own_login_as_the_sender(guarded, send):
    async with open_mailbox(mailbox=Provider(), **guarded) as mailbox:
        url = f"smtp://{LOGIN}@127.0.0.1:{mailbox.port}"
        await send(url, public_url="http://127.0.0.1:8000")
        await send(url, public_url="https://sync.example.org", mail_from=f"Syncward <{USER}>")
        with pytest.raises(NotSent, match="SYNCWARD_MAIL_FROM"):
            await send(url, mail_from="other@example.net")
    assert mailbox.senders == [("example.com", USER), ("sync.example.org", USER)]
    assert mailbox.letters[0][1]["From"] == USER


@pytest.mark.parametrize("refresh", [None, "first"])
async def test_xoauth2_keeps_a_token_until_it_is_old_or_refused(refresh, guarded, send, clock, monkeypatch):
    provider = Provider()
    async with open_mailbox(mailbox=provider, **guarded), RawTestServer(provider.grant) as issuer:

        async def with_secret(secret="right"):
            await send(
                f"smtp://{quote(USER)}@127.0.0.1:{provider.port}",
                smtp_oauth_token_url=str(issuer.make_url("/token")),
                smtp_oauth_client_id=f"client-{refresh}",
                smtp_oauth_client_secret=secret,
                smtp_oauth_refresh_token=refresh,
            )

        with pytest.raises(NotSent, match="HTTP 401"):
            await with_secret("wrong")
        await with_secret()
        await with_secret()
        assert len(provider.grants) == 2
        await clock.advance(3600)
        await with_secret()
        provider.valid.clear()
        with pytest.raises(NotSent, match="refused the OAuth token"):
            await with_secret()
        await with_secret()
        monkeypatch.setattr(mail, "_LOCAL_HOSTS", ())
        with pytest.raises(NotSent, match="lacks TLS"):
            await with_secret()

    assert len(provider.letters) == 4
    asked = [(form["grant_type"], form.get("refresh_token")) for form in provider.grants]
    renewed = [("refresh_token", token) for token in ("first", "first", "newer", "newer")]
    assert asked == (renewed if refresh else [("client_credentials", None)] * 4)


async def test_a_refused_recipient_is_named_and_the_others_get_each_mail_once(stack, watch, mailbox):
    new = {"kind": "email", "to": ["ann@example.com", "bob@example.org"], "events": ["sync.published"]}
    # The save is sent twice, as after a lost answer.
    for _ in range(2):
        await stack.api.post("/channels", json=new, headers={"Idempotency-Key": "one-save"})
    [channel] = await stack.every("/channels")
    path = f"/channels/{channel['id']}"
    mailbox.unknown = {"bob@example.org"}

    test = await stack.post(f"{path}/test")
    assert test["state"] == "failed"
    assert "1 of 2 recipients: b…@example.org (code 550)" in test["last_error"]

    await stack.published()
    for _ in range(2):
        await watch.notifier.send_due()
        await watch.notifier.idle()
        await stack.advance(60)
    assert [to for to, _ in mailbox.letters] == [["ann@example.com"]] * 2
    channel = await stack.get(path)
    assert (channel["last_error"], channel["consecutive_failures"]) == (test["last_error"], 0)
