import asyncio

import pytest


@pytest.fixture
def endpoint(rig):
    return rig.receiver.get("crm")


def record(record_id, version=1, op="upsert"):
    return {"key": f"{record_id}.{version}", "id": record_id, "version": version, "op": op, "data": version}


async def send(rig, *records):
    return await rig.post(f"{rig.root}/receiver/crm", records=records)


async def test_the_state_follows_arrival_or_version(rig, endpoint):
    await send(rig, record("a", 2), record("b"))
    await send(rig, record("a", 1), record("b", 2, "delete"))
    assert (endpoint.state(), endpoint.state(by_version=True)) == ({"a": 1}, {"a": 2})
    assert [landed["key"] for landed in endpoint.records(after=2)] == ["a.1", "b.2"]


async def test_any_webhook_is_recorded_as_it_was_sent(rig, endpoint):
    await rig.http.post(f"{rig.root}/receiver/crm", content='{"text":  "é"}', headers={"Webhook-Id": "1"})
    (seen,) = endpoint.requests()
    assert (seen["body"], seen["json"], seen["status"]) == ('{"text":  "é"}', {"text": "é"}, 200)
    assert seen["headers"]["webhook-id"] == "1"


async def test_a_rejection_costs_one_record_and_a_refusal_the_batch(rig, endpoint):
    endpoint.reject(["a"], "no name")
    endpoint.refuse(["c"], 422)
    answer = await send(rig, record("a"), record("b"))
    assert answer.json() == {"rejected": [{"id": "a", "key": "a.1", "reason": "no name"}]}
    assert (await send(rig, record("d"), record("c"))).status_code == 422
    assert endpoint.state() == {"b": 1}
    endpoint.accept_all()
    await send(rig, record("a"), record("c"))
    assert set(endpoint.state()) == {"a", "b", "c"}


async def test_too_much_or_too_often_is_refused(rig, endpoint):
    endpoint.configure(max_bytes=100, per_second=2)
    assert (await send(rig, record("a"), record("b"))).status_code == 413
    assert (await send(rig, record("a"))).status_code == 200
    throttled = await send(rig, record("b"))
    assert (throttled.status_code, throttled.headers["retry-after"]) == (429, "1")
    rig.now += 1
    endpoint.fault("rate_limited", seconds=7)
    assert (await send(rig, record("b"))).headers["retry-after"] == "7"
    assert endpoint.state() == {"a": 1}


async def test_light_mode_keeps_only_counts_and_peak_concurrency(rig, endpoint):
    endpoint.configure(light=True)
    endpoint.fault("hang", times=None)
    requests = asyncio.gather(*(send(rig, record("a"), record("b")) for _ in range(3)))
    async with asyncio.timeout(60):
        while endpoint.held() < 3:  # noqa: ASYNC110
            await asyncio.sleep(0.005)
    endpoint.clear_faults()
    await requests
    await send(rig, record("c"))
    assert [endpoint.stats()[name] for name in ("batches", "records", "peak_concurrency")] == [4, 7, 3]
    assert endpoint.requests() == endpoint.records() == []
