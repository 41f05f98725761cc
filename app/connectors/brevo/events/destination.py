"""Custom events, which set off mail. They have no id, so one that may have arrived is never sent again."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from datetime import datetime
from typing import Any

from app.connectors.brevo.client import Client
from app.connectors.brevo.contacts.buyers import Buyers
from app.connectors.brevo.events import payload
from app.connectors.brevo.options import Target
from app.contract import (
    DELIVERED,
    IN_DOUBT,
    Consent,
    Destination,
    Field,
    Inspection,
    Json,
    Outcome,
    Shaped,
    Wait,
    Write,
)
from app.kit import values
from app.kit.http import each, settle

DAY = 86_400
OLDEST_DAYS = 7
# An event that Brevo does not list after this long is given up.
PATIENCE = 3600
FIRST_CHECK, LONGEST_CHECK = 5.0, 900.0
PAGE = 500

HISTORY = Outcome("refused", "It is from before the sync began, and a past event is never sent.")
TOO_OLD = Outcome("refused", f"It is over {OLDEST_DAYS} days old, which is too late to set off mail.")
UNCONFIRMED = Outcome(
    "refused",
    "Unconfirmed: its call got no answer, and an hour later Brevo did not list the event. "
    "It is not sent again, since that could mail the person twice.",
)


def _date(write: Write) -> float | None:
    text = (write.data or {}).get("event_date")
    return datetime.fromisoformat(text).timestamp() if text else None


class Events(Destination):
    # After a crash, an event that was reserved and not yet sent looks like one that was. This keeps them few.
    batch_size = 20
    removes = False
    needs_consent = True
    once = True
    queues = True

    def __init__(self, client: Client, target: Target) -> None:
        assert target.event_name
        self._client = client
        self._name = target.event_name
        self._buyers = Buyers(client, target, for_mail=True)

    async def describe(self) -> list[Field]:
        return list(payload.FIELDS)

    async def inspect(
        self, mapping: Mapping[str, str] | None, fields: Sequence[Field], source: Mapping[str, Json]
    ) -> Inspection:
        return payload.fit(mapping, fields)

    async def probe(self) -> None:
        await self._client.read("/contacts", "list contacts", {"limit": 1})

    def shape(self, data: dict[str, Any], consent: Consent | None) -> Shaped:
        return payload.shape(self._name, data)

    async def rehearse(self, writes: Sequence[Write]) -> None:
        oldest = self._client.time() - OLDEST_DAYS * DAY
        for write in writes:
            if write.history:
                write.outcome = HISTORY
            elif (_date(write) or oldest) < oldest:
                write.outcome = TOO_OLD

    async def write(self, writes: Sequence[Write]) -> None:
        await self.rehearse(writes)
        by_email: defaultdict[str, list[Write]] = defaultdict(list)
        for write in writes:
            if write.outcome is None:
                by_email[write.addresses[0]].append(write)
        held_back = await self._buyers.prepare(self.memory, by_email, {}) if by_email else set()
        ready = [write for some in by_email.values() for write in some if write.key not in held_back]
        try:
            await each(ready, self._send)
        finally:
            # The engine would send a write in doubt again, and reads a pending one back.
            unanswered = [write for write in ready if write.outcome is IN_DOUBT]
            settle(unanswered, Outcome("pending", handle={"sent": self._client.time()}, check_in=FIRST_CHECK))

    async def _send(self, write: Write) -> None:
        event = write.data or {}
        body = event | {"event_properties": event["event_properties"] | {payload.KEY: write.key}}
        reply = await self._client.call("POST", "/events", body, carrying=[write])
        write.outcome = DELIVERED if reply.ok else reply.rejection("event")

    async def resolve(self, handle: Json, writes: Sequence[Write]) -> None:
        now = self._client.time()
        handle = handle or {"sent": now}
        waited = now - handle["sent"]
        # Each look comes out of the hourly quota, so they become rarer.
        check_in = max(min(2 * waited, LONGEST_CHECK, PATIENCE - waited), FIRST_CHECK)
        settle(writes, Outcome("pending", handle=handle, check_in=check_in))
        missing = {write.key: write for write in writes}
        try:
            await self._read_back(missing, handle["sent"])
        except Wait as wait:
            settle(missing.values(), Outcome("pending", handle=handle, check_in=wait.seconds))
        else:
            if waited >= PATIENCE:
                settle(missing.values(), UNCONFIRMED)

    async def _read_back(self, missing: dict[str, Write], sent: float) -> None:
        """Confirm those that Brevo lists, and take them out of `missing`."""
        # An event without a date bears the time of its call. After a crash, that was some time before `sent`.
        dates = [_date(write) or sent - OLDEST_DAYS * DAY for write in missing.values()]
        query = {
            "event_name": self._name,
            "startDate": values.unix_moment(min(*dates, sent) - 60),
            "endDate": values.unix_moment(max(*dates, self._client.time()) + 60),
            "limit": PAGE,
        }
        offset = 0
        while missing:
            page = await self._client.read("/events", "list its events", query | {"offset": offset}, "count")
            events = page.get("events") or []
            for event in events:
                if write := missing.pop(str((event.get("event_properties") or {}).get(payload.KEY)), None):
                    write.outcome = DELIVERED
            # The newest come first, so events that arrive meanwhile repeat others and hide none.
            offset += len(events)
            if not events or offset >= page["count"]:
                return
