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
async def open_mailbox():
    mailbox = Mailbox()
    loop = asyncio.get_running_loop()
    async with await loop.create_server(
        lambda: SMTP(mailbox, hostname="localhost"), "127.0.0.1", 0
    ) as server:
        mailbox.url = f"smtp://127.0.0.1:{server.sockets[0].getsockname()[1]}"
        yield mailbox
