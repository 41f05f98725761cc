import asyncio
import threading
from decimal import Decimal
from email.utils import formatdate

import pytest
from pydantic import ValidationError

from app.connectors.http import CONNECTOR
from app.connectors.http.batches import MAX_REQUEST_BYTES, PROBES, SPLITS
from app.connectors.http.replies import rejections
from app.contract import Invalid, Retry, Stop, Wait, Write, to_json
from app.core.signing import new_secret, verify
from app.kit.testing import linked
from tests.support.clock import skip_timers
from tests.support.shops import until

SECRET = {"signing_secret": new_secret(), "headers": {"Authorization": "Bearer synthetic"}}


@pytest.fixture
def endpoint(sandbox):
    return sandbox.receiver.get("crm")


@pytest.fixture
async def link(sandbox, settings, clock):
    async with linked(CONNECTOR, {"url": sandbox.receiver_url("crm")}, SECRET, settings, clock) as link:
        yield link


@pytest.fixture
def destination(link):
    return CONNECTOR.destination(link, CONNECTOR.destination_options(batch_size=1000))


def upserts(count, **data):
    return [Write(f"key-{n}", str(n), 1, "upsert", data, to_json(data)) for n in range(count)]


def states(writes):
    return [write.outcome and write.outcome.state for write in writes]


async def test_live_check_posts_nothing_and_shows_no_path(link, endpoint, settings, clock):
    account = await CONNECTOR.identify(link)
    assert (account.identity, account.label.count("/"), endpoint.requests()) == (link.config.url, 2, [])
    closed = settings.model_copy(update={"allow_networks": ()})
    with pytest.raises(Invalid, match="private, loopback"):
        async with linked(CONNECTOR, {"url": link.config.url}, {}, closed, clock):
            pass


@pytest.mark.parametrize(
    "headers", [{"A": "b\r\nC: d"}, {"A": "b\n"}, {"A: b": "c"}, {"HOST": "a"}, {"Webhook-Id": "a"}]
)
def test_header_that_would_change_the_request_is_refused(headers):
    with pytest.raises(ValidationError):
        CONNECTOR.secret(headers=headers)


async def test_batch_is_signed_and_confirmed(destination, endpoint, clock):
    writes = [*upserts(1, total=Decimal("1.10")), Write("key-x", 'a"é', 3, "remove", None, b"")]
    await destination.write(writes)
    (request,) = endpoint.requests()
    assert request["json"]["records"] == [
        {"key": "key-0", "id": "0", "version": 1, "op": "upsert", "data": {"total": "1.10"}},
        {"key": "key-x", "id": 'a"é', "version": 3, "op": "delete", "data": None},
    ]
    assert verify(SECRET["signing_secret"], request["headers"], request["body"].encode(), clock.now())
    assert request["headers"]["authorization"] == "Bearer synthetic"
    assert states(writes) == ["delivered"] * 2


@pytest.mark.parametrize("fault", ["status", "drop", "hang"])
async def test_unanswered_batch_is_in_doubt_and_its_retry_has_the_same_key(
    destination, endpoint, settings, fault
):
    endpoint.fault(fault, when="after")
    writes = upserts(2)
    writing = asyncio.create_task(destination.write(writes))
    if fault == "hang":
        await until(endpoint.held)
        skip_timers(settings.request_timeout_seconds)
    with pytest.raises(Retry):
        await writing
    assert states(writes) == ["in_doubt"] * 2
    await destination.write(writes)
    await destination.write(writes[:1])
    first, again, other = (request["headers"]["idempotency-key"] for request in endpoint.requests())
    assert first == again != other


@pytest.mark.parametrize("status", [401, 403, 404, 410, 307])
async def test_fault_of_the_connection_rejects_no_record(destination, endpoint, link, status):
    endpoint.fault("status", status=status, headers={"Location": link.config.url})
    writes = upserts(2)
    with pytest.raises(Stop, match=str(status)):
        await destination.write(writes)
    assert states(writes) == [None if status > 400 else "in_doubt"] * 2
    assert len(endpoint.requests()) == 1


@pytest.mark.parametrize("as_date", [False, True])
@pytest.mark.parametrize("calls_before", [0, 2])
async def test_retry_after_is_obeyed(destination, endpoint, clock, as_date, calls_before):
    for _ in range(calls_before):
        await destination.write(upserts(1))
    endpoint.fault("rate_limited", seconds=formatdate(clock.time() + 20, usegmt=True) if as_date else 20)
    await destination.write(upserts(1))
    first, second = endpoint.requests()[calls_before:]
    assert second["time"] - first["time"] == pytest.approx(20, abs=0.001)


@pytest.mark.parametrize("seconds", [600, 1])
async def test_long_or_endless_rate_limit_frees_the_worker_with_no_doubt(destination, endpoint, seconds):
    endpoint.fault("rate_limited", times=None, seconds=seconds)
    writes = upserts(1)
    with pytest.raises(Wait):
        await destination.write(writes)
    assert states(writes) == [None]


@pytest.mark.parametrize(
    "entry", ["key-1", "1", 1, {"key": "key-1"}, {"id": 1, "reason": "no a@example.test"}]
)
async def test_rejected_record_is_found_by_key_or_id(destination, endpoint, entry):
    endpoint.fault("status", status=200, body={"rejected": [entry]})
    writes = upserts(3)
    await destination.write(writes)
    assert states(writes) == ["delivered", "rejected", "delivered"]
    assert "@" not in writes[1].outcome.reason


