"""Hands one letter to the operator's mail server."""

import asyncio
import socket
import ssl
from collections.abc import Sequence
from dataclasses import dataclass
from email.message import EmailMessage
from email.utils import parseaddr
from functools import cache, partial
from urllib.parse import unquote, urlencode, urlsplit

import aiosmtplib

from app.core.outbound import Unreachable
from app.core.settings import Settings
from app.core.shares import OPERATOR_SHARE
from app.runtime import Runtime

_LOCAL_HOSTS = ("localhost", "127.0.0.1", "::1")
_LOGIN_REQUIRED = 530
_CHECK_OAUTH = "The operator must check the SYNCWARD_SMTP_OAUTH_ settings."


class MailFailed(Exception):
    """Nobody got the letter. The message quotes no reply and no whole address."""


@dataclass
class _Token:
    access: str = ""
    good_until: float = 0
    # The newest, where the provider replaces it with each use.
    refresh: str | None = None


def masked(address: str) -> str:
    return f"{address[:1]}…@{address.rpartition('@')[2]}"


def _is_domain(name: str | None) -> bool:
    """Whether it is a full DNS name, and not an IP address or a name for this machine."""
    rest, _, last = (name or "").rpartition(".")
    return bool(rest) and last[:1].isalpha() and last not in ("localhost", "localdomain") and rest.isascii()


def _login(settings: Settings) -> str:
    return unquote(urlsplit(settings.smtp_url or "").username or "")


def _own_domain(settings: Settings) -> str | None:
    """The best name that we have for this service."""
    addresses = (parseaddr(settings.mail_from or "")[1], _login(settings))
    names = (
        urlsplit(settings.public_url or "").hostname,
        *(address.partition("@")[2] for address in addresses),
        socket.gethostname(),
    )
    return next(filter(_is_domain, names), None)


def sender(settings: Settings) -> str:
    """Most providers let a login send only as itself."""
    if settings.mail_from:
        return settings.mail_from
    login = _login(settings)
    return login if "@" in login else f"syncward@{_own_domain(settings) or 'localhost'}"


async def deliver(rt: Runtime, letter: EmailMessage, to: Sequence[str], seconds: float) -> str | None:
    """If only some of the recipients got it, returns a sentence that says who did not."""
    settings = rt.settings
    if settings.smtp_url is None:
        raise MailFailed("Mail is not set up. The operator must set SYNCWARD_SMTP_URL.")
    server = urlsplit(settings.smtp_url)
    tls = server.scheme == "smtps"
    remote = server.hostname not in _LOCAL_HOSTS
    oauth = settings.smtp_oauth_token_url is not None
    # STARTTLS is used where it is offered, and required before a password or token crosses a network.
    needs_start_tls = (bool(server.password) or oauth) and remote
    try:
        async with asyncio.timeout(seconds):
            refused, _ = await aiosmtplib.send(
                letter,
                recipients=list(to),
                hostname=server.hostname,
                port=server.port or (465 if tls else 587),
                # Servers refuse a greeting from `localhost`, or from a container's one-word name.
                local_hostname=_own_domain(settings) or "syncward.invalid",
                username=_login(settings) or None,
                password=unquote(server.password) if server.password and not oauth else None,
                oauth_token_generator=partial(_access_token, rt) if oauth else None,
                use_tls=tls,
                start_tls=False if tls else needs_start_tls or None,
                # A relay on this machine seldom has more than the certificate that it made itself.
                validate_certs=remote,
                timeout=seconds,
            )
    except TimeoutError:
        raise MailFailed(f"The mail server did not answer within {seconds:g} seconds.") from None
    except (aiosmtplib.SMTPException, OSError) as error:
        if oauth and isinstance(error, aiosmtplib.SMTPAuthenticationError):
            _token_of(settings).good_until = 0
            raise MailFailed(f"The mail server refused the OAuth token. {_CHECK_OAUTH}") from None
        raise MailFailed(_cause(error)) from None
    if not refused:
        return None
    who = _recipients({address: reply.code for address, reply in refused.items()})
    return f"The mail server refused {len(refused)} of {len(to)} recipients: {who}. The others were sent it."


def _recipients(codes: dict[str, int]) -> str:
    return ", ".join(f"{masked(address)} (code {code})" for address, code in codes.items())


def _cause(error: Exception) -> str:
    if isinstance(error.__cause__ or error, ssl.CertificateError):
        return "The mail server's TLS certificate is not trusted for its name, so nothing was sent to it."
    match error:
        case aiosmtplib.SMTPAuthenticationError():
            return "The mail server refused the login. The operator must check SYNCWARD_SMTP_URL."
        case aiosmtplib.SMTPRecipientsRefused():
            who = _recipients({one.recipient: one.code for one in error.recipients})
            return f"The mail server refused every recipient: {who}."
        case aiosmtplib.SMTPResponseException() if error.code == _LOGIN_REQUIRED:
            return "The mail server wants a login. The operator must add one to SYNCWARD_SMTP_URL."
        case aiosmtplib.SMTPSenderRefused() if error.code >= 500:
            return (
                f"The mail server refused the sender (code {error.code}). "
                "The operator must set SYNCWARD_MAIL_FROM to an address that the login may send from."
            )
        case aiosmtplib.SMTPHeloError():
            return (
                f"The mail server refused this service's name (code {error.code}). "
                "The operator must set SYNCWARD_PUBLIC_URL or SYNCWARD_MAIL_FROM to a real domain."
            )
        case aiosmtplib.SMTPResponseException():
            return f"The mail server answered with code {error.code}."
    return "The mail server could not be reached, or lacks TLS or the kind of login that is set up."


def _token_of(settings: Settings) -> _Token:
    return _kept_token(settings.smtp_oauth_token_url, settings.smtp_oauth_client_id)


@cache
def _kept_token(*_issuer: str | None) -> _Token:
    return _Token()


async def _access_token(rt: Runtime) -> str:
    settings, token = rt.settings, _token_of(rt.settings)
    if rt.clock.time() < token.good_until:
        return token.access
    refresh = token.refresh or settings.smtp_oauth_refresh_token
    form = {
        "grant_type": "refresh_token" if refresh else "client_credentials",
        "refresh_token": refresh,
        "client_id": settings.smtp_oauth_client_id,
        "client_secret": settings.smtp_oauth_client_secret,
        "scope": settings.smtp_oauth_scope,
    }
    assert settings.smtp_oauth_token_url
    try:
        reply = await rt.network.outbound(OPERATOR_SHARE).trusted.request(
            "POST",
            settings.smtp_oauth_token_url,
            headers={"Content-Type": "application/x-www-form-urlencoded"},
            content=urlencode({name: value for name, value in form.items() if value}).encode(),
            max_bytes=64 * 1024,
        )
    except Unreachable as error:
        raise MailFailed(f"No OAuth token for the mail server could be fetched. {error}") from None
    try:
        granted = reply.json()
        token.access, lifetime = str(granted["access_token"]), float(granted.get("expires_in", 0))
    except (ValueError, LookupError, TypeError):
        message = f"No OAuth token for the mail server was granted (HTTP {reply.status_code})."
        raise MailFailed(f"{message} {_CHECK_OAUTH}") from None
    token.good_until = rt.clock.time() + lifetime / 2
    token.refresh = granted.get("refresh_token") or refresh if refresh else None
    return token.access
