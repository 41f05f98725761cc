"""Many contacts at once: imported, and confirmed row by row from what Brevo then holds."""

from collections import Counter
from collections.abc import Iterable, Sequence
from contextlib import suppress
from typing import TypedDict

from app.connectors.brevo.client import HOUR, Unanswered, settle
from app.connectors.brevo.contacts import imports, retiring, singles
from app.connectors.brevo.contacts.audience import Audience, arrival, attributes_of
from app.connectors.brevo.contacts.imports import ENDED, IMPORT_FROM, Processes, Row
from app.connectors.brevo.contacts.readback import Changes, Watch
from app.connectors.brevo.contacts.stored import Stored
from app.contract import DELIVERED, IN_DOUBT, Outcome, Wait, Write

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
    def __init__(self, audience: Audience) -> None:
        self._audience = audience
        self._changes = Changes(audience.directory)
        self._processes = Processes(audience.client)
        self._strikes: Counter[str] = Counter()

    def takes(self, write: Write) -> bool:
        return self._strikes[write.key] < STRIKES

    async def send(self, rows: Sequence[Row]) -> list[Write]:
        """Returns the writes of imports that Brevo refused outright."""
        client, refused = self._audience.client, list[Write]()
        handle = Handle(processes=[], since=client.time() - 1, accepted=0)
        watch = self._changes.watch(_all_addresses(row.write for row in rows), handle["since"])
        try:
            for part in imports.split(rows):
                writes = [row.write for row in part]
                with suppress(Unanswered):
                    reply = await imports.start(self._audience, part)
                    if not reply.ok:
                        await self._audience.require_list()
                        self._strikes.update(dict.fromkeys((write.key for write in writes), STRIKES))
                        refused += writes
                    elif "processId" in reply.body:
                        handle["processes"].append(reply.body["processId"])
                        handle["accepted"] = client.time() + 1
                        settle(writes, Outcome("pending", handle=handle, check_in=FIRST_CHECK))
        finally:
            lost = [row for row in rows if not row.write.outcome or row.write.outcome.state != "pending"]
            if lost:
                self._audience.directory.forget(row.email for row in lost)
                self._changes.close(watch)
        return refused

    async def resolve(self, handle: Handle | None, writes: Sequence[Write]) -> None:
        now = self._audience.client.time
        if handle is None and len(writes) < IMPORT_FROM:
            settle(writes, IN_DOUBT)
            return
        if handle is None:
            # Imports carry no reference of ours, so any that is running may be the one.
            handle = Handle(processes=await self._processes.running(), since=0, accepted=now())
        emails = _all_addresses(writes)
        watch = self._changes.watch(emails, handle["since"])
        if handle["since"]:
            await self._changes.follow(watch)

        # Rows that all changed to our values since the import began prove that it ran, with no poll.
        proven = watch.last_change > handle["accepted"] and not watch.unseen
        if proven and all(landed := [self._landed(write, watch.seen) for write in writes]):
            self._settle(watch, writes, landed, strikes=0)
            return

        age = now() - handle["accepted"]
        statuses = await self._statuses(handle, age, stirring=bool(watch.seen))
        if not statuses.issubset(ENDED):
            if age < GIVE_UP_AFTER:
                settle(writes, Outcome("pending", handle=handle, check_in=min(max(age / 3, 0.4), 300)))
            else:
                self._settle(watch, writes, [False] * len(writes), strikes=STRIKES)
            return
        await self._read_back(watch, writes)
        strikes = 0 if not handle["since"] else STRIKES if statuses == {"completed"} else 1
        self._settle(watch, writes, [self._landed(write, watch.seen) for write in writes], strikes)

    async def _statuses(self, handle: Handle, age: float, stirring: bool) -> set[str]:
        if handle["since"] and age < FIRST_POLL and not stirring:
            return {"queued"}
        try:
            return await self._processes.statuses(handle["processes"], max_age=max(2, age / 2))
        except Wait:
            # Reading back has a quota of its own, and may yet prove the import.
            return {"unknown"}

    async def _read_back(self, watch: Watch, writes: Sequence[Write]) -> None:
        """Once the import has ended. A write that changed nothing may be in no listing of changes."""
        for write in writes:
            if not self._landed(write, watch.seen):
                for email in _addresses(write):
                    watch.seen.pop(email, None)
        if watch.since:
            await self._changes.follow(watch)
            await self._changes.reread(watch, worth=FEW)
        directory, unseen = self._audience.directory, watch.emails - watch.seen.keys()
        listed_before = directory.indexed
        watch.seen |= await directory.find(unseen)
        lacking = unseen & _all_addresses(write for write in writes if not self._landed(write, watch.seen))
        if lacking and listed_before:
            # That listing may be older than the import.
            directory.expire()
            watch.seen |= await directory.find(lacking)

    def _landed(self, write: Write, seen: dict[str, Stored]) -> bool:
        if write.op != "upsert":
            block = retiring.to_block(self._audience, write)
            found = [seen[email] for email in _addresses(write) if email in seen]
            return bool(found and block) and all(block in stored.blocked for stored in found)
        stored = seen.get(write.addresses[0])
        return (
            stored is not None
            and stored.listed
            and write.block in stored.blocked
            and stored.fingerprint == self._audience.directory.fingerprint(attributes_of(write))
        )

    def _settle(self, watch: Watch, writes: Sequence[Write], landed: Sequence[bool], strikes: int) -> None:
        self._changes.close(watch)
        for email in watch.emails:
            self._audience.directory.learn(email, watch.seen.get(email))
        for write, has_landed in zip(writes, landed, strict=True):
            if not has_landed:
                self._strikes[write.key] += strikes
                write.outcome = IN_DOUBT
            elif not watch.since and goes_singly(self._audience, write):
                write.outcome = IN_DOUBT
            elif write.op == "upsert":
                write.outcome = arrival(write, watch.seen[write.addresses[0]].blocked)
            else:
                # The import that blocked them also listed them, which the next write undoes.
                found = [watch.seen.get(email) for email in _addresses(write)]
                finished = all(not stored.listed if stored else not write.held for stored in found)
                write.outcome = DELIVERED if finished else IN_DOUBT


def goes_singly(audience: Audience, write: Write) -> bool:
    """No import can move a contact or lift a block, and no read-back shows that either was finished."""
    return write.op == "upsert" and bool(write.former or (write.renewed and singles.lifted(audience, write)))


def _all_addresses(writes: Iterable[Write]) -> set[str]:
    return {email for write in writes for email in _addresses(write)}


def _addresses(write: Write) -> Sequence[str]:
    return write.addresses if write.op == "upsert" else retiring.addresses(write)
