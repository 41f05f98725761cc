from sqlmodel import SQLModel

from tests.support.stack import ok, refused

COUNTS = "read delivered unchanged filtered refused rejected withdrawn removed vendor_calls".split()  # noqa: SIM905


async def test_a_published_sync_runs_and_fills_the_list(stack):
    stack.shop.seed_customers(20, subscribed=1)
    sync = await stack.published()
    run = await stack.start(sync)
    assert (run["status"], run["read"], run["counts"]) == ("queued", None, dict.fromkeys(COUNTS, 0))
    assert (await stack.sync(sync))["current_run"]["id"] == run["id"]
    run = await stack.finish(run)
    assert (run["status"], run["read"], run["error"]) == ("succeeded", "complete", None)
    assert run["counts"]["delivered"] == len(stack.brevo.members(stack.list_id)) > 0
    assert (await stack.sync(sync))["current_run"] is None


async def test_a_colliding_run_is_skipped_and_lists_can_be_filtered(stack):
    sync = await stack.published()
    await stack.start(sync)
    second = ok(await stack.api.post(f"/syncs/{sync['id']}/runs"), 202)
    assert (second["status"], second["error"]["code"]) == ("skipped", "already_running")
    assert await stack.runs(sync, status="skipped") == [second]
    assert await stack.runs(sync, kind="test") == []
    assert len((await stack.get("/runs", created_before=second["created_at"]))["items"]) == 1


async def test_a_run_can_be_cancelled_until_it_ends(stack):
    sync = await stack.published()
    path = f"/runs/{(await stack.start(sync))['id']}"
    refused(await stack.api.post(f"{path}/approve"), 409, "run_not_held")
    assert (await stack.post(f"{path}/cancel"))["status"] == "cancelled"
    assert (await stack.post(f"{path}/cancel"))["status"] == "cancelled"
    refused(await stack.api.post(f"/runs/{(await stack.run(sync))['id']}/cancel"), 409, "run_finished")


async def test_a_held_run_shows_why_and_its_approval_is_audited(stack):
    stack.shop.seed_customers(10, subscribed=1)
    held = await stack.run(await stack.published(limits={"max_writes": 3}))
    assert (held["status"], held["hold"]["kind"]) == ("held", "spend_cap")
    assert (await stack.finish(await stack.post(f"/runs/{held['id']}/approve")))["status"] == "succeeded"
    [entry] = (await stack.get("/audit-log", action="run.approved"))["items"]
    assert entry["subject_id"] == held["id"]


async def test_a_waiting_run_says_why_and_until_when(stack):
    sync = await stack.published()
    stack.shop.fault("unavailable", times=None)
    await stack.start(sync)
    await stack.drain()
    [run] = await stack.runs(sync)
    assert run["status"] == "waiting" and run["wait_reason"] and run["wait_until"] > run["started_at"]
    assert run["attempts"][0]["error"]["code"] == "source_unreadable"


async def test_a_suspended_workspaces_syncs_do_not_run(stack):
    stack.shop.add_customer()
    await stack.published(schedule={"every_seconds": 900})
    ok(await stack.operator.patch(stack.path, json={"suspended": True}))
    await stack.drain()
    assert stack.brevo.members(stack.list_id) == []
    ok(await stack.operator.patch(stack.path, json={"suspended": False}))
    await stack.drain()
    assert len(stack.brevo.members(stack.list_id)) == 1


async def test_deleting_a_workspace_leaves_nothing_of_it_and_all_of_another(stack):
    async def counts():
        shared = {"key_proof", "heartbeats", "buckets", "usage"}
        names = [name for name in SQLModel.metadata.tables if name not in shared]
        return {name: await stack.rt.db.pool.fetchval(f"SELECT count(*) FROM {name}") for name in names}

    stack.shop.seed_customers(5, subscribed=1)
    await stack.run(await stack.published())
    before = await counts()
    other = await stack.new_workspace()
    await other.run(await other.published())
    assert (await counts())["ledger"] == 2 * before["ledger"] > 0
    ok(await stack.client(other.key).delete(other.path), 204)
    assert await counts() == before
    refused(await other.api.get("/syncs"), 401)
