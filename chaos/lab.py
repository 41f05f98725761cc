"""One round: set up, inject faults while the sources change, let it all settle, gather the evidence."""

import asyncio
import json
import math
import random
import time
from collections import Counter
from collections.abc import Awaitable, Callable
from contextlib import AsyncExitStack
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from chaos import faults
from chaos.checker import check
from chaos.checker.evidence import IN_TRANSIT, Evidence, Finding, Repair, Span
from chaos.checker.promises import passed_over
from chaos.cluster import ADMIN_TOKEN, SECRET_KEY, Cluster, cluster
from chaos.database import PASSWORD
from chaos.faults import LATEST_WRITE_SECONDS, PROCESS_FAULTS, Fault, Stage
from chaos.rounds import LATE_SECONDS, REQUEST_SECONDS, SETTINGS, Round
from chaos.scenarios import accounts, approvals, lists
from chaos.scenarios.checkouts import CheckoutSync
from chaos.sources import SIGNING_SECRET, Shop
from chaos.syncs import Sync, moment, run_of
from chaos.tenant import Tenant

FAULTS = faults.FAULTS | lists.FAULTS | approvals.FAULTS
_SYNCS_PER_TENANT = 2
_SETTLING_SECONDS = 240
# Faults of processes that may be waiting their turn before the schedule waits too.
_BACKLOG = 8
_MOST_LOOKUPS = 200


@dataclass
class Result:
    seed: int
    evidence: Evidence = field(default_factory=lambda: Evidence(late_seconds=LATE_SECONDS))
    began: float = field(default_factory=time.time)
    faults: Counter[str] = field(default_factory=Counter)
    changes: int = 0
    webhooks: int = 0
    findings: list[Finding] = field(default_factory=list)
    explained: Counter[str] = field(default_factory=Counter)


