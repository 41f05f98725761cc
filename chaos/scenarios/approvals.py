"""`kill -9` in a mass change: a removal on its way through a hold, or a build that is undone."""

import asyncio
import signal
import time
from collections.abc import Awaitable, Callable
from functools import partial

from chaos.checker.evidence import Approval
from chaos.faults import Fault, caller, end_process, kill_in_a_call
from chaos.measure import until
from chaos.syncs import Sync


async def _kill(fault: Fault, after: float) -> None:
    await asyncio.sleep(fault.random.uniform(0, after))
    await end_process(fault)


async def _set_live(sync: Sync, records: set[int], live: bool) -> None:
    now, past = time.time(), sync.trace.revisions
    await sync.store({record: past[record][-1]._replace(born=now, live=live) for record in records})


async def _at_rest(sync: Sync, since: float) -> bool:
    await sync.keep_going()
    return await sync.ran_clean(since)


async def mass_removal(fault: Fault) -> None:
    """A third of the rows go. While that is held another third go, which its approval does not cover."""
    sync = fault.sync(lambda sync: sync.spec.mass_removals)
    writes = sync.trace.writes

    async def held_or_gone(records: set[int]) -> bool:
        return bool(await sync.held()) or all(writes[record][-1].value is None for record in records)

    async with sync.steering, sync.changing, asyncio.TaskGroup() as kills:
        await until(partial(_at_rest, sync, time.time()))
        live = [record for record, past in sorted(sync.trace.revisions.items()) if past[-1].live]
        first, second, began = set(live[::3]), set(live[1::3]), time.time()
        await _set_live(sync, first, live=False)
        await _kill(fault, after=fault.stage.tick_seconds)
        await until(partial(held_or_gone, first))
        holds = await sync.held()
        await _set_live(sync, second, live=False)
        kills.create_task(_kill(fault, after=0.2))
        await asyncio.sleep(0.3)
        approved = time.time()
        if holds:
            await kill_in_a_call(fault, sync, partial(sync.act_on, holds[0]["id"], "approve"))
        await until(partial(held_or_gone, second))
        shown = holds[0]["hold"]["would_remove"] if holds else 0
        sync.trace.approvals.append(Approval(began, approved, time.time(), shown, first, second))
        await until(partial(_at_rest, sync, time.time()))
        await _set_live(sync, first | second, live=True)


async def rollback(fault: Fault) -> None:
    """Every row changes. Some are delivered, and the table is as it was before the next read begins."""
    sync = fault.sync(lambda sync: sync.trace.whole)

    async def store(step: int) -> None:
        now = time.time()
        await sync.store({key: row._replace(born=now, value=row.value + step) for key, row in rows.items()})

    async with sync.steering, sync.changing:
        await until(partial(_at_rest, sync, time.time()))
        rows = {record: past[-1] for record, past in sync.trace.revisions.items() if past[-1].live}
        # The oldest fault strikes first, so this many calls pass before one is held.
        sync.destination.vendor.fault("latency", seconds=0, times=8)
        async with caller(fault, sync, partial(store, 1_000_000)) as member:
            await store(0)
            async with fault.noted("kill"):
                await member.stop(signal.SIGKILL)
            sync.destination.vendor.clear_faults()
            await member.start()


FAULTS: dict[str, Callable[[Fault], Awaitable[None]]] = {"mass removal": mass_removal, "rollback": rollback}
