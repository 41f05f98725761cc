"""What Brevo holds for an address, found by single reads or by listing, whichever takes fewer calls."""

import asyncio
import math
import struct
from collections import defaultdict, deque
from collections.abc import Collection, Iterable, Mapping
from typing import Any, NamedTuple
from urllib.parse import quote

import orjson

from app.connectors.brevo.client import Client, each, unexpected
from app.connectors.brevo.contacts.attributes import PHONES, Attributes
from app.contract import Channel, Json

PAGE = 1000
OVERLAP = 10
REMEMBERED_IDS = 5 * PAGE
ALWAYS_SINGLY = 3
INDEX_SECONDS = 900
BY_EMAIL = {"identifierType": "email_id"}
BLOCK_FLAGS = {Channel.EMAIL: "emailBlacklisted", Channel.SMS: "smsBlacklisted"}
_OPT_OUTS = ("userUnsubscription", "adminUnsubscription", "complaints", "hardBounces")
_CHANNELS = tuple(Channel(bits) for bits in range(4))

Contact = dict[str, Any]


class Stored(NamedTuple):
    fingerprint: int
    blocked: Channel
    listed: bool


def path_of(email: str) -> str:
    return f"/contacts/{quote(email, safe='')}"


def blocks(contact: Contact) -> Channel:
    return _CHANNELS[bool(contact.get("emailBlacklisted")) + 2 * bool(contact.get("smsBlacklisted"))]


def opt_outs(*contacts: Contact | None) -> set[tuple[str, str]]:
    """The kind and time of each event of the last 90 days that blocks email. Only a single read has them."""
    found = set()
    for contact in filter(None, contacts):
        statistics = contact.get("statistics") or {}
        events = statistics | (statistics.get("unsubscriptions") or {})
        found |= {(kind, event["eventTime"]) for kind in _OPT_OUTS for event in events.get(kind) or ()}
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
    """Every contact of the account in 17 bytes each. A later entry for an address outranks an earlier one."""

    _ENTRY = struct.Struct("qB")
    _LISTED, _UNKNOWN = 4, 8

    def __init__(self, made: float) -> None:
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
            bucket += key + self._ENTRY.pack(0, self._UNKNOWN)
        else:
            flags = stored.blocked.value + self._LISTED * stored.listed
            bucket += key + self._ENTRY.pack(stored.fingerprint, flags)

    def __contains__(self, email: str) -> bool:
        bucket, key = self._locate(email)
        return key in bucket

    def get(self, email: str) -> Stored | None:
        bucket, key = self._locate(email)
        fingerprint, flags = self._ENTRY.unpack_from(bucket, bucket.rindex(key) + len(key))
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

    def fingerprint(self, attributes: Mapping[str, Json]) -> int:
        """Of the mapped attributes. It means nothing in another process."""
        return hash(
            orjson.dumps([comparable(name, kind, attributes.get(name)) for name, kind in self._types])
        )

    def differences(self, sent: Mapping[str, Json], contact: Contact) -> list[str]:
        held = contact.get("attributes") or {}
        return [
            name
            for name, kind in self._types
            if comparable(name, kind, sent.get(name)) != comparable(name, kind, held.get(name))
        ]

    def summary(self, contact: Contact) -> Stored:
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

    async def contact(self, email: str) -> Contact | None:
        reply = await self._client.call("GET", path_of(email), params=BY_EMAIL)
        # An address that Brevo calls invalid belongs to no contact.
        if reply.status == 404 or (reply.status == 400 and "email" in reply.message.lower()):
            return None
        if not reply.ok or "id" not in reply.body:
            raise unexpected("show a contact", reply)
        return reply.body

    async def page(
        self, offset: int, since: str | None = None, limit: int = PAGE
    ) -> tuple[list[Contact], int]:
        """Oldest first, so that new contacts shift nothing. The second value counts the whole listing."""
        params = {"limit": limit, "offset": offset, "sort": "asc"} | (
            {"modifiedSince": since} if since else {}
        )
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
            self._index = index = Index(now)
            await self._fill(index)
            index.made, index.complete, self._single_reads = self._client.clock.time(), True, 0
            return index

    async def _fill(self, index: Index) -> None:
        """Deletions pull later contacts forward. Pages overlap, and step back at a gap, so none is missed."""
        offset, passed = 0, deque[int](maxlen=REMEMBERED_IDS)
        while True:
            contacts, count = await self.page(offset)
            if offset and not (contacts and contacts[0]["id"] in passed):
                offset = max(0, offset - PAGE + OVERLAP)
                continue
            for contact in contacts:
                passed.append(contact["id"])
                # An entry that is there already was learnt after this page was asked for.
                if (email := (contact.get("email") or "").lower()) and email not in index:
                    index.put(email, self.summary(contact))
            if len(contacts) <= OVERLAP or offset + len(contacts) >= count:
                return
            offset += len(contacts) - OVERLAP
