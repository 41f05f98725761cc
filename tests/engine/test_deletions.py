"""What a whole read did not meet is looked for, by the run that read and under its guard."""

from app.engine.run.runner import Runner
from tests.support.scenes import abandoned_import, from_csv, succeeds, upload
from tests.support.shops import exact, to_receiver


async def test_a_superseded_run_marks_nothing(stack, monkeypatch):
    source = await from_csv(stack, "id,first_name\n1,a\n2,b\n")
    sync, _ = await to_receiver(stack, source=source)
    await succeeds(stack, sync)
    other = await stack.connect("http", config={"url": stack.sandbox.receiver_url("other")})
    take = Runner._take

    async def republished_first(self, records, position, *rest):
        if position and position.ended:
            monkeypatch.setattr(Runner, "_take", take)
            rule = (await stack.sync(sync))["rule"] | {"destination": {"connection_id": other["id"]}}
            (await stack.api.patch(f"/syncs/{sync['id']}", json={"rule": rule})).raise_for_status()
            await stack.publish(sync)
        await take(self, records, position, *rest)

    monkeypatch.setattr(Runner, "_take", republished_first)
    await stack.run(sync)
    await stack.drain()
    left = await stack.rt.db.pool.fetch("SELECT key, cause FROM rechecks")
    run = await stack.run(sync)
    assert (left, run["status"]) == ([], "succeeded")


async def test_a_run_that_starts_again_forgets_what_it_had_met(stack):
    source = await from_csv(stack, "id,first_name\n1,a\n2,b\n3,c\n")
    sync, endpoint = await to_receiver(stack, source=source, limits={"max_writes": 3})
    await succeeds(stack, sync)
    await upload(stack, source, "id,first_name\n4,d\n5,e\n6,f\n1,A\n2,B\n3,C\n")
    run = await stack.run(sync)
    assert run["status"] == "held"
    await upload(stack, source, "id,first_name\n4,d\n5,e\n6,f\n1,A\n2,B\n")
    await stack.post(f"/runs/{run['id']}/approve")
    assert (await stack.finish(run))["status"] == "succeeded"
    assert endpoint.state()["2"] == {"name": "B"}
    assert "3" not in endpoint.state()


async def test_the_guard_counts_deletions_with_the_removals_by_the_filter(stack):
    def file(rows):
        return "id,first_name\n" + "".join(f"{n},{name}\n" for n, name in rows)

    source = await from_csv(stack, file((n, "in") for n in range(500)))
    sync, endpoint = await to_receiver(stack, source=source, filter="first_name == 'in'")
    await succeeds(stack, sync)
    await upload(stack, source, file((n, "out" if n < 180 else "in") for n in range(90, 500)))
    endpoint.fault("status", status=503)
    run = await stack.start(sync)
    await stack.drain()
    await stack.advance(5)
    await stack.drain()
    await stack.advance(700)
    run = await stack.finish(run)
    assert (run["status"], len(endpoint.state())) == ("held", 500)
    assert run["hold"]["would_remove"] == 180


async def test_a_sweep_finds_a_deletion_among_the_pending_writes_that_it_took_over(stack):
    sync, people = await abandoned_import(stack)
    stack.shop.delete_customer(people["person0@example.com"])
    sweep = await stack.start(sync, "sweep")
    await stack.advance(1200)
    assert (await stack.finish(sweep))["counts"]["removed"] == 1
    assert exact(stack)
