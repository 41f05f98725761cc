import asyncio
from uuid import uuid4

import pytest

from app.db.outbox import emit
from app.engine.queue import ticks
from app.watch import notify
from app.watch.notify import Notifier
from tests.support.shops import until
from tests.support.stack import ok
from tests.support.watching import DAY, Watching

EVENTS = ["sync.paused", "sync.resumed", "run.finished"]
SYNC_ID = uuid4()


async def happen(stack, type="sync.paused", **data):
    await emit(stack.rt.db.pool, stack.workspace_id, type, {"sync_id": SYNC_ID} | data)


async def test_only_committed_events_reach_only_subscribed_channels_of_their_workspace(stack, watch):
    await watch.channel(events=EVENTS)
    await watch.channel("alerts-only")
    off = await watch.channel("off", events=EVENTS)
    ok(await stack.api.patch(f"/channels/{off['id']}", json={"enabled": False}))
    await Watching(await stack.new_workspace()).channel("stranger", events=EVENTS)

    with pytest.raises(ZeroDivisionError):
        async with stack.rt.db.transaction() as sql:
            await emit(sql, stack.workspace_id, "sync.resumed", {"sync_id": SYNC_ID})
            raise ZeroDivisionError
    await happen(stack)

    assert await watch.heard() == [("sync.paused", None)]
    for name in ("alerts-only", "off", "stranger", "operator"):
        assert await watch.heard(name) == []


async def test_a_failed_delivery_is_retried_under_its_id_and_holds_back_what_follows_it(stack, watch, clock):
    await clock.stop()
    channel = await watch.channel(events=EVENTS)
    watch.endpoint().fault("status", times=2, status=503, body="someone@example.com")
    await happen(stack, "sync.paused")
    await stack.advance(1)
    await happen(stack, "sync.resumed")

    assert await watch.heard() == []
    later, first = await watch.deliveries(channel, state="pending")
    assert (first["attempts"], first["last_error"]) == (1, "The endpoint answered HTTP 503.")
    assert later["attempts"] == 0
    await stack.advance(1)
    for _ in range(2):
        assert await watch.heard() == []
    assert len(watch.endpoint().requests()) == 2

    await stack.advance(2)
    assert await watch.heard() == [("sync.paused", None), ("sync.resumed", None)]
    assert [sent["headers"]["webhook-id"] for sent in watch.endpoint().requests()[:3]] == [first["id"]] * 3
    assert (await stack.get(f"/channels/{channel['id']}"))["consecutive_failures"] == 0


async def test_retry_after_is_obeyed_and_a_new_url_is_tried_at_once(stack, watch):
    channel = await watch.channel(events=EVENTS)
    watch.endpoint().fault("rate_limited", seconds=600)
    await happen(stack)
    await watch.flush()
    await stack.advance(500)
    assert await watch.heard() == []

    ok(await stack.api.patch(f"/channels/{channel['id']}", json={"url": stack.sandbox.receiver_url("new")}))
    assert await watch.heard("new") == [("sync.paused", None)]


async def test_a_delivery_is_given_up_after_days_and_pruned_after_a_month(stack, watch):
    channel = await watch.channel(events=EVENTS)
    watch.endpoint().fault("drop", times=None)
    await happen(stack)
    for wait in (0, *notify.RETRY_WAITS):
        await stack.advance(wait + 300)
        await watch.flush()

    await notify.prune(stack.rt)
    [delivery] = await watch.deliveries(channel)
    assert (delivery["state"], delivery["attempts"], delivery["next_attempt_at"]) == ("failed", 19, None)
    await stack.advance(30 * DAY)
    await notify.prune(stack.rt)
    assert await watch.deliveries(channel) == []


async def test_a_hanging_endpoint_delays_nobody_else_and_a_stop_hands_it_back(stack, watch):
    await watch.channel("hanging", events=EVENTS)
    watch.endpoint("hanging").fault("hang", times=None)
    for _ in range(100):
        await happen(stack, "run.finished")
    await watch.notifier.send_due()
    await until(lambda: watch.endpoint("hanging").held())

    await watch.channel(events=EVENTS)
    await happen(stack, "run.finished")
    assert await watch.notifier.send_due() == 1
    await until(watch.endpoint().requests)
    assert watch.endpoint("hanging").held()

    await watch.notifier.close()
    watch.endpoint("hanging").clear_faults()
    await watch.flush()
    assert await stack.rt.db.pool.fetchval("SELECT count(*) FROM deliveries WHERE state <> 'delivered'") == 0


async def test_several_processes_send_each_event_once(stack, watch):
    for _ in range(6):
        await watch.channel(events=EVENTS)
    for _ in range(20):
        await happen(stack, "run.finished")

    async def process():
        notifier = Notifier(stack.rt)
        while await notifier.send_due():
            await notifier.idle()

    await asyncio.gather(process(), process(), process())
    ids = [sent["headers"]["webhook-id"] for sent in watch.endpoint().requests()]
    assert len(ids) == len(set(ids)) == 120


async def test_a_name_stays_text_in_slack(stack, watch):
    await watch.channel(kind="slack", events=EVENTS)
    await happen(stack, sync_name="<!channel> & <https://example.com|*click*>")
    await watch.flush()

    [sent] = watch.endpoint().requests()
    assert "&lt;!channel&gt; &amp; &lt;https" in sent["json"]["text"]
    assert "<" not in sent["json"]["text"] and sent["json"]["mrkdwn"] is False


@pytest.mark.parametrize("name", ["Café\r\nBcc: x@example.com", "=?utf-8?q?a=0D=0ABcc:_x@example.com?="])
async def test_mail_arrives_and_a_name_adds_no_header(stack, watch, mailbox, name):
    channel = await stack.post(
        "/channels", kind="email", to=["a@example.com", "b@example.com"], events=EVENTS
    )
    await happen(stack, sync_name=name)
    mailbox.answer = "451 a@example.com is busy"
    await watch.flush()
    assert (await watch.deliveries(channel))[0]["last_error"] == "The mail server answered with code 451."

    mailbox.answer = "250 OK"
    await stack.advance(6)
    await watch.flush()
    [(recipients, letter)] = mailbox.letters
    assert recipients == ["a@example.com", "b@example.com"]
    assert letter["Bcc"] is None
    assert letter["Subject"].startswith("[Syncward] Sync was paused (Test tenant / ")
    assert str(SYNC_ID) in letter.get_content()


async def test_a_skipped_run_is_announced_like_any_other_that_ends(stack, watch):
    await watch.channel(events=["run.finished"])
    sync = await stack.published(schedule={"every_seconds": 900})
    await stack.start(sync)
    await stack.start(sync)
    for _ in range(2):
        await ticks.start_due(stack.rt)
        await stack.rt.clock.advance(900)

    assert sorted(await watch.heard()) == [("run.finished", "manual"), ("run.finished", "scheduled")]
    told = [request["json"]["data"] for request in watch.endpoint().requests()]
    assert {(run["run_id"], run["status"], run["error"]["code"]) for run in told} == {
        (run["id"], "skipped", "already_running") for run in await stack.runs(sync, status="skipped")
    }
