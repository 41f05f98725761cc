"""The list that a sync writes to, and the calls that every kind of contact write shares."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from app.connectors.brevo import account
from app.connectors.brevo.client import UNAVAILABLE, Client, Reply
from app.connectors.brevo.contacts.attributes import Attributes
from app.connectors.brevo.contacts.stored import BLOCK_FLAGS, BY_EMAIL, Directory, path_of
from app.connectors.brevo.options import Target
from app.contract import DELIVERED, Channel, Outcome, Stop, Write

BLOCKED = (
    "The contact is blocked in Brevo, so it gets no marketing email. That follows an opt-out, or an order "
    "that reached Brevo before their consent did. Sending it again lifts no block."
)
SMS_BLOCKED = "The contact is blocked for SMS in Brevo."


def flags(channels: Channel, blocked: bool = True) -> dict[str, Any]:
    return {flag: blocked for channel, flag in BLOCK_FLAGS.items() if channel in channels}


def attributes_of(write: Write) -> dict[str, Any]:
    attributes: dict[str, Any] = write.data["attributes"] if write.data else {}
    return attributes


def arrival(write: Write, blocked: Channel, notes: Sequence[str] = ()) -> Outcome:
    if not blocked and not notes:
        return DELIVERED
    if Channel.EMAIL in blocked:
        notes = [BLOCKED, *notes]
    elif blocked and attributes_of(write).get("SMS"):
        notes = [SMS_BLOCKED, *notes]
    return Outcome("delivered", " ".join(notes) or None)


@dataclass(frozen=True, slots=True)
class Audience:
    client: Client
    target: Target
    list_id: int
    schema: Attributes
    directory: Directory

    async def require_list(self) -> None:
        if not await account.has_list(self.client, self.list_id):
            raise Stop(
                UNAVAILABLE,
                f"List {self.list_id} no longer exists in Brevo, so nothing can be put on it. "
                "Choose another list and publish the sync again.",
            )

    async def upsert(self, write: Write, email: str, body: dict[str, Any]) -> Reply:
        body = body | {"email": email, "updateEnabled": True}
        return await self._send(write, email, "POST", "/contacts", body)

    async def update(self, write: Write, email: str, body: dict[str, Any], promptly: bool = False) -> Reply:
        """A 404 means that the contact is gone."""
        return await self._send(write, email, "PUT", path_of(email), body, promptly)

    async def _send(
        self, write: Write, email: str, method: str, path: str, body: dict[str, Any], promptly: bool = False
    ) -> Reply:
        params = BY_EMAIL if method == "PUT" else None
        try:
            reply = await self.client.call(
                method, path, body, params=params, carrying=[write], promptly=promptly
            )
        finally:
            self.directory.forget([email, *write.addresses])
        if not reply.ok and (reply.status == 404 or "list" in reply.message.lower()):
            await self.require_list()
        return reply
