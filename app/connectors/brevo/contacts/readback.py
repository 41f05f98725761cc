"""Reading back what imports changed. One listing serves every import in flight."""

import asyncio
import itertools
import math
from collections.abc import Collection
from dataclasses import dataclass, field
from datetime import datetime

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
        # It goes on for as long as a watch waits for it, and each leaves as soon as its rows are seen.
        self._reading: asyncio.Task[None] | None = None
        self._waiting: list[Watch] = []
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
        await self._wait(watch, 0)
        if watch.unseen:
            if watch.since < self._since:
                earliest = min(other.since for other in self._watches.values() if other.since)
                self._since, self._offset = earliest, 0
            await self._read_for(watch)

    async def reread(self, watch: Watch, worth: int) -> None:
        """Start the listing afresh, if more than `worth` addresses are still unseen."""
        await self._wait(watch, worth)
        if watch.unseen > worth:
            self._since, self._offset = watch.since, 0
            await self._read_for(watch)

    async def _read_for(self, watch: Watch) -> None:
        self._reading = asyncio.create_task(self._read())
        self._reading.add_done_callback(lambda _: self._progress.set())
        await self._wait(watch, 0)

    async def _wait(self, watch: Watch, worth: int) -> None:
        """Until at most `worth` addresses are unseen, or nothing is being read. The last to wait stays on."""
        self._waiting.append(watch)
        try:
            while (reading := self._reading) and not reading.done():
                if watch.unseen <= worth and len(self._waiting) > 1:
                    return
                self._progress.clear()
                await self._progress.wait()
                if reading.done():
                    reading.result()
        finally:
            self._waiting.remove(watch)
            if self._reading and not self._waiting:
                self._reading.cancel()
                self._reading = None

    async def _read(self) -> None:
        since, count = values.unix_moment(self._since), 0

        async def read(offset: int) -> None:
            nonlocal count
            contacts, count = await self._directory.page(offset, since)
            self._note(contacts)
            self._progress.set()
            self._offset = min(max(self._offset, offset + PAGE), count)

        def unseen() -> int:
            return sum(watch.unseen for watch in self._waiting)

        await read(self._offset)
        if count - self._offset <= unseen() * PAGE:
            offsets = itertools.count(self._offset, PAGE)
            await each(itertools.takewhile(lambda at: at < count and unseen(), offsets), read, width=3)
        elif unseen():
            # On a busy account, looking the addresses up is the shorter way.
            self._offset = count

    def _note(self, contacts: list[Raw]) -> None:
        by_email = {(contact.get("email") or "").lower(): contact for contact in contacts}
        for watch in self._watches.values():
            for email in watch.emails.intersection(by_email):
                changed = datetime.fromisoformat(by_email[email]["modifiedAt"]).timestamp()
                if changed > watch.since:
                    watch.seen[email] = self._directory.summary(by_email[email])
                    watch.last_change = max(watch.last_change, changed)