async def test_a_reply_may_begin_with_a_byte_order_mark(destination, endpoint):
    endpoint.fault("status", status=200, body='\ufeff{"rejected": ["1"]}')
    writes = upserts(2)
    await destination.write(writes)
    assert states(writes) == ["delivered", "rejected"]


@pytest.mark.parametrize(
    "body", [{"rejected": 2}, {"rejected": ["who"]}, {"rejected": [{}]}, '{"rejected": [']
)
async def test_rejections_that_cannot_be_followed_confirm_nothing(destination, endpoint, body):
    endpoint.fault("status", status=200, body=body)
    writes = upserts(2)
    with pytest.raises(Retry, match="does not name records"):
        await destination.write(writes)
    assert states(writes) == ["in_doubt"] * 2


@pytest.mark.parametrize("bad", [[77], range(0, 100, 5), range(60)])
async def test_refused_batch_is_split_until_only_bad_records_are_left(destination, endpoint, bad):
    endpoint.refuse(list(bad), 422)
    writes = upserts(100)
    await destination.write(writes)
    assert states(writes) == ["rejected" if n in bad else "delivered" for n in range(100)]
    assert len(endpoint.records()) == 100 - len(bad)


@pytest.mark.parametrize("status", [400, 413])
async def test_endpoint_that_refuses_everything_gets_few_calls(destination, endpoint, status):
    endpoint.fault("status", times=None, status=status, body={"error": "unknown field"})
    writes = upserts(1000)
    await destination.write(writes)
    (outcome,) = {write.outcome for write in writes}
    assert outcome.state == "rejected" and "unknown field" in outcome.reason
    assert len(endpoint.requests()) == SPLITS + PROBES


async def test_size_that_the_endpoint_takes_is_remembered(destination, endpoint):
    endpoint.configure(max_records=30)
    await destination.write(upserts(200))
    endpoint.clear_records()
    await destination.write(upserts(200))
    assert {request["status"] for request in endpoint.requests()} == {200}
    assert len(endpoint.records()) == 200


async def test_no_request_passes_the_cap_on_bytes(destination, endpoint):
    endpoint.configure(light=True, max_bytes=MAX_REQUEST_BYTES)
    writes = upserts(3, text="x" * 3_000_000) + upserts(4, text="x" * MAX_REQUEST_BYTES)[3:]
    await destination.write(writes)
    assert states(writes) == ["delivered"] * 3 + ["rejected"]
    assert endpoint.stats()["requests"] == 2


async def test_probe_sends_no_record_and_fails_while_the_endpoint_does(destination, endpoint):
    endpoint.fault("status", status=503)
    with pytest.raises(Retry):
        await destination.probe()
    await destination.probe()
    assert [request["json"] for request in endpoint.requests()] == [{"records": []}] * 2


@pytest.mark.parametrize(
    ("status", "body"),
    [
        (207, {"results": [{"status": 500}, {"status": 500}]}),
        (207, None),
        (200, {"ok": False}),
        (201, {"success": False, "rejected": []}),
        (200, '{"ok": false, "took": NaN}'),
    ],
)
async def test_a_success_that_reports_a_failure_confirms_nothing(destination, endpoint, status, body):
    endpoint.fault("status", status=status, body=body)
    writes = upserts(2)
    with pytest.raises(Retry, match="reported a failure"):
        await destination.write(writes)
    assert states(writes) == ["in_doubt"] * 2


@pytest.mark.parametrize(("status", "body"), [(207, {}), (200, {"ok": False}), (200, {"success": False})])
async def test_a_failure_that_names_its_records_confirms_the_others(destination, endpoint, status, body):
    endpoint.fault("status", status=status, body=body | {"rejected": ["1"]})
    writes = upserts(2)
    await destination.write(writes)
    assert states(writes) == ["delivered", "rejected"]


@pytest.mark.parametrize("body", [{"ok": True}, {"ok": None}, {"last": {"ok": False}}, "Thanks", None])
async def test_any_other_success_confirms_the_batch(destination, endpoint, body):
    endpoint.fault("status", status=200, body=body)
    writes = upserts(2)
    await destination.write(writes)
    assert states(writes) == ["delivered"] * 2


async def test_230_000_rejections_are_read_in_a_thread(destination, endpoint, monkeypatch):
    threads = []

    def watched(*arguments):
        threads.append(threading.current_thread())
        return rejections(*arguments)

    monkeypatch.setattr("app.connectors.http.destination.rejections", watched)
    listed = [{"id": n % 500, "reason": "no"} for n in range(230_000)]
    endpoint.fault("status", status=200, body={"rejected": listed})
    writes = upserts(1000)
    await destination.write(writes)
    assert states(writes) == ["rejected"] * 500 + ["delivered"] * 500
    assert threads and threading.main_thread() not in threads


async def test_a_check_says_what_was_checked_and_warns_of_a_404(stack, endpoint):
    connection = await stack.connect("http", config={"url": stack.sandbox.receiver_url("crm")})
    assert "Nothing was sent" in connection["details"]["checked"]
    check = f"/connections/{connection['id']}/check"
    for status, warns in ((404, True), (401, True), (503, True), (405, False), (204, False)):
        endpoint.fault("status", status=status)
        details = (await stack.post(check))["details"]
        assert f"HTTP {status}" in details["checked"] and ("warning" in details) == warns
    assert {request["method"] for request in endpoint.requests()} == {"OPTIONS"}
    endpoint.fault("drop", times=None)
    assert (await stack.api.post(check)).status_code == 422
