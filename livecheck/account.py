"""A Brevo test account, read and written without the connector."""

from urllib.parse import quote

import httpx

from app.connectors.brevo.options import BrevoSettings
from app.core.settings import Settings
from livecheck.session import Failed, Json, Session

# Brevo does not mark test accounts. One with more contacts than this is taken to be in use.
MOST_CONTACTS = 200


def contact_path(email: str) -> str:
    return f"/contacts/{quote(email, safe='')}"


class Account:
    def __init__(self, session: Session, settings: Settings, key: str) -> None:
        self.session = session
        self._url = settings.of(BrevoSettings).brevo_url
        self._key = key

    async def open(self) -> None:
        """Only reads. It raises `Failed` for an account that must not be written to."""
        if len((await self.data("GET", "/contacts", limit=MOST_CONTACTS + 1))["contacts"]) > MOST_CONTACTS:
            raise Failed(f"This Brevo account has over {MOST_CONTACTS} contacts, so it is no test account.")

    async def call(self, method: str, path: str, body: Json = None, **params: Json) -> httpx.Response:
        # Well within 10 calls a second.
        await self.session.clock.sleep(0.12)
        headers = {"api-key": self._key}
        return await self.session.request(method, self._url + path, json=body, params=params, headers=headers)

    async def data(self, method: str, path: str, body: Json = None, **params: Json) -> Json:
        reply = await self.call(method, path, body, **params)
        if not reply.is_success:
            raise Failed(f"Brevo answered HTTP {reply.status_code}.")
        return reply.json() if reply.content else {}

    def remove_later(self, what: str, path: str) -> None:
        async def remove() -> None:
            reply = await self.call("DELETE", path)
            if not reply.is_success and reply.status_code != 404:
                raise Failed(f"Brevo answered HTTP {reply.status_code}.")

        self.session.remove_later(f"{what} in Brevo", remove)

    def address(self, name: str) -> str:
        """Whatever contact comes to have it is removed at the end."""
        email = self.session.address(name)
        self.remove_later("a contact", contact_path(email))
        return email

    async def contact(self, email: str) -> Json:
        """None if there is none."""
        reply = await self.call("GET", contact_path(email))
        if not reply.is_success and reply.status_code != 404:
            raise Failed(f"Brevo answered HTTP {reply.status_code}.")
        return reply.json() if reply.is_success else None

    async def add_list(self) -> int:
        folder = (await self.data("POST", "/contacts/folders", {"name": self.session.tag}))["id"]
        # Its lists go with it.
        self.remove_later("a folder", f"/contacts/folders/{folder}")
        return int(
            (await self.data("POST", "/contacts/lists", {"name": self.session.tag, "folderId": folder}))["id"]
        )

    async def add_attribute(self, suffix: str, type: str) -> str:
        name = f"{self.session.tag}_{suffix}".upper()
        await self.data("POST", f"/contacts/attributes/normal/{name}", {"type": type})
        self.remove_later("an attribute", f"/contacts/attributes/normal/{name}")
        return name

    async def run_import(self, what: str, body: Json) -> None:
        options = {
            "updateExistingContacts": True,
            "emptyContactsAttributes": True,
            "disableNotification": True,
        }
        process = (await self.data("POST", "/contacts/import", options | body))["processId"]

        async def completed() -> bool:
            return bool((await self.data("GET", f"/processes/{process}"))["status"] == "completed")

        if not await self.session.until(f"Brevo completes {what}", completed):
            raise Failed("The import did not complete.")
