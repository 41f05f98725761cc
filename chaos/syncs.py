"""One sync as its owner uses it, and the trace that this leaves for the checker."""

import asyncio
import itertools
import random
import time
from datetime import datetime
from typing import Any

from chaos.checker.evidence import Revision, Run, Span, Trace
from chaos.cluster import PATIENCE_SECONDS, Refusal
from chaos.destinations import Brevo, Destination, Receiver
from chaos.rounds import Spec
from chaos.sources import SOURCES, Changes
from chaos.tenant import Tenant

# One record in this many can change its address. The others can opt out in Brevo.
MOVERS = 4
# A sync of these sends only what happens once it is published.
_EVENTS = ("orders", "checkouts")


def moment(text: str | None) -> float | None:
    return datetime.fromisoformat(text).timestamp() if text else None


class Sync:
    sweeps_to_rest = 1
    # Whether a write that the destination has not confirmed is settled within the round.
    pending_ends = True

    def __init__(
        self, tenant: Tenant, name: str, spec: Spec, seed: int, destination: Destination | None = None
    ) -> None:
        self.tenant, self.name, self.spec = tenant, name, spec
        self.source = SOURCES[spec.source](tenant, name, spec)
        self.destination = destination or (Brevo if spec.destination == "brevo" else Receiver)(
            tenant, name, spec
        )
        self.trace = Trace(
            name,
            audience=spec.destination != "http" and spec.source not in (*_EVENTS, "products"),
            concurrency=spec.concurrency if spec.destination == "http" else None,
            whole=spec.source in ("snapshot", "csv"),
            unanswered=tenant.cluster.vendors.unanswered[self.destination.name],
        )
        self.changes = 0
        # Parts of its rule that replace the usual ones.
        self.extras: dict[str, Any] = {}
        # Held by whoever is editing, pausing or publishing it, and by a fault that lasts.
        self.steering = asyncio.Lock()
        # Held by whoever is changing its source. Take `steering` first.
        self.changing = asyncio.Lock()
        self._random = random.Random(f"{seed}/{name}")
        self._values = itertools.count(1)
        self._edition = "e1"

    async def create(self, **settings: Any) -> None:
        """With its first records, and published."""
        self._ends = {"source": await self.source.connect(), "destination": await self._connect_destination()}
        if self.spec.source not in _EVENTS:
            await self.change(self.spec.records)
        body = {"name": self.name, "rule": self._rule(self._edition)} | settings
        self.id = (await self.tenant.call("POST", "/syncs", json=body))["id"]
        self.path = f"/syncs/{self.id}"
        await self.publish()
        if self.spec.source in _EVENTS:
            await self.change(self.spec.records)

    async def _connect_destination(self) -> dict[str, Any]:
        return await self.destination.connect()

    def _rule(self, edition: str) -> dict[str, Any]:
        rule: dict[str, Any] = self._ends | {
            "mapping": self.destination.mapping(f"{self.source.field} ~ '/{edition}'")
        }
        if self.trace.audience and self.source.consent:
            rule["consent"] = self.source.consent
        return rule | self.extras

    async def change(self, count: int) -> None:
        """Add, edit and delete about this many records at the source."""
        async with self.changing:
            await self.store(self._some_changes(count))

    async def store(self, changes: Changes) -> None:
        for record, revision in changes.items():
            self.trace.revisions[record].append(revision)
        await self.source.store(changes)
        self.trace.taken |= dict.fromkeys({revision.born for revision in changes.values()}, time.time())
        self.changes += len(changes)

    def _population(self, value: int) -> int:
        return self.spec.records + (value if self.changes else 0)

    def _some_changes(self, count: int) -> Changes:
        history, value, born = self.trace.revisions, next(self._values), time.time()
        population = self._population(value)
        changes, alike = {}, dict[Revision, Revision]()
        for record in self._random.sample(range(1, population + 1), min(count, population)):
            past, new = history.get(record, []), Revision(born, value)
            if revision := self._returning(past, new) or self._revise(
                record, past[-1] if past else None, new
            ):
                changes[record] = alike.setdefault(revision, revision)
        return changes

    def _returning(self, past: list[Revision], new: Revision) -> Revision | None:
        """A value goes A, B, A, or a deleted record is put back as it was."""
        if len(past) < 2 or not (self.source.revives and past[-2].live):
            return None
        if self._random.random() < (0.1 if past[-1].live else 0.5):
            return past[-2]._replace(born=new.born, touched=True)
        return None

    def _revise(self, record: int, old: Revision | None, new: Revision) -> Revision | None:
        luck, source = self._random.random(), self.source
        if old and not old.live and not source.revives:
            return None
        if old and old.live and source.deletes and luck < (0.02 if source.revives else 0.004):
            return old._replace(born=new.born, value=new.value, live=False)
        if old and old.live and source.timestamps and self.spec.source != "orders" and luck > 0.98:
            new = new._replace(touched=False)
        return self._with_consent(record, old, new) if self.trace.audience else new

    def _with_consent(self, record: int, old: Revision | None, new: Revision) -> Revision:
        luck = self._random.random()
        consent, address = (old.consent, old.address) if old else ("yes" if luck < 0.8 else "none", 0)
        if old and consent == "yes" and luck < 0.05:
            consent = "no" if luck < 0.03 else "none"
        elif old and consent == "none" and 0.2 <= luck < 0.25:
            consent = "no"
        elif old and consent != "yes" and luck < 0.2:
            consent = "yes"
        elif old and record % MOVERS == 0 and luck > 0.8:
            address += 1
        return new._replace(consent=consent, address=address)

    def collect(self) -> None:
        writes = self.trace.writes
        for record, write in self.destination.new_writes():
            writes[record].append(write)

    async def observe(self) -> None:
        """Add to the trace what can only be seen at rest."""

    async def held(self) -> list[Any]:
        return await self.runs(status="held")

    async def act_on(self, run_id: str, action: str) -> None:
        """It may be too late for that, which is no error."""
        await self.tenant.cluster.request(
            "POST", f"{self.tenant.path}/runs/{run_id}/{action}", self.tenant.key
        )

    async def approve(self) -> None:
        for run in await self.held():
            await self.act_on(run["id"], "approve")

    async def ran_clean(self, since: float) -> bool:
        runs = await self.runs(kind="scheduled", status="succeeded", limit="1")
        return bool(runs) and (moment(runs[0]["started_at"]) or 0) > since

    async def get(self) -> Any:
        return await self.tenant.call("GET", self.path)

    async def runs(self, **filters: str) -> list[Any]:
        return list((await self.tenant.call("GET", f"{self.path}/runs", params=filters))["items"])

    async def has_finished(self, run_id: str) -> bool:
        return bool((await self.tenant.call("GET", f"/runs/{run_id}"))["finished_at"])

    async def start(self, kind: str, **options: object) -> Any:
        """None if the sync is not active."""
        cluster, path = self.tenant.cluster, f"{self.tenant.path}{self.path}/runs"
        response = await cluster.request("POST", path, self.tenant.key, json={"kind": kind} | options)
        return response.json() if response.is_success else None

    async def publish(self) -> None:
        """A vendor's fault can spoil a preview, so this tries until it works."""
        began = time.time()
        self.trace.editions.setdefault(self._edition, began)
        while True:
            try:
                digest = (await self.tenant.call("POST", f"{self.path}/preview"))["digest"]
                asked = time.time()
                await self.tenant.call("POST", f"{self.path}/publish", json={"digest": digest})
                self.trace.interruptions.append(Span("publication", asked, time.time()))
                return
            except Refusal:
                if time.time() > began + PATIENCE_SECONDS:
                    raise
                await asyncio.sleep(0.3)

    async def edit(self, seconds: float) -> None:
        """Leave it in draft under a rule that is never published, then publish a new edition."""
        await self.leave_in_draft()
        await self._stay("in draft", seconds)
        self._edition = f"e{len(self.trace.editions) + 1}"
        await self.republish()

    async def leave_in_draft(self) -> None:
        await self.tenant.call("PATCH", self.path, json={"rule": self._rule("draft")})

    async def republish(self, **extras: Any) -> None:
        self.extras |= extras
        await self.tenant.call("PATCH", self.path, json={"rule": self._rule(self._edition)})
        await self.publish()

    async def stop(self) -> None:
        await self.tenant.call("POST", f"{self.path}/pause")

    async def pause(self, seconds: float) -> None:
        await self.stop()
        await self._stay("paused", seconds)
        await self.publish()

    async def _stay(self, what: str, seconds: float) -> None:
        since = time.time()
        await asyncio.sleep(seconds)
        self.trace.stopped.append(Span(what, since, time.time()))

    async def tend(self) -> None:
        if not self.steering.locked():
            async with self.steering:
                await self.keep_going()

    async def keep_going(self) -> None:
        """What its owner does about an alert: publish it if failures paused it, approve what is held."""
        if (await self.get())["state"] != "active":
            await self.publish()
        await self.approve()


def run_of(shown: dict[str, Any]) -> Run:
    lost = sum(each["error"]["code"] == "lease_lost" for each in shown["attempts"] if each["error"])
    times = moment(shown["due_at"]) or 0, moment(shown["started_at"]), moment(shown["finished_at"])
    return Run(shown["id"], shown["kind"], shown["status"], shown["read"], *times, lost)
