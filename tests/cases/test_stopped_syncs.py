"""An opt-out is carried whenever both ends answer, whatever state the sync is in."""

import pytest

from app.services.intake import tasks
from tests.support.hooks import listening_shop, push, push_connection, send
from tests.support.scenes import EVERY, add_people, blocked, listed, succeeds
from tests.support.shops import settled, to_receiver
from tests.support.stack import ok, refused
from tests.support.watching import DAY, HOUR, Watching

TICK = EVERY["every_seconds"]
LEAVER = "person0@example.com"


async def pause(stack, sync, **body):
    return await stack.post(f"/syncs/{sync['id']}/pause", **body)


async def edit(stack, sync):
    ok(await stack.api.patch(f"/syncs/{sync['id']}", json={"rule": sync["rule"] | {"filter": "false"}}))


async def hold(stack, sync):
    add_people(stack.shop, "crowd", 5)
    await stack.advance(2)
    assert (await stack.run(sync))["status"] == "held"


async def fail(stack, sync):
    stack.brevo.delete_list(stack.list_id)
    stack.shop.add_customer()
    await stack.advance(2)
    assert (await stack.run(sync))["status"] == "failed"


async def running(stack, **parts):
    """A sync that has delivered three people, and their ids by address."""
    people = add_people(stack.shop, "person", 3)
    sync = await stack.published(limits={"max_writes": 3}, **parts)
    await succeeds(stack, sync, "scheduled" if parts.get("schedule") is None else "manual")
    await stack.advance(300)
    return sync, people


async def unsubscribe(stack, people, **options):
    stack.shop.update_customer(people[LEAVER], email_state="UNSUBSCRIBED", **options)
    await stack.advance(2)


async def later(stack, seconds):
    await stack.advance(seconds)
    await stack.drain()


@pytest.mark.parametrize("by", ["schedule", "webhook"])
@pytest.mark.parametrize("stop", [pause, edit, hold, fail])
async def test_a_stopped_sync_carries_an_opt_out_and_nothing_else(stack, stop, by):
    hook = await listening_shop(stack)
    sync, people = await running(stack, schedule=EVERY if by == "schedule" else None)
    await stop(stack, sync)
    before, watch = await stack.sync(sync), Watching(stack)
    await stack.drain()
    assert await stack.runs(sync, kind="opt_outs") == []

    newcomer = stack.shop.add_customer(email="newcomer@example.com")
    await unsubscribe(stack, people)
    said_at = stack.rt.clock.now().isoformat()
    if by == "webhook":
        for customer in (newcomer, people[LEAVER]):
            ok(await send(stack, hook, stack.shop.webhook("customers/update", customer)))
    await later(stack, TICK if by == "schedule" else 0)

    assert blocked(stack) == {LEAVER}
    health = await watch.health(sync)
    assert health["status"] != "healthy" and not health["opt_outs_waiting"]
    if stop is not fail:
        assert stack.brevo.contact("newcomer@example.com") is None
        [run] = await stack.runs(sync, kind="opt_outs")
        assert run["status"] == "succeeded" and health["opt_outs_as_of"][:19] >= said_at[:19]
        after = await stack.sync(sync)
        assert (after["state"], after["last_success_at"]) == (before["state"], before["last_success_at"])


@pytest.mark.settings(retry_waits=(DAY,))
async def test_opt_outs_do_not_wait_for_the_next_attempt(stack):
    sync, people = await running(stack, schedule=EVERY)
    stack.shop.fault("unavailable", times=None)
    await later(stack, TICK)
    stack.shop.clear_faults()
    assert (await stack.sync(sync))["current_run"]["status"] == "waiting"
    await unsubscribe(stack, people)
    await later(stack, TICK)
    assert blocked(stack) == {LEAVER}


async def test_a_push_reaches_a_paused_sync(stack):
    source = {"connection_id": await push_connection(stack), "key": "id"}
    sync = await stack.published(source=source, consent="ok", mapping={"email": "email"})

    async def say(value):
        ok(await push(stack, source["connection_id"], [{"id": 1, "email": LEAVER, "ok": value}]))
        await settled(stack)

    await say(True)
    assert listed(stack) == {LEAVER}
    await pause(stack, sync)
    await say(False)
    assert blocked(stack) == {LEAVER}


async def test_a_paused_sync_reads_everything_as_often_as_it_would_have_swept(stack):
    sync, people = await running(stack, schedule=EVERY)
    await later(stack, HOUR)
    await pause(stack, sync)
    await unsubscribe(stack, people, touch=False)
    await later(stack, TICK)
    assert blocked(stack) == set()
    for seconds in (DAY, TICK, DAY):
        await later(stack, seconds)
    assert blocked(stack) == {LEAVER}
    assert [run["from_start"] for run in await stack.runs(sync, kind="opt_outs")] == [
        True,
        False,
        True,
        False,
    ]


async def test_what_opt_out_runs_passed_over_goes_on_resuming_and_they_stop(stack):
    sync, _ = await running(stack, schedule=EVERY)
    await pause(stack, sync)
    stack.shop.add_customer(email="newcomer@example.com")
    await later(stack, TICK)
    await later(stack, TICK)
    await stack.publish(sync)
    await later(stack, 0)
    assert "newcomer@example.com" in listed(stack)
    await later(stack, TICK)
    assert len(await stack.runs(sync, kind="opt_outs")) == 2
    assert not await stack.rt.db.pool.fetch("SELECT FROM cursors WHERE lane = 'opt_outs'")


