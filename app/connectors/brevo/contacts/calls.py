"""The list that a sync writes to, and the calls that every kind of change to a contact shares."""

from dataclasses import dataclass
from typing import Any

from app.connectors.brevo import account
from app.connectors.brevo.client import Client, Reply
from app.connectors.brevo.contacts.attributes import Attributes
from app.connectors.brevo.contacts.stored import BLOCK_FLAGS, BY_EMAIL, Directory, path_of
from app.contract import Channel, Stop
from app.kit.audience import Change, Upsert
from app.kit.http import UNAVAILABLE


def flags(channels: Channel, blocked: bool = True) -> dict[str, Any]:
    return {flag: blocked for channel, flag in BLOCK_FLAGS.items() if channel in channels}


def attributes_of(upsert: Upsert) -> dict[str, Any]:
    """As they are sent: an empty one is left out, unless it is to be cleared."""
    attributes: dict[str, Any] = upsert.data["attributes"]
    if "" not in attributes.values():
        return attributes
    return {name: value for name, value in attributes.items() if value != "" or upsert.clears(name)}


@dataclass(frozen=True, slots=True)
class ListCalls:
    client: Client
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

    async def upsert(self, change: Change, email: str, body: dict[str, Any]) -> Reply:
        body = body | {"email": email, "updateEnabled": True}
        return await self._send(change, email, "POST", "/contacts", body)

    async def update(self, change: Change, email: str, body: dict[str, Any], promptly: bool = False) -> Reply:
        """A 404 means that the contact is gone."""
        return await self._send(change, email, "PUT", path_of(email), body, promptly)

    async def _send(
        self, change: Change, email: str, method: str, path: str, body: dict[str, Any], promptly: bool = False
    ) -> Reply:
        params = BY_EMAIL if method == "PUT" else None
        try:
            reply = await self.client.call(
                method, path, body, params=params, carrying=[change], promptly=promptly
            )
        finally:
            self.directory.forget([email, change.address])
        if not reply.ok and (reply.status == 404 or "list" in reply.message.lower()):
            await self.require_list()
        return reply
