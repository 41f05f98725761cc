"""Sends one event to one target: a signed webhook, a Slack message or a mail."""

import asyncio
import html
import ssl
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from email.message import EmailMessage
from email.utils import format_datetime, parseaddr
from urllib.parse import unquote, urlsplit

import aiosmtplib
import orjson

from app.core import signing
from app.core.outbound import ReplyTooLarge, Unreachable
from app.runtime import Runtime
from app.watch.events import Event, body, headline

SEND_SECONDS = 15
_MAX_REPLY_BYTES = 1024 * 1024
_LOCAL_HOSTS = ("localhost", "127.0.0.1", "::1")
_LOGIN_REQUIRED = 530


@dataclass(frozen=True, slots=True)
class Target:
    kind: str
    url: str = field(default="", repr=False)
    secret: str = field(default="", repr=False)
    to: Sequence[str] = field(default=(), repr=False)
    # The operator's own, so the guard does not apply.
    trusted: bool = False


class NotSent(Exception):
    """The message is for the delivery log: it quotes no path, address or reply."""

    def __init__(self, message: str, retry_after: float = 0) -> None:
        super().__init__(message)
        self.retry_after = retry_after


def send_seconds(rt: Runtime) -> float:
    return min(SEND_SECONDS, rt.settings.request_timeout_seconds)


async def send(rt: Runtime, target: Target, event: Event) -> None:
    seconds = send_seconds(rt)
    if target.kind == "email":
        await _mail(rt, target, event, seconds)
    elif target.kind == "slack":
        await _post(rt, target, _slack_message(event, rt.settings.public_url), {}, seconds)
    else:
        envelope = {"id": str(event.id), "type": event.type, "timestamp": event.at, "data": event.data}
        content = orjson.dumps(envelope, option=orjson.OPT_UTC_Z)
        signature = signing.sign(target.secret, str(event.id), rt.clock.now(), content)
        await _post(rt, target, content, signature, seconds)


def _slack_message(event: Event, public_url: str | None) -> bytes:
    # Slack reads <...> as a link or a mention even with formatting off.
    text = html.escape(f"{headline(event)}\n{body(event, public_url)}", quote=False)
    return orjson.dumps({"text": text, "mrkdwn": False, "unfurl_links": False})


async def _post(
    rt: Runtime, target: Target, content: bytes, headers: Mapping[str, str], seconds: float
) -> None:
    http = rt.outbound.trusted if target.trusted else rt.outbound.guarded
    try:
        reply = await http.request(
            "POST",
            target.url,
            headers={"Content-Type": "application/json", **headers},
            content=content,
            max_bytes=_MAX_REPLY_BYTES,
            timeout=seconds,
        )
    except ReplyTooLarge:
        raise NotSent("The endpoint's reply was too large. Answer with a short 2xx.") from None
    except Unreachable as error:
        raise NotSent(str(error)) from None
    if not reply.is_success:
        asked = reply.headers.get("retry-after", "")
        redirect = " Redirects are not followed." if reply.is_redirect else ""
        raise NotSent(
            f"The endpoint answered HTTP {reply.status_code}.{redirect}",
            retry_after=float(asked) if asked.isdecimal() else 0,
        )


def _letter(rt: Runtime, target: Target, event: Event) -> EmailMessage:
    sender = rt.settings.mail_from
    letter = EmailMessage()
    letter["From"] = sender
    letter["To"] = ", ".join(target.to)
    # The library decodes "=?...?=" in a value, which could bring a line break back.
    letter["Subject"] = f"[Syncward] {headline(event)}".replace("=?", "= ?")
    letter["Date"] = format_datetime(event.at)
    letter["Message-ID"] = f"<{event.id}@{parseaddr(sender)[1].rpartition('@')[2]}>"
    letter["Auto-Submitted"] = "auto-generated"
    letter.set_content(f"{headline(event)}\n\n{body(event, rt.settings.public_url)}", cte="quoted-printable")
    return letter


async def _mail(rt: Runtime, target: Target, event: Event, seconds: float) -> None:
    if rt.settings.smtp_url is None:
        raise NotSent("Mail is not set up. The operator must set SYNCWARD_SMTP_URL.")
    server = urlsplit(rt.settings.smtp_url)
    tls = server.scheme == "smtps"
    remote = server.hostname not in _LOCAL_HOSTS
    # STARTTLS is used where it is offered, and required before a password crosses a network.
    needs_start_tls = bool(server.password) and remote
    try:
        async with asyncio.timeout(seconds):
            await aiosmtplib.send(
                _letter(rt, target, event),
                recipients=list(target.to),
                hostname=server.hostname,
                port=server.port or (465 if tls else 587),
                username=unquote(server.username) if server.username else None,
                password=unquote(server.password) if server.password else None,
                use_tls=tls,
                start_tls=False if tls else needs_start_tls or None,
                # A relay on this machine seldom has more than the certificate that it made itself.
                validate_certs=remote,
                timeout=seconds,
            )
    except TimeoutError:
        raise NotSent(f"The mail server did not answer within {seconds:g} seconds.") from None
    except (aiosmtplib.SMTPException, OSError) as error:
        raise NotSent(_mail_trouble(error)) from None


def _mail_trouble(error: Exception) -> str:
    if isinstance(error.__cause__ or error, ssl.CertificateError):
        return "The mail server's TLS certificate is not trusted for its name, so nothing was sent to it."
    if isinstance(error, aiosmtplib.SMTPAuthenticationError):
        return "The mail server refused the login. The operator must check SYNCWARD_SMTP_URL."
    if isinstance(error, aiosmtplib.SMTPRecipientsRefused):
        return "The mail server refused every recipient."
    if isinstance(error, aiosmtplib.SMTPResponseException):
        if error.code == _LOGIN_REQUIRED:
            return "The mail server wants a login. The operator must add one to SYNCWARD_SMTP_URL."
        return f"The mail server answered with code {error.code}."
    return "The mail server could not be reached, or lacks TLS or a feature that is needed."
