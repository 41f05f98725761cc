"""Sends one event to one target: a signed webhook, a Slack message or a mail."""

import html
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from email.message import EmailMessage
from email.utils import format_datetime, parseaddr

import orjson

from app.core import signing
from app.core.outbound import Outbound, ReplyTooLarge, Unreachable
from app.core.shares import Share
from app.runtime import Runtime
from app.watch import mail
from app.watch.events import Event, body, headline

SEND_SECONDS = 15
_MAX_REPLY_BYTES = 1024 * 1024


@dataclass(frozen=True, slots=True)
class Target:
    kind: str
    url: str = field(default="", repr=False)
    secret: str = field(default="", repr=False)
    to: Sequence[str] = field(default=(), repr=False)
    # The operator's own, so the guard does not apply.
    trusted: bool = False


class NotSent(Exception):
    """The message is for the delivery log: it quotes no path, reply or whole address."""

    def __init__(self, message: str, retry_after: float = 0, *, partly: bool = False) -> None:
        super().__init__(message)
        self.retry_after = retry_after
        # Some recipients have it. It is not tried again, since they would get it with every attempt.
        self.partly = partly


def send_seconds(rt: Runtime) -> float:
    return min(SEND_SECONDS, rt.settings.request_timeout_seconds)


async def send(rt: Runtime, share: Share, target: Target, event: Event) -> None:
    seconds, outbound = send_seconds(rt), rt.network.outbound(share)
    if target.kind == "email":
        await _mail(rt, target, event, seconds)
    elif target.kind == "slack":
        await _post(outbound, target, _slack_message(event, rt.settings.public_url), {}, seconds)
    else:
        envelope = {"id": str(event.id), "type": event.type, "timestamp": event.at, "data": event.data}
        content = orjson.dumps(envelope, option=orjson.OPT_UTC_Z)
        signature = signing.sign(target.secret, str(event.id), rt.clock.now(), content)
        await _post(outbound, target, content, signature, seconds)


def _slack_message(event: Event, public_url: str | None) -> bytes:
    # Slack reads <...> as a link or a mention even with formatting off.
    text = html.escape(f"{headline(event)}\n{body(event, public_url)}", quote=False)
    return orjson.dumps({"text": text, "mrkdwn": False, "unfurl_links": False})


async def _post(
    outbound: Outbound, target: Target, content: bytes, headers: Mapping[str, str], seconds: float
) -> None:
    http = outbound.trusted if target.trusted else outbound.guarded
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
    sender = mail.sender(rt.settings)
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
    try:
        left_out = await mail.deliver(rt, _letter(rt, target, event), target.to, seconds)
    except mail.MailFailed as failure:
        raise NotSent(str(failure)) from None
    if left_out:
        raise NotSent(left_out, partly=True)
