import asyncio
import os
import sys
from contextlib import asynccontextmanager

from standardwebhooks import Webhook

from app.watch.notify import CLAIM_SECONDS
from tests.support.links import ADMIN_TOKEN, SECRET_KEY
from tests.support.stack import ok
from tests.support.watching import until

SERVE = ("-c", "from app.cli import main; main()", "serve", "--port", "0")


@asynccontextmanager
async def killed_afterwards(settings, database):
    values = {
        "DATABASE_URL": database,
        "DATA_DIR": str(settings.data_dir),
        "SECRET_KEY": SECRET_KEY,
        "ADMIN_TOKEN": ADMIN_TOKEN,
        "ALLOW_NETWORKS": "127.0.0.0/8",
        "SHOPIFY_URL": settings.shopify_url,
        "BREVO_URL": settings.brevo_url,
    }
    environment = os.environ | {f"SYNCWARD_{name}": value for name, value in values.items()}
    process = await asyncio.create_subprocess_exec(
        sys.executable, *SERVE, env=environment, stdout=asyncio.subprocess.PIPE
    )
    try:
        assert b"listening" in await process.stdout.readline()
        yield
    finally:
        process.kill()
        await process.wait()


async def test_kill_9_in_the_middle_of_sending_loses_no_notification(stack, watch, settings, database):
    channel = await watch.channel()
    syncs = [await stack.published() for _ in range(3)]
    for sync in syncs:
        ok(await stack.api.post(f"/syncs/{sync['id']}/pause"))
    await watch.check("paused")
    await stack.publish(syncs[0])
    endpoint = watch.endpoint()
    endpoint.fault("hang", times=None)

    async with killed_afterwards(settings, database):
        await until(lambda: endpoint.held() == 3)
    cut_short = {sent["headers"]["webhook-id"] for sent in endpoint.requests()}
    endpoint.clear_faults()
    endpoint.release()
    await until(lambda: not endpoint.held())
    endpoint.clear_records()
    assert await watch.heard() == []

    await stack.advance(CLAIM_SECONDS)
    assert await watch.heard() == [("alert.opened", "sync_paused")] * 3 + [("alert.resolved", "sync_paused")]
    events = [
        Webhook(channel["secret"]).verify(sent["body"], sent["headers"]) for sent in endpoint.requests()
    ]
    assert {event["id"] for event in events[:3]} == cut_short
