"""Every fault that the lab injects. Each is a coroutine that ends when its fault has."""

import asyncio
import random
import signal
import time
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager, suppress
from dataclasses import dataclass, field
from functools import partial

from chaos.checker.evidence import Evidence, Span
from chaos.cluster import Cluster, Member
from chaos.destinations import Brevo
from chaos.measure import until
from chaos.rounds import LEASE_SECONDS, REQUEST_SECONDS, SETTINGS
from chaos.sources import Shop
from chaos.syncs import MOVERS, Sync

LATEST_WRITE_SECONDS = 3
_LONGEST_AIM_SECONDS = 0.5
_LONGEST_CALL_WAIT_SECONDS = 30
Prompt = Callable[[], Awaitable[None]]


@dataclass
class Stage:
    cluster: Cluster
    syncs: list[Sync]
    evidence: Evidence
    # One process is always left alone.
    spare: asyncio.Semaphore
    tick_seconds: int
    # Held by whoever acts at a shared account, as a reader or as staff.
    visiting: asyncio.Lock = field(default_factory=asyncio.Lock)
    aiming: asyncio.Lock = field(default_factory=asyncio.Lock)
    database: asyncio.Lock = field(default_factory=asyncio.Lock)


@dataclass
class Fault:
    stage: Stage
    kind: str
    random: random.Random

    def sync(self, fits: Callable[[Sync], object] = bool) -> Sync:
        return self.random.choice([sync for sync in self.stage.syncs if fits(sync)])

    async def busy_member(self) -> Member:
        """Mostly the process that is hardest at work, at a moment when some write is in flight."""
        cluster, deadline = self.stage.cluster, time.monotonic() + _LONGEST_AIM_SECONDS
        before = {id(member): member.wire.traffic for member in cluster.members}
        await asyncio.sleep(0.2)
        while not cluster.vendors.writing and time.monotonic() < deadline:  # noqa: ASYNC110
            await asyncio.sleep(0.005)
        up = [member for member in cluster.members if member.up]
        if self.random.random() < 0.15:
            return self.random.choice(up)
        return max(up, key=lambda member: member.wire.traffic - before[id(member)])

    @asynccontextmanager
    async def victim(self) -> AsyncIterator[Member]:
        async with self.stage.spare:
            async with self.stage.aiming:
                member = await self.busy_member()
                member.up = False
            yield member

    @asynccontextmanager
    async def noted(self, what: str | None = None) -> AsyncIterator[None]:
        start = time.time()
        yield
        self.stage.evidence.crashes.append(Span(what or self.kind, start, time.time()))


async def end_process(fault: Fault) -> None:
    gently = fault.kind == "terminate"
    async with fault.victim() as member:
        async with fault.noted(None if gently else "kill"):
            await member.stop(signal.SIGTERM if gently else signal.SIGKILL)
        await member.start()


async def freeze(fault: Fault) -> None:
    stage = fault.stage
    async with fault.victim() as member, fault.noted():
        member.freeze()
        try:
            await asyncio.sleep(LEASE_SECONDS + fault.random.expovariate(2))
            with suppress(TimeoutError):
                await asyncio.wait_for(_note_finished_runs(stage), 1)
        finally:
            member.thaw()


async def _note_finished_runs(stage: Stage) -> None:
    """What has finished while a process is frozen, it must leave alone when it thaws."""
    for run in (await stage.cluster.call("GET", "/v1/admin/runs", params={"limit": 100}))["items"]:
        if run["finished_at"]:
            stage.evidence.first_seen.setdefault(run["id"], run)


@asynccontextmanager
async def caller(fault: Fault, sync: Sync, prompt: Prompt | None = None) -> AsyncIterator[Member]:
    """A victim that takes no luck: an endpoint has taken its write, and holds the answer back.

    `prompt` is what causes that write, if anything must.
    """
    stage, vendor = fault.stage, sync.destination.vendor

    def find() -> Member | None:
        ports = {port for port, name in stage.cluster.vendors.writing if name == sync.name and vendor.held()}
        return next(
            (member for member in stage.cluster.members if ports and member.up and ports & member.ports()),
            None,
        )

    async with stage.spare:
        vendor.fault("hang", when="after", times=None)
        if prompt:
            await prompt()
        deadline = time.monotonic() + _LONGEST_CALL_WAIT_SECONDS
        while not (member := find()):
            if time.monotonic() > deadline:
                member = await fault.busy_member()
                break
            await asyncio.sleep(0.02)
        member.up = False
        yield member


def _to_http(sync: Sync) -> bool:
    return sync.spec.destination == "http"


async def kill_in_a_call(fault: Fault, sync: Sync | None = None, prompt: Prompt | None = None) -> None:
    sync = sync or fault.sync(_to_http)
    async with caller(fault, sync, prompt) as member:
        async with fault.noted("kill"):
            await member.stop(signal.SIGKILL)
        sync.destination.vendor.clear_faults()
        await member.start()


async def freeze_in_a_call(fault: Fault) -> None:
    """It thaws only once another process has finished its run."""
    sync = fault.sync(_to_http)
    async with caller(fault, sync) as member, fault.noted("freeze"):
        member.freeze()
        sync.destination.vendor.clear_faults()
        for run in await sync.runs(status="running"):
            await until(partial(sync.has_finished, run["id"]))
        await _note_finished_runs(fault.stage)
        member.thaw()


async def stop_database(fault: Fault) -> None:
    async with fault.stage.database, fault.noted():
        await fault.stage.cluster.database.stop(crash=fault.kind == "database crash")
        await asyncio.sleep(fault.random.uniform(0, 2))
        await fault.stage.cluster.database.start()