async def test_a_sync_that_was_only_tried_out_reads_only_what_a_webhook_names(stack):
    hook = await listening_shop(stack)
    people = add_people(stack.shop, "person", 30)
    sync = await stack.published()
    await succeeds(stack, sync, "test")
    await pause(stack, sync)
    await unsubscribe(stack, people)
    ok(await send(stack, hook, stack.shop.webhook("customers/update", people[LEAVER])))
    for seconds in (0, 2 * DAY):
        await later(stack, seconds)
    [run] = await stack.runs(sync, kind="opt_outs")
    assert (run["counts"]["read"], blocked(stack)) == (1, {LEAVER})


async def test_a_paused_sync_to_an_endpoint_has_no_opt_outs_to_carry(stack):
    sync, _ = await to_receiver(stack, schedule=EVERY)
    await stack.drain()
    await pause(stack, sync, everything=True)
    await later(stack, 2 * DAY)
    health = await Watching(stack).health(sync)
    assert (len(await stack.runs(sync)), health["opt_outs_as_of"], health["opt_outs_waiting"]) == (
        1,
        None,
        False,
    )


@pytest.mark.settings(retry_waits=())
@pytest.mark.parametrize(("status", "tries"), [(503, 4), (401, 1)])
async def test_failing_opt_outs_alert_are_tried_again_and_pause_nothing(stack, status, tries):
    sync, people = await running(stack, schedule=EVERY, policy={"pause_after_failures": 1})
    watch = Watching(stack)
    await edit(stack, sync)
    as_of = (await watch.health(sync))["opt_outs_as_of"]
    await unsubscribe(stack, people)
    stack.brevo.fault("status", times=None, status=status)
    for _ in range(4):
        await later(stack, TICK)
    assert [run["status"] for run in await stack.runs(sync, kind="opt_outs")] == ["failed"] * tries
    health = await watch.health(sync)
    assert (health["state"], health["consecutive_failures"], health["opt_outs_as_of"]) == ("draft", 0, as_of)
    [alert] = await watch.alerts()
    assert alert["kind"] == "opt_outs_waiting" and as_of[:16].replace("T", " ") in alert["message"]

    stack.brevo.clear_faults()
    await later(stack, TICK + 1)
    assert (blocked(stack), await watch.alerts()) == ({LEAVER}, [])


@pytest.mark.settings(retry_waits=())
@pytest.mark.parametrize("by", ["schedule", "webhook"])
async def test_a_no_that_met_a_short_outage_does_not_wait_an_hour(stack, by):
    hook = await listening_shop(stack)
    sync, people = await running(stack, schedule=EVERY if by == "schedule" else None)
    await pause(stack, sync)
    await unsubscribe(stack, people)
    stack.brevo.fault("status", times=None, status=503)
    if by == "webhook":
        ok(await send(stack, hook, stack.shop.webhook("customers/update", people[LEAVER])))
    await later(stack, TICK if by == "schedule" else 0)
    assert [run["status"] for run in await stack.runs(sync, kind="opt_outs")] == ["failed"]

    stack.brevo.clear_faults()
    await later(stack, TICK if by == "schedule" else 300)
    assert blocked(stack) == {LEAVER}


@pytest.mark.parametrize("first", [None, pause, edit])
async def test_a_pause_of_everything_stops_opt_outs_and_says_so_at_once(stack, first):
    sync, people = await running(stack, schedule=EVERY)
    watch = Watching(stack)
    if first:
        await first(stack, sync)
    assert (await pause(stack, sync, everything=True))["opt_outs_stopped"]
    assert await watch.kinds() == ["opt_outs_waiting"]
    assert "Opt-outs have waited since" in (await watch.health(sync))["summary"]
    await unsubscribe(stack, people)
    await later(stack, 2 * DAY)
    assert blocked(stack) == set()

    await stack.publish(sync)
    await settled(stack)
    assert (blocked(stack), await watch.kinds(kind="opt_outs_waiting")) == ({LEAVER}, [])


async def test_a_sync_that_was_never_published_has_nothing_to_pause(stack):
    path = f"/syncs/{(await stack.create_sync())['id']}/pause"
    refused(await stack.api.post(path, json={"everything": True}), 409, "sync_not_active")


async def test_opt_outs_wait_out_a_suspension(stack):
    sync, people = await running(stack, schedule=EVERY)
    watch = Watching(stack)
    await pause(stack, sync)
    ok(await stack.operator.patch(stack.path, json={"suspended": True}))
    await unsubscribe(stack, people)
    await later(stack, TICK)
    assert (blocked(stack), await watch.kinds()) == (set(), ["opt_outs_waiting"])

    ok(await stack.operator.patch(stack.path, json={"suspended": False}))
    await stack.drain()
    assert (blocked(stack), await watch.kinds()) == ({LEAVER}, [])


async def test_opt_outs_that_lost_access_stopped_go_on_with_a_new_secret(stack):
    hook = await listening_shop(stack)
    sync, people = await running(stack, schedule=EVERY)
    await pause(stack, sync)
    stack.shop.uninstall()
    ok(await send(stack, hook, stack.shop.webhook("app/uninstalled")))
    await stack.advance(20)
    await tasks.run_due(stack.rt)
    await unsubscribe(stack, people)
    await later(stack, TICK)
    assert await stack.runs(sync, kind="opt_outs") == []
    assert await Watching(stack).kinds() == ["opt_outs_waiting"]

    stack.shop.tokens.installed = True
    stack.shop.configure(token="shpat_again")
    path = f"/connections/{sync['rule']['source']['connection_id']}"
    ok(await stack.api.patch(path, json={"secret": {"access_token": "shpat_again"}}))
    await stack.drain()
    assert (blocked(stack), (await stack.sync(sync))["state"]) == ({LEAVER}, "paused")
