"""Profiles as Klaviyo holds them, and who is on the list."""

import asyncio
from collections import defaultdict
from collections.abc import AsyncIterator, Collection, Mapping
from contextlib import nullcontext
from datetime import UTC, datetime
from typing import Any

import httpx
import orjson
from msgspec import Struct
from msgspec.structs import replace

from app.connectors.klaviyo import shaping
from app.connectors.klaviyo.client import Client
from app.contract import Channel, Contact, Json, Stop
from app.kit.audience import url_sized
from app.kit.http import UNAVAILABLE, each, unexpected

PAGE = 100
WITH_CONSENT = {"additional-fields[profile]": "subscriptions"}
_UNDATED = datetime.fromtimestamp(0, UTC)


class Profile(Struct, gc=False):
    id: str
    address: str
    values: dict[str, Json]
    subscribed_at: datetime | None
    # Since when, by reason. These stop all marketing email.
    suppressions: dict[str, datetime]
    # Since when, by list. These stop only that list's.
    list_suppressions: dict[str, datetime]
    # By Klaviyo's clock.
    read_at: float

    def contact(self, listed: bool) -> Contact:
        return Contact(listed, Channel.EMAIL if self.suppressions else Channel.NONE, self.values, self)


def _time(text: str | None) -> datetime:
    moment = datetime.fromisoformat(text) if text else _UNDATED
    return moment if moment.tzinfo else moment.replace(tzinfo=UTC)


def parse_profile(resource: Mapping[str, Any], read_at: float) -> Profile:
    attributes = resource["attributes"]
    marketing = (attributes["subscriptions"].get("email") or {}).get("marketing") or {}
    consent, since = marketing.get("consent"), marketing.get("consent_timestamp")
    suppressions = {item["reason"]: _time(item["timestamp"]) for item in marketing.get("suppression") or ()}
    if consent == "UNSUBSCRIBED":
        suppressions.setdefault("UNSUBSCRIBE", _time(since))
    return Profile(
        resource["id"],
        (attributes.get("email") or "").lower(),
        shaping.stored_values(attributes),
        _time(since) if consent == "SUBSCRIBED" else None,
        suppressions,
        {item["list_id"]: _time(item["timestamp"]) for item in marketing.get("list_suppressions") or ()},
        read_at,
    )


async def pages(client: Client, path: str, params: Mapping[str, Json]) -> AsyncIterator[list[Any]]:
    """A list that is gone has no pages. Only the cursor of a `next` link is used, never its host."""
    while True:
        reply = await client.call("GET", path, params=params)
        if reply.status == 404 and path.startswith("/lists/"):
            return
        if not reply.ok or not isinstance(reply.body.get("data"), list):
            raise unexpected("show its profiles and lists", reply)
        yield reply.body["data"]
        if not (following := (reply.body.get("links") or {}).get("next")):
            return
        params = {**params, "page[cursor]": httpx.URL(following).params["page[cursor]"]}


class Reader:
    def __init__(self, client: Client, list_id: str) -> None:
        self.client = client
        self.list_id = list_id
        # Long reads take turns at a route, so that one batch can go on to its next step while others read.
        self._turns: defaultdict[str, asyncio.Lock] = defaultdict(asyncio.Lock)

    def _parsed(self, page: list[Any]) -> list[Profile]:
        now = self.client.time()
        return [parse_profile(resource, now) for resource in page]

    async def _matching(self, path: str, addresses: Collection[str], params: Mapping[str, str]) -> list[Any]:
        found: list[Any] = []

        async def read(chunk: list[str]) -> None:
            condition = f"any(email,{orjson.dumps(chunk).decode()})"
            async for page in pages(self.client, path, {**params, "filter": condition, "page[size]": PAGE}):
                found.extend(self._parsed(page) if params else page)

        async with self._turns[path] if len(addresses) > PAGE else nullcontext():
            await each(url_sized(addresses, PAGE), read, width=8)
        return found

    async def profiles(self, addresses: Collection[str]) -> dict[str, Profile]:
        return {found.address: found for found in await self._matching("/profiles", addresses, WITH_CONSENT)}

    async def listed_profiles(self, addresses: Collection[str]) -> dict[str, Profile]:
        path = f"/lists/{self.list_id}/profiles"
        return {found.address: found for found in await self._matching(path, addresses, WITH_CONSENT)}

    async def listed_ids(self, addresses: Collection[str]) -> set[str]:
        path = f"/lists/{self.list_id}/relationships/profiles"
        return {found["id"] for found in await self._matching(path, addresses, {})}

    async def contacts(self, addresses: Collection[str]) -> dict[str, Contact]:
        profiles = await self.profiles(addresses)
        listed = await self.listed_ids(profiles)
        return {address: profile.contact(profile.id in listed) for address, profile in profiles.items()}

    async def members(self) -> AsyncIterator[dict[str, Contact]]:
        await self.require_list()
        params = {**WITH_CONSENT, "page[size]": PAGE}
        async for page in pages(self.client, f"/lists/{self.list_id}/profiles", params):
            yield {
                found.address: found.contact(True)
                for found in self._parsed(page)
                if found.address and self.list_id not in found.list_suppressions
            }
        left = f'equals(subscriptions.email.marketing.list_suppressions.list_id,"{self.list_id}")'
        async for page in pages(self.client, "/profiles", params | {"filter": left}):
            yield {
                found.address: replace(found.contact(False), left_list=True) for found in self._parsed(page)
            }

    async def list_attributes(self) -> dict[str, Json] | None:
        reply = await self.client.call("GET", f"/lists/{self.list_id}")
        if reply.status == 404:
            return None
        if not reply.ok or not isinstance(reply.body.get("data"), dict):
            raise unexpected("show the list", reply)
        return dict(reply.body["data"]["attributes"])

    async def require_list(self) -> None:
        if await self.list_attributes() is None:
            raise Stop(
                UNAVAILABLE,
                f"List {self.list_id} no longer exists in Klaviyo, so nothing can be put on it. "
                "Choose another list and publish the sync again.",
            )
