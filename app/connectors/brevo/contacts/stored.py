"""What Brevo holds for an address, found by single reads or by listing, whichever takes fewer calls."""

import asyncio
import math
from array import array
from collections import defaultdict, deque
from collections.abc import AsyncIterator, Collection, Iterable, Mapping
from datetime import datetime
from typing import Any, NamedTuple
from urllib.parse import quote

from app.connectors.brevo.client import Client
from app.connectors.brevo.contacts.attributes import PHONES, Attributes
from app.contract import Channel, Contact, Json
from app.kit.http import each, unexpected

PAGE = 1000
OVERLAP = 10
REMEMBERED_IDS = 5 * PAGE
ALWAYS_SINGLY = 3
INDEX_SECONDS = 900
BY_EMAIL = {"identifierType": "email_id"}
BLOCK_FLAGS = {Channel.EMAIL: "emailBlacklisted", Channel.SMS: "smsBlacklisted"}
BY_THE_PERSON = ("userUnsubscription", "complaints", "hardBounces")
# Our own block is recorded as one of these too.
BY_STAFF = ("adminUnsubscription",)
_CHANNELS = tuple(Channel(bits) for bits in range(4))

# A contact as Brevo's API gives it.
Raw = dict[str, Any]


class Stored(NamedTuple):
    # Four bytes for each mapped attribute.
    fingerprint: bytes
    blocked: Channel
    listed: bool


def path_of(email: str) -> str:
    return f"/contacts/{quote(email, safe='')}"


def blocks(contact: Raw) -> Channel:
    return _CHANNELS[bool(contact.get("emailBlacklisted")) + 2 * bool(contact.get("smsBlacklisted"))]


def opt_outs(kinds: tuple[str, ...], *contacts: Raw | None) -> set[tuple[str, str]]:
    """The kind and time of each such event of the last 90 days. Only a single read has them."""
    found = set()
    for contact in filter(None, contacts):
        statistics = contact.get("statistics") or {}
        events = statistics | (statistics.get("unsubscriptions") or {})
        found |= {(kind, event["eventTime"]) for kind in kinds for event in events.get(kind) or ()}
    return found


def comparable(name: str, kind: str, value: Json) -> Json:
    """One spelling for a value as it is sent and as it reads back."""
    if value is None or value == "" or value == []:
        return None
    if name in PHONES:
        return str(value).lstrip("+")
    if kind == "date":
        return str(value)[:10]
    if kind == "category":
        return str(value)
    if type(value) is int:
        return float(value)
    return sorted(value) if type(value) is list else value


class Index:
    """Every contact of the account in a few bytes. A later entry for an address outranks an earlier one."""

    _LISTED, _UNKNOWN = 4, 8

    def __init__(self, made: float, fingerprint_size: int) -> None:
        self._size = fingerprint_size
        self.made = made
        self.complete = False
        self._buckets: defaultdict[int, bytearray] = defaultdict(bytearray)

    def _locate(self, email: str) -> tuple[bytearray, bytes]:
        key = hash(email)
        return self._buckets[key % 8192], key.to_bytes(8, signed=True)

    def put(self, email: str, stored: Stored | None) -> None:
        """None says that the contact may have changed."""
        bucket, key = self._locate(email)
        if stored is None:
            bucket += key + bytes([self._UNKNOWN])
        else:
            flags = stored.blocked.value + self._LISTED * stored.listed
            bucket += key + bytes([flags]) + stored.fingerprint

    def __contains__(self, email: str) -> bool:
        bucket, key = self._locate(email)
        return key in bucket

    def get(self, email: str) -> Stored | None:
        bucket, key = self._locate(email)
        start = bucket.rindex(key) + len(key)
        flags, fingerprint = bucket[start], bytes(bucket[start + 1 : start + 1 + self._size])
        if flags == self._UNKNOWN:
            return None
        return Stored(fingerprint, _CHANNELS[flags % self._LISTED], flags >= self._LISTED)