async def break_wire(fault: Fault) -> None:
    wire = (await fault.busy_member()).wire
    async with fault.noted():
        if fault.kind == "cut connections":
            wire.cut()
        elif fault.kind == "lost commit":
            wire.answers_to_lose += fault.random.randint(1, 4)
            await asyncio.sleep(0.3)
            wire.answers_to_lose = 0
        else:
            wire.silence()
            await asyncio.sleep(float(str(SETTINGS["database_timeout_seconds"])))


async def spoil_call(fault: Fault) -> None:
    """It strikes the destination's next write."""
    vendor, luck = fault.sync().destination.vendor, fault.random
    aim = {"match": luck.choice(["POST", "POST", ""]), "times": luck.randint(1, 2)}
    if fault.kind == "late write":
        vendor.fault("late", seconds=luck.uniform(0.2, LATEST_WRITE_SECONDS), **aim)
    elif fault.kind == "hanging call":
        vendor.fault("latency", seconds=REQUEST_SECONDS + 1, when=luck.choice(["before", "after"]), **aim)
    else:
        vendor.fault(luck.choice(["drop", "status"]), when="after", **aim)


async def storm(fault: Fault) -> None:
    sync, luck = fault.sync(), fault.random
    limited = fault.kind == "429 storm"
    if isinstance(sync.source, Shop) and luck.random() < 0.4:
        sync.source.shop.fault("throttled" if limited else "unavailable", times=luck.randint(3, 8))
    elif limited:
        sync.destination.vendor.fault("rate_limited", times=luck.randint(2, 4), seconds=1)
    else:
        sync.destination.vendor.fault("status", times=luck.randint(3, 8), status=luck.choice([500, 502, 503]))


async def spoil_import(fault: Fault) -> None:
    sync, luck = fault.sync(lambda sync: sync.destination.failed_import), fault.random
    vendor = sync.destination.vendor
    if fault.kind != "slow import":
        sync.trace.spoiled_imports.append(time.time())
    if fault.kind == "dropped rows":
        sync.destination.drop_rows(luck.randint(2, 20))
    elif fault.kind == "failed import":
        vendor.fault(str(sync.destination.failed_import), rows=luck.randint(0, 40))
    else:
        vendor.fault("slow_import", seconds=luck.uniform(1, LATEST_WRITE_SECONDS))


async def expire_token(fault: Fault) -> None:
    source = fault.sync(lambda sync: isinstance(sync.source, Shop)).source
    assert isinstance(source, Shop)
    source.shop.expire_tokens()


async def fail_reads(fault: Fault) -> None:
    sync = fault.sync(lambda sync: isinstance(sync.source, Shop))
    assert isinstance(sync.source, Shop)
    kind = fault.random.choice(["empty", "empty_zero_counts", "internal_error", "scope_withdrawn"])
    async with sync.steering:
        start = time.time()
        sync.source.shop.fault(kind, times=None)
        await asyncio.sleep(fault.random.uniform(3, 6))
        sync.trace.blinded.append(Span(kind, start, time.time()))
        sync.source.shop.clear_faults()


async def opt_out(fault: Fault) -> None:
    destination = fault.sync(lambda sync: sync.trace.audience and sync.trace.by_write).destination
    assert isinstance(destination, Brevo)
    emails = [c["email"] for c in destination.account.contacts() if int(c["email"].split(".")[1]) % MOVERS]
    for email in fault.random.sample(emails, min(3, len(emails))):
        destination.account.unsubscribe(email)


async def resend(fault: Fault) -> None:
    # Amid a mass removal it would find a few more deleted rows, which are too few for the guard to hold.
    sync = fault.sync(
        lambda sync: sync.trace.revisions and sync.trace.by_write and not sync.spec.mass_removals
    )
    records, tries = fault.random.sample(sorted(sync.trace.revisions), 10), list[float]()
    await sync.tenant.call("POST", f"{sync.path}/records/resend", tries=tries, json={"ids": records})
    for record in records:
        sync.trace.resends[record] = sorted([*sync.trace.resends[record], *tries])


async def steer(fault: Fault) -> None:
    """A person acts, if possible in the middle of a run."""
    sync = fault.sync()
    async with sync.steering:
        for _ in range(12 if fault.kind != "manual run" else 1):
            if running := await sync.runs(status="running"):
                break
            await asyncio.sleep(0.35)
        if fault.kind == "manual run":
            await sync.start(fault.random.choice(["manual", "test"]))
        elif fault.kind != "cancel":
            await (sync.edit if fault.kind == "edit" else sync.pause)(fault.random.uniform(1, 2))
        elif running:
            await sync.act_on(running[0]["id"], "cancel")


PROCESS_FAULTS = {
    **dict.fromkeys(("kill", "terminate"), end_process),
    "freeze": freeze,
    "kill in a call": kill_in_a_call,
    "freeze in a call": freeze_in_a_call,
}
FAULTS: dict[str, Callable[[Fault], Awaitable[None]]] = {
    **PROCESS_FAULTS,
    **dict.fromkeys(("database restart", "database crash"), stop_database),
    **dict.fromkeys(("cut connections", "lost commit", "silent connections"), break_wire),
    **dict.fromkeys(("lost reply", "late write", "hanging call"), spoil_call),
    **dict.fromkeys(("5xx storm", "429 storm"), storm),
    **dict.fromkeys(("dropped rows", "failed import", "slow import"), spoil_import),
    **dict.fromkeys(("edit", "pause", "cancel", "manual run"), steer),
    "expired token": expire_token,
    "failed read": fail_reads,
    "opt-out": opt_out,
    "resend": resend,
}
