"""Reading back what imports changed. One listing serves every import in flight."""

import asyncio
import math
from collections.abc import Collection
from dataclasses import dataclass, field
from datetime import datetime
from itertools import takewhile

from app.connectors.brevo.contacts.stored import PAGE, Directory, Raw, Stored
from app.kit import values
from app.kit.http import each


@dataclass(eq=False)
class Watch:
    """The addresses of one write call's imports, and what has been seen of them. Times are Brevo's."""

    emails: frozenset[str]
    since: float
    seen: dict[str, Stored] = field(default_factory=dict)
    last_change: float = 0

    @property
    def unseen(self) -> int:
        return len(self.emails) - len(self.seen)


class Changes:
    """Follows the contacts modified since some time, going on from where it stopped.

    New contacts join the listing at its end and are read once. An older contact that changes joins
    it behind the offset, and only `reread` finds it. A miss costs calls, never a false confirmation.
    """

    def __init__(self, directory: Directory) -> None:
        self._directory = directory
        self._watches: dict[frozenset[str], Watch] = {}
        self._reading = False
        self._progress = asyncio.Event()
        self._since = math.inf
        self._offset = 0

    def watch(self, emails: Collection[str], since: float) -> Watch:
        key = frozenset(emails)
        if key not in self._watches or self._watches[key].since != since:
            self._watches[key] = Watch(key, since)
        return self._watches[key]

    def close(self, watch: Watch) -> None:
        self._watches.pop(watch.emails, None)

    async def follow(self, watch: Watch) -> None:
        if await self._is_left_to_read(watch, 0):
            if watch.since < self._since:
                earliest = min(other.since for other in self._watches.values() if other.since)
                self._since, self._offset = earliest, 0
            await self._read(watch)

    async def reread(self, watch: Watch, worth: int) -> None:
        """Start the listing afresh, if more than `worth` addresses are still unseen."""
        if await self._is_left_to_read(watch, worth):
            self._since, self._offset = watch.since, 0
            await self._read(watch)

    async def _is_left_to_read(self, watch: Watch, worth: int) -> bool:
        """One reads at a time. Whoever waits for that goes on as soon as the reader has seen its rows."""
        while self._reading and watch.unseen > worth:
            self._progress.clear()
            await self._progress.wait()
        return watch.unseen > worth

    async def _read(self, watch: Watch) -> None:
        """Stops once all of `watch` is seen, so that its batch can settle while the others read on."""
        since = values.unix_moment(self._since)

        async def read(offset: int) -> int:
            contacts, count = await self._directory.page(offset, since)
            self._note(contacts)
            self._progress.set()
            self._offset = min(max(self._offset, offset + PAGE), count)
            return count

        self._reading = True
        try:
            count = await read(self._offset)
            offsets = range(self._offset, count, PAGE)
            if len(offsets) <= watch.unseen:
                await each(takewhile(lambda _: watch.unseen, offsets), read, width=3)
            elif watch.unseen:
                # On a busy account, looking the addresses up is the shorter way.
                self._offset = count
        finally:
            self._reading = False
            self._progress.set()

    def _note(self, contacts: list[Raw]) -> None:
        by_email = {(contact.get("email") or "").lower(): contact for contact in contacts}
        for watch in self._watches.values():
            for email in watch.emails.intersection(by_email):
                changed = datetime.fromisoformat(by_email[email]["modifiedAt"]).timestamp()
                if changed > watch.since:
                    watch.seen[email] = self._directory.summary(by_email[email])
                    watch.last_change = max(watch.last_change, changed)