class Directory:
    def __init__(self, client: Client, list_id: int | None, schema: Attributes) -> None:
        self._client = client
        self._list_id = list_id
        self._types = [(name, pinned["type"]) for name, pinned in schema.items()]
        self._index: Index | None = None
        self._lock = asyncio.Lock()
        self._single_reads = 0

    def values(self, attributes: Mapping[str, Json]) -> dict[str, Json]:
        """The mapped attributes that are not empty, in the one spelling."""
        return {
            name: value
            for name, kind in self._types
            if (value := comparable(name, kind, attributes.get(name))) is not None
        }

    def fingerprint(self, attributes: Mapping[str, Json]) -> bytes:
        """Of the mapped attributes. It means nothing in another process."""
        spelt = [repr(comparable(name, kind, attributes.get(name))) for name, kind in self._types]
        return array("I", [hash(text) & 0xFFFFFFFF for text in spelt]).tobytes()

    def shows(self, stored: Stored, sent: Mapping[str, Json]) -> bool:
        """An attribute that was not sent may hold anything."""
        if (fingerprint := self.fingerprint(sent)) == stored.fingerprint:
            return True
        pairs = zip(self._types, array("I", fingerprint), array("I", stored.fingerprint), strict=True)
        return all(ours == theirs or name not in sent for (name, _), ours, theirs in pairs)

    def differences(self, sent: Mapping[str, Json], contact: Raw) -> list[str]:
        ours, theirs = self.values(sent), self.values(contact.get("attributes") or {})
        return [name for name, _ in self._types if name in sent and ours.get(name) != theirs.get(name)]

    async def look_up(self, emails: Collection[str]) -> dict[str, Contact]:
        return {
            email: Contact(each.listed, each.blocked) for email, each in (await self.find(emails)).items()
        }

    def summary(self, contact: Raw) -> Stored:
        listed = self._list_id in (contact.get("listIds") or ())
        return Stored(self.fingerprint(contact.get("attributes") or {}), blocks(contact), listed)

    @property
    def indexed(self) -> bool:
        return self._index is not None

    def expire(self) -> None:
        if self._index is not None:
            self._index.made = 0

    def learn(self, email: str, stored: Stored | None) -> None:
        if self._index is not None:
            self._index.put(email, stored)

    def forget(self, emails: Iterable[str]) -> None:
        """Every write must say this of its addresses, or `learn` what became of them."""
        for email in emails:
            self.learn(email, None)

    async def contact(self, email: str) -> Raw | None:
        reply = await self._client.call("GET", path_of(email), params=BY_EMAIL)
        # An address that Brevo calls invalid belongs to no contact.
        if reply.status == 404 or (reply.status == 400 and "email" in reply.message.lower()):
            return None
        if not reply.ok or "id" not in reply.body:
            raise unexpected("show a contact", reply)
        return reply.body

    async def event_times(
        self, kinds: tuple[str, ...], addresses: Collection[str]
    ) -> dict[str, list[datetime]]:
        found: dict[str, list[datetime]] = {}

        async def read(email: str) -> None:
            events = opt_outs(kinds, await self.contact(email))
            found[email] = [datetime.fromisoformat(time) for _, time in events]

        await each(addresses, read)
        return found

    async def page(
        self, offset: int, since: str | None = None, limit: int = PAGE, *, listed: bool = False
    ) -> tuple[list[Raw], int]:
        """Oldest first, so that new contacts shift nothing. The second value counts the whole listing."""
        params: dict[str, Any] = {"limit": limit, "offset": offset, "sort": "asc"}
        if since:
            params["modifiedSince"] = since
        if listed:
            params["listIds"] = self._list_id
        body = await self._client.read("/contacts", "list its contacts", params, needs="count")
        return body.get("contacts") or [], body["count"]

    async def find(self, emails: Collection[str]) -> dict[str, Stored]:
        """Those of these addresses that have a contact."""
        found: dict[str, Stored] = {}
        unknown = list(emails)
        for relist in (False, True):
            if len(unknown) <= ALWAYS_SINGLY:
                break
            index = await self._worthwhile_index(len(unknown), relist)
            if index is None:
                break
            entries = {email: index.get(email) for email in unknown if email in index}
            found |= {email: stored for email, stored in entries.items() if stored}
            # Written to since the listing. If they are many, another listing is cheaper than a read each.
            unknown = [email for email in entries if email not in found]

        async def read(email: str) -> None:
            if contact := await self.contact(email):
                found[email] = self.summary(contact)
                self.learn(email, found[email])

        self._single_reads += len(unknown)
        await each(unknown, read)
        return found

    async def _worthwhile_index(self, wanted: int, relist: bool) -> Index | None:
        """Lists the account once that costs no more than the single reads so far, with these."""
        async with self._lock:
            index, now = self._index, self._client.clock.time()
            if index and index.complete and not relist and now - index.made < INDEX_SECONDS:
                return index
            _, count = await self.page(0, limit=1)
            if math.ceil(count / PAGE) >= self._single_reads + wanted:
                return None
            self._index = index = Index(now, len(self.fingerprint({})))
            if count:
                await self._fill(index)
            index.made, index.complete, self._single_reads = self._client.clock.time(), True, 0
            return index

    async def _fill(self, index: Index) -> None:
        async for contacts in self.every(listed=False):
            for email, contact in contacts.items():
                # An entry that is there already was learnt after this page was asked for.
                if email not in index:
                    index.put(email, self.summary(contact))

    async def every(self, *, listed: bool) -> AsyncIterator[dict[str, Raw]]:
        """The contacts of the account, or of the list, by address.

        Deletions pull later contacts forward. Pages overlap, and step back at a gap, so none is missed.
        """
        offset, passed = 0, deque[int](maxlen=REMEMBERED_IDS)
        while True:
            contacts, count = await self.page(offset, listed=listed)
            seen = set(passed)
            if offset and not (contacts and contacts[0]["id"] in seen):
                offset = max(0, offset - PAGE + OVERLAP)
                continue
            fresh = [contact for contact in contacts if contact["id"] not in seen]
            passed.extend(contact["id"] for contact in fresh)
            yield {contact["email"].lower(): contact for contact in fresh if contact.get("email")}
            if len(contacts) <= OVERLAP or offset + len(contacts) >= count:
                return
            offset += len(contacts) - OVERLAP
