"""Many contacts at once: imported, and confirmed row by row from what Brevo then holds."""

from collections import Counter
from collections.abc import Sequence
from contextlib import suppress
from typing import TypedDict

from app.connectors.brevo.client import HOUR
from app.connectors.brevo.contacts import imports
from app.connectors.brevo.contacts.calls import ListCalls, attributes_of
from app.connectors.brevo.contacts.imports import ENDED, IMPORT_FROM, Processes, Row
from app.connectors.brevo.contacts.readback import Changes, Watch
from app.connectors.brevo.contacts.stored import Stored
from app.contract import DELIVERED, IN_DOUBT, Outcome, Wait
from app.kit.audience import Block, Change, Upsert
from app.kit.http import Unanswered, settle

FIRST_CHECK = 1.0
# An import that has shown no sign of life is not asked about sooner than this.
FIRST_POLL = 3.0
GIVE_UP_AFTER = 6 * HOUR
FEW = 10
# A completed import that lost a row would lose it again. One that failed as a whole gets a second try.
STRIKES = 2


class Handle(TypedDict):
    """Times are Brevo's. `since` lies before the first import, and `accepted` after the last one's reply."""

    processes: list[int]
    since: float
    accepted: float


class Bulk:
    def __init__(self, calls: ListCalls) -> None:
        self._calls = calls
        self._changes = Changes(calls.directory)
        self._processes = Processes(calls.client)
        self._strikes: Counter[str] = Counter()

    def takes(self, change: Change) -> bool:
        return self._strikes[change.key] < STRIKES

    async def send(self, rows: Sequence[Row]) -> list[Row]:
        """Returns the changes of imports that Brevo refused outright."""
        client, refused = self._calls.client, list[Row]()
        handle = Handle(processes=[], since=client.time() - 1, accepted=0)
        watch = self._changes.watch({row.address for row in rows}, handle["since"])
        try:
            for layout, changes in imports.split(self._calls.schema, rows):
                with suppress(Unanswered):
                    reply = await imports.start(self._calls, layout, changes)
                    if not reply.ok:
                        await self._calls.require_list()
                        self._strikes.update(dict.fromkeys((change.key for change in changes), STRIKES))
                        refused += changes
                    elif "processId" in reply.body:
                        handle["processes"].append(reply.body["processId"])
                        handle["accepted"] = client.time() + 1
                        settle(changes, Outcome("pending", handle=handle, check_in=FIRST_CHECK))
        finally:
            lost = [row for row in rows if not row.outcome or row.outcome.state != "pending"]
            if lost:
                self._calls.directory.forget(row.address for row in lost)
                self._changes.close(watch)
        return refused

    async def resolve(self, handle: Handle | None, changes: Sequence[Change]) -> None:
        now = self._calls.client.time
        if handle is None and len(changes) < IMPORT_FROM:
            settle(changes, IN_DOUBT)
            return
        if handle is None:
            # Imports carry no reference of ours, so any that is running may be the one.
            handle = Handle(processes=await self._processes.running(), since=0, accepted=now())
        emails = {each.address for each in changes}
        watch = self._changes.watch(emails, handle["since"])
        if handle["since"]:
            await self._changes.follow(watch)

        # Rows that all changed to our values since the import began prove that it ran, with no poll.
        proven = watch.last_change > handle["accepted"] and not watch.unseen
        if proven and all(landed := [self._landed(change, watch.seen) for change in changes]):
            self._settle(watch, changes, landed, strikes=0)
            return

        age = now() - handle["accepted"]
        statuses = await self._statuses(handle, age, stirring=bool(watch.seen))
        if not statuses.issubset(ENDED):
            if age < GIVE_UP_AFTER:
                settle(changes, Outcome("pending", handle=handle, check_in=min(max(age / 3, 0.4), 300)))
            else:
                self._settle(watch, changes, [False] * len(changes), strikes=STRIKES)
            return
        await self._read_back(watch, changes)
        strikes = 0 if not handle["since"] else STRIKES if statuses == {"completed"} else 1
        self._settle(watch, changes, [self._landed(change, watch.seen) for change in changes], strikes)

    async def _statuses(self, handle: Handle, age: float, stirring: bool) -> set[str]:
        if handle["since"] and age < FIRST_POLL and not stirring:
            return {"queued"}
        try:
            return await self._processes.statuses(handle["processes"], max_age=max(2, age / 2))
        except Wait:
            # Reading back has a quota of its own, and may yet prove the import.
            return {"unknown"}

    async def _read_back(self, watch: Watch, changes: Sequence[Change]) -> None:
        """Once the import has ended. A write that changed nothing may be in no listing of changes."""
        for change in changes:
            if not self._landed(change, watch.seen):
                watch.seen.pop(change.address, None)
        if watch.since:
            await self._changes.follow(watch)
            await self._changes.reread(watch, worth=FEW)
        directory, unseen = self._calls.directory, watch.emails - watch.seen.keys()
        listed_before = directory.indexed
        watch.seen |= await directory.find(unseen)
        lacking = unseen & {
            each.address
            for each in changes
            if each.address not in watch.seen or not self._landed(each, watch.seen)
        }
        if lacking and listed_before:
            # That listing may be older than the import.
            directory.expire()
            watch.seen |= await directory.find(lacking)

    def _landed(self, change: Change, seen: dict[str, Stored]) -> bool:
        stored = seen.get(change.address)
        if isinstance(change, Upsert):
            return (
                stored is not None
                and stored.listed
                and (not change.block or change.block in stored.blocked)
                and self._calls.directory.shows(stored, attributes_of(change))
            )
        if isinstance(change, Block):
            return change.channels in stored.blocked if stored else not change.create
        return stored is None or not stored.listed

    def _settle(self, watch: Watch, changes: Sequence[Change], landed: Sequence[bool], strikes: int) -> None:
        self._changes.close(watch)
        for email in watch.emails:
            self._calls.directory.learn(email, watch.seen.get(email))
        for change, has_landed in zip(changes, landed, strict=True):
            stored = watch.seen.get(change.address)
            if not has_landed:
                self._strikes[change.key] += strikes
                change.outcome = IN_DOUBT
            elif isinstance(change, Upsert) and change.unblock:
                # The block may be newer than the import and its read-back, which then say nothing about it.
                self._strikes[change.key] = STRIKES
                change.outcome = IN_DOUBT
            elif isinstance(change, Upsert) and stored:
                change.blocked_after = stored.blocked
                change.outcome = IN_DOUBT if not watch.since and goes_singly(change) else DELIVERED
            else:
                # The import that blocked them also listed them, which the next write undoes.
                change.outcome = IN_DOUBT if stored and stored.listed else DELIVERED


def goes_singly(upsert: Upsert) -> bool:
    """No import can move a contact or lift a block, and no read-back shows that either was finished."""
    return bool(upsert.former or upsert.unblock or upsert.ends_block)
