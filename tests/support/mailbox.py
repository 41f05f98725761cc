"""A real SMTP server on loopback, in the test's loop."""

import asyncio
from contextlib import asynccontextmanager
from email import message_from_bytes, policy

from aiosmtpd.smtp import SMTP


class Mailbox:
    def __init__(self):
        self.letters = []
        self.answer = "250 OK"
        self.unknown = set()
        self.senders = []

    async def handle_RCPT(self, server, session, envelope, address, options):
        if address in self.unknown:
            return f"550 5.1.1 <{address}> is unknown"
        envelope.rcpt_tos.append(address)
        return "250 OK"

    async def handle_DATA(self, server, session, envelope):
        if self.answer.startswith("2"):
            letter = message_from_bytes(envelope.content, policy=policy.default)
            self.senders.append((session.host_name, envelope.mail_from))
            self.letters.append((envelope.rcpt_tos, letter))
        return self.answer


@asynccontextmanager
async def open_mailbox(implicit_tls=None, mailbox=None, **options):
    """`options` are those of aiosmtpd's server."""
    mailbox = mailbox or Mailbox()
    loop = asyncio.get_running_loop()
    async with await loop.create_server(
        lambda: SMTP(mailbox, hostname="localhost", **options), "127.0.0.1", 0, ssl=implicit_tls
    ) as server:
        mailbox.port = server.sockets[0].getsockname()[1]
        mailbox.url = f"smtp://127.0.0.1:{mailbox.port}"
        yield mailbox
