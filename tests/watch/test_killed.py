import asyncio
import signal

from standardwebhooks import Webhook

from app.sandbox.service import ServiceProcess
from app.watch.transports import SEND_SECONDS
from tests.support.links import SECRET_KEY
from tests.support.shops import until
from tests.support.stack import ok


async def test_kill_9_in_the_middle_of_sending_loses_no_notification(stack, watch, database, tmp_path):
    channel = await watch.channel()
    syncs = [await stack.published() for _ in range(3)]
    for sync in syncs:
        ok(await stack.api.post(f"/syncs/{sync['id']}/pause"))
    await watch.check("paused")
    await stack.publish(syncs[0])
    endpoint = watch.endpoint()
    endpoint.fault("hang", times=None)

    service = ServiceProcess(
        stack.sandbox, tmp_path / "log", database_url=database, data_dir=tmp_path, secret_key=SECRET_KEY
    )
    await stack.rt.clock.stop()
    await asyncio.to_thread(service.start)
    try:
        await until(lambda: endpoint.held() == 3)
    finally:
        service.stop(signal.SIGKILL)
    cut_short = {sent["headers"]["webhook-id"] for sent in endpoint.requests()}
    endpoint.clear_faults()
    endpoint.release()
    await until(lambda: not endpoint.held())
    endpoint.clear_records()
    assert await watch.heard() == []

    await stack.advance(2 * SEND_SECONDS)
    assert await watch.heard() == [("alert.opened", "sync_paused")] * 3 + [("alert.resolved", "sync_paused")]
    verify = Webhook(channel["secret"]).verify
    assert {verify(sent["body"], sent["headers"])["id"] for sent in endpoint.requests()[:3]} == cut_short
