"""A real SMTP server on loopback, in the test's loop."""

import asyncio
from contextlib import asynccontextmanager
from email import message_from_bytes, policy

from aiosmtpd.smtp import SMTP


class Mailbox:
    def __init__(self):
        self.letters = []
        self.answer = "250 OK"

    async def handle_DATA(self, server, session, envelope):
        if self.answer.startswith("2"):
            letter = message_from_bytes(envelope.content, policy=policy.default)
            self.letters.append((envelope.rcpt_tos, letter))
        return self.answer


@asynccontextmanager
async def open_mailbox(implicit_tls=None, **options):
    """`options` are those of aiosmtpd's server."""
    mailbox = Mailbox()
    loop = asyncio.get_running_loop()
    async with await loop.create_server(
        lambda: SMTP(mailbox, hostname="localhost", **options), "127.0.0.1", 0, ssl=implicit_tls
    ) as server:
        mailbox.port = server.sockets[0].getsockname()[1]
        mailbox.url = f"smtp://127.0.0.1:{mailbox.port}"
        yield mailbox