def schedule(plan: Round, seed: int) -> list[str]:
    """The kinds of fault in order, in exactly the proportions of the mix."""
    total = sum(plan.mix.values())
    deck = [kind for kind, share in plan.mix.items() for _ in range(share)]
    kinds = [deck[number * total // plan.faults] for number in range(plan.faults)]
    random.Random(seed).shuffle(kinds)
    return kinds


async def run_round(plan: Round, seed: int, logs: Path, say: Callable[[str], None] = print) -> Result:
    result = Result(seed)
    async with cluster(logs, ["all"] * plan.processes, **SETTINGS) as running, AsyncExitStack() as closing:
        syncs = await _syncs(running, plan, seed, closing)
        result.evidence.traces = [sync.trace for sync in syncs]
        stage = Stage(
            running, syncs, result.evidence, asyncio.Semaphore(plan.processes - 1), plan.tick_seconds
        )
        timing = {"schedule": {"every_seconds": plan.tick_seconds}}
        timing["policy"] = {"sweep_seconds": plan.sweep_seconds}
        async with asyncio.TaskGroup() as group:
            watching = group.create_task(_watch(stage))
            await _each(syncs, lambda sync: sync.create(**timing))
            await _disturb(stage, plan, result, say)
            say(f"Faults have stopped after {time.time() - result.began:.0f} s. Waiting for every sync.")
            await _calm(stage)
            await _each(syncs, lambda sync: _settle(sync, result))
            if not any(finding.kind == "stuck" for finding in result.findings):
                again = [sync for sync in syncs if sync.sweeps_to_rest > 1]
                await _each(again, lambda sync: _settle(sync, result))
            await _each(syncs, lambda sync: sync.observe())
            watching.cancel()
        await _gather(stage, logs)
    result.changes = sum(sync.changes for sync in syncs)
    result.webhooks = sum(sync.source.webhooks for sync in syncs if isinstance(sync.source, Shop))
    findings, result.explained = check(result.evidence)
    result.findings += findings
    return result


async def _syncs(running: Cluster, plan: Round, seed: int, closing: AsyncExitStack) -> list[Sync]:
    syncs: list[Sync] = []
    for number, spec in enumerate(plan.syncs):
        if number % _SYNCS_PER_TENANT == 0:
            tenant = await Tenant.create(running, f"Tenant {number // _SYNCS_PER_TENANT + 1}")
        kind = CheckoutSync if spec.source == "checkouts" else Sync
        syncs.append(kind(tenant, f"{spec.source}-{spec.destination}-{number + 1}", spec, seed))
    if plan.sharing:
        vendor, tenant = plan.sharing[0].destination, await Tenant.create(running, "Sharing")
        if vendor == "ghost":
            # Only this round needs the helpers of the tests.
            from chaos.scenarios.ghost import ghost as account
        else:
            account = getattr(accounts, vendor)
        for spec, its_list in zip(
            plan.sharing, await closing.enter_async_context(account(running)), strict=True
        ):
            syncs.append(lists.ListSync(tenant, f"{spec.source}-{vendor}-shared", spec, seed, its_list))
    return syncs


async def _each(syncs: list[Sync], work: Callable[[Sync], Awaitable[None]]) -> None:
    async def one(sync: Sync) -> None:
        await work(sync)

    async with asyncio.TaskGroup() as group:
        for sync in syncs:
            group.create_task(one(sync))


async def _watch(stage: Stage) -> None:
    """A busy machine can stall a process, the database or the lab, and that is a fault like any other.

    A process asks the database several times a second, so each kind shows as a silence on its wire.
    """
    members = stage.cluster.members
    heard = [time.time()] * len(members)
    while True:
        for sync in stage.syncs:
            sync.collect()
            await asyncio.sleep(0.05)
            for number, member in enumerate(members):
                answered = member.wire.answered_at if member.up else time.time()
                if answered - heard[number] > IN_TRANSIT:
                    stage.evidence.crashes.append(Span("stall", heard[number], answered))
                heard[number] = max(heard[number], answered)


async def _disturb(stage: Stage, plan: Round, result: Result, say: Callable[[str], None]) -> None:
    luck, kinds = random.Random(result.seed), schedule(plan, result.seed)
    backlog, over = asyncio.Semaphore(_BACKLOG), asyncio.Event()
    started: list[Fault] = []
    weights = sum(spec.weight for spec in (*plan.syncs, *plan.sharing))

    async def inject(fault: Fault) -> None:
        started.append(fault)
        await FAULTS[fault.kind](fault)
        result.faults[fault.kind] += 1
        if fault.kind in PROCESS_FAULTS:
            backlog.release()
        if result.faults.total() % 100 == 0:
            changes, seconds = sum(sync.changes for sync in stage.syncs), time.time() - result.began
            say(f"{result.faults.total()} faults and {changes:,} changes in {seconds:.0f} s")

    async def keep_changing(sync: Sync) -> None:
        """A steady trickle, and now and then a burst that is large enough for an import."""
        share, burst = plan.changes * sync.spec.weight / weights, random.Random(f"{result.seed}{sync.name}")
        first = sync.changes
        while not over.is_set() or sync.changes - first < share:
            await asyncio.sleep(0.5)
            progress = (len(started) + result.faults.total()) / 2 / plan.faults
            owed = math.ceil(share * progress) - (sync.changes - first)
            if over.is_set() or owed > 100 or (owed > 0 and burst.random() < 0.02):
                await sync.change(max(owed, 1))
            elif sync.spec.trickle and burst.random() < 0.5:
                await sync.change(math.ceil(sync.spec.records * sync.spec.trickle))

    async def keep_tending(sync: Sync) -> None:
        while not over.is_set():
            await sync.tend()
            await asyncio.wait([waiting], timeout=5)

    async with asyncio.TaskGroup() as background:
        waiting = background.create_task(over.wait())
        for sync in stage.syncs:
            background.create_task(keep_changing(sync))
            background.create_task(keep_tending(sync))
        async with asyncio.TaskGroup() as injecting:
            for kind in kinds:
                await asyncio.sleep(plan.gap * luck.uniform(0.5, 1.5))
                if kind in PROCESS_FAULTS:
                    await backlog.acquire()
                injecting.create_task(inject(Fault(stage, kind, random.Random(luck.random()))))
        over.set()


async def _calm(stage: Stage) -> None:
    for sync in stage.syncs:
        sync.destination.vendor.clear_faults()
        if isinstance(sync.source, Shop):
            sync.source.shop.clear_faults()
    await asyncio.sleep(max(LATEST_WRITE_SECONDS, REQUEST_SECONDS + 1))


async def _settle(sync: Sync, result: Result) -> None:
    """One clean scheduled run, and then one sweep, which is all that the first promise allows for."""
    try:
        async with asyncio.timeout(_SETTLING_SECONDS):
            await _clean_scheduled_run(sync, time.time())
            result.findings += await _left_behind(sync)
            await _clean_sweep(sync)
    except TimeoutError:
        message = f"It did not settle within {_SETTLING_SECONDS} s: {json.dumps(await sync.get())}"
        result.findings.append(Finding("stuck", message, sync.name))


async def _clean_scheduled_run(sync: Sync, since: float) -> None:
    while not await sync.ran_clean(since):
        await sync.tend()
        await asyncio.sleep(0.4)


async def _left_behind(sync: Sync) -> list[Finding]:
    """A sweep would hide these. One that the service says it will come back to is not left behind."""
    sync.collect()
    unowned = []
    for record in list(passed_over(sync.trace))[:_MOST_LOOKUPS]:
        said = await sync.tenant.call("POST", f"{sync.path}/records/lookup", json={"id": record})
        if said["state"] not in ("pending", "in_doubt") and not (said["recheck_at"] or said["waiting"]):
            unowned.append(record)
    sync.collect()
    missing = set(passed_over(sync.trace)) if unowned else set()
    message = "The cursor went past this change, and only a sweep would find it."
    return [Finding("passed over", message, sync.name, record) for record in unowned if record in missing]


async def _clean_sweep(sync: Sync) -> None:
    async def waiting(state: str) -> bool:
        params = {"state": state, "limit": 1}
        return bool((await sync.tenant.call("GET", f"{sync.path}/records", params=params))["items"])

    # An import that is still pending is a write that has yet to land.
    while sync.pending_ends and await waiting("pending"):  # noqa: ASYNC110
        await asyncio.sleep(0.5)
    run = None
    # Where pending writes outlast the lab, so does a sweep that has read everything and made one.
    while not run or not (run["status"] == "succeeded" or (not sync.pending_ends and _only_waits(run))):
        await sync.tend()
        if not run or run["finished_at"]:
            # An earlier sweep that waits so long would have this one skipped.
            for earlier in () if sync.pending_ends else await sync.runs(kind="sweep", status="waiting"):
                await sync.act_on(earlier["id"], "cancel")
            run = await sync.start("sweep")
        await asyncio.sleep(0.3)
        run = run and await sync.tenant.call("GET", f"/runs/{run['id']}")


def _only_waits(run: dict[str, Any]) -> bool:
    return (run["status"], run["read"]) == ("waiting", "complete")


async def _gather(stage: Stage, logs: Path) -> None:
    running, evidence = stage.cluster, stage.evidence
    evidence.crashes += [stall for member in running.members for stall in member.wire.stalls]
    evidence.last_seen = {run["id"]: run for run in await running.all_of("/v1/admin/runs")}
    evidence.secrets = [
        ADMIN_TOKEN,
        SECRET_KEY,
        PASSWORD,
        SIGNING_SECRET,
        "@example.com",
        "xkeysib-",
        "shpat_",
    ]
    for sync in stage.syncs:
        sync.collect()
        sync.trace.runs = [run_of(run) for run in evidence.last_seen.values() if run["sync_id"] == sync.id]
        for each in reversed(await running.all_of(f"{sync.tenant.path}{sync.path}/repairs", sync.tenant.key)):
            repair = Repair(moment(each["created_at"]) or 0, each["version"], each["cause"], each["run_id"])
            sync.trace.repairs[int(each["id"])].append(repair)
        evidence.secrets += [sync.tenant.key, f"secret-{sync.name}", f"{sync.name}:"]
        if sync.trace.listing:
            evidence.secrets.append(sync.destination.name)
        for other in [other.tenant for other in stage.syncs if other.tenant != sync.tenant][:1]:
            for path in (sync.tenant.path + sync.path, other.path + sync.path):
                evidence.trespasses[path] = (await running.request("GET", path, other.key)).status_code
    evidence.texts = {member.service.log.name: member.service.log.read_text() for member in running.members}
    evidence.texts["An alert"] = json.dumps(await running.all_of("/v1/admin/alerts"))
    evidence.texts["A run"] = json.dumps(evidence.last_seen)
    await asyncio.to_thread((logs / "runs.json").write_text, evidence.texts["A run"])
