"""Past orders to Brevo under its general limits. That takes hours, so the clock jumps over every wait."""

import asyncio

from app.core.logging import configure_logging
from app.runtime import open_runtime
from app.sandbox.server import Sandbox
from benchmarks.meter import Figures
from benchmarks.rig import Rig
from benchmarks.tenant import expect
from benchmarks.workload import US, Sample, Target, Workload, figure
from tests.support.clock import JumpingClock
from tests.support.databases import create_template
from tests.support.links import sandbox_settings
from tests.support.stack import Stack, open_stack

ORDERS = 100_000
HOUR = 3600


async def _send(stack: Stack, size: int) -> Figures:
    stack.brevo.activate_ecommerce("USD")
    # A shop's subscribers are usually in Brevo before its orders are.
    stack.shop.seed_customers(max(size // 10, 1))
    stack.shop.seed_orders(size)
    await stack.run(await stack.published())
    sync = await stack.published("orders")
    stack.shop.configure(unlimited=False, plan="plus")
    stack.brevo.configure(unlimited=False, order_batch_seconds=2, record_writes=False)
    stack.brevo.clear_records()

    start = stack.rt.clock.time()
    run = await stack.run(sync)
    confirmed = stack.rt.clock.time() - start
    expect("The run", (run["status"], run["counts"]["delivered"]), ("succeeded", size))
    stored = stack.brevo.state.orders.values()
    expect("Orders in Brevo, and automations", (len(stored), stack.brevo.automations()), (size, []))
    arrived = max(order.first_stored for order in stored) - start
    return {
        "records": size,
        # On the jumping clock, until the last is confirmed.
        "seconds": confirmed,
        "hours_until_stored": arrived / HOUR,
        # An hour's quota is spent in minutes, so a part of an hour counts as a whole one.
        "orders_an_hour": size / (arrived // HOUR + 1),
        "calls_brevo": stack.brevo.calls()["total"],
    }


async def _measure(rig: Rig, server: str) -> Figures:
    clock = JumpingClock()
    sandbox = Sandbox(clock.time)
    async with sandbox.serve():
        settings = sandbox_settings(sandbox, data_dir=rig.folder / "jumping")
        async with open_runtime(settings, await create_template(server), clock) as rt:
            await clock.follow(rt.db.pool)
            async with open_stack(rt, sandbox) as stack:
                return await _send(stack, rig.scaled(ORDERS))


def past_orders(rig: Rig) -> Sample:
    configure_logging("error")
    return {US: asyncio.run(_measure(rig, rig.database.dsn))}


WORKLOADS = (
    Workload(
        "12",
        "100,000 past orders to Brevo, general limits",
        past_orders,
        (Target("Orders in Brevo", figure("orders_an_hour"), "an hour", "at least", 50_000),),
    ),
)
