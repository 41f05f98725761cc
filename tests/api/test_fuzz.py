"""Seeded junk through HTTP, under a cap on memory and time. Each reply is a success or a clear refusal."""

import asyncio
import base64
import hmac
import json
import random
import resource
import sys
import time
from collections import Counter
from pathlib import Path

import pytest

from app.core import signing
from tests.support.hooks import PUSH_SECRET, SHOP_SECRET, listening_shop, push_connection
from tests.support.stack import ok, refused
from tests.support.tenant import furnish, operations

MORE_MEMORY = 1024**3
CPU_SECONDS_A_CASE = 5

NASTY = [
    *(
        b"\x00",
        b"\\u0000",
        b"\\ud800",
        b"\xed\xa0\x80",
        b"\xff",
        b"\xef\xbb\xbf",
        b"\xff\xfe",
        "é😀\u202e".encode(),
    ),
    *(
        b'"',
        b"'",
        b"\\",
        b",",
        b";",
        b"\r",
        b"\n",
        b"[",
        b"{",
        b"(",
        b"null",
        b"NaN",
        b"1e999",
        b"-0",
        b"9" * 5000,
    ),
]
VALUES = [
    None,
    True,
    -1,
    2**63,
    1e308,
    "",
    "\x00",
    "\ud800",
    "a" * 5000,
    [],
    [[]],
    {},
    {"\x00": 1},
    "0001-01-01",
]


def mutated(dice, data):
    for _ in range(dice.randint(1, 3)):
        at = dice.randint(0, len(data))
        data = data[:at] + dice.choice([b"", *NASTY]) + data[at + dice.choice([0, 0, 1, 5]) :]
    return data


def reshaped(dice, value):
    """Still JSON, with one part replaced."""
    if not value or not isinstance(value, dict | list) or dice.random() < 0.1:
        return dice.choice(VALUES)
    value = value.copy()
    place = dice.choice(list(value) if isinstance(value, dict) else range(len(value)))
    value[place] = reshaped(dice, value[place])
    return value


def json_cases(dice, value, count):
    for _ in range(count):
        yield mutated(dice, json.dumps(value).encode())
        yield json.dumps(reshaped(dice, value)).encode()


@pytest.fixture
def dice():
    return random.Random(1)


@pytest.fixture
def capped():
    """Past the cap an allocation raises MemoryError, which would show as a 500. Only Linux enforces it."""
    before = resource.getrlimit(resource.RLIMIT_DATA)
    if sys.platform == "linux" and before[0] == resource.RLIM_INFINITY:
        used = int(Path("/proc/self/statm").read_text().split()[5]) * resource.getpagesize()
        resource.setrlimit(resource.RLIMIT_DATA, (used + MORE_MEMORY, before[1]))
    yield
    resource.setrlimit(resource.RLIMIT_DATA, before)


@pytest.fixture
def judge(confined, capped):
    seen = Counter()

    async def judge(case, call):
        started = time.process_time()
        response = await asyncio.wait_for(call, 60)
        assert time.process_time() - started < CPU_SECONDS_A_CASE, case[:200]
        assert response.is_success or response.status_code in (413, 422), (case[:200], response.text)
        if not response.is_success:
            assert 20 < len(refused(response, response.status_code)["detail"]) < 2000, case[:200]
        seen[response.is_success] += 1
        return response

    yield judge
    assert seen[True] and seen[False], "The cases should reach both sides of the checks."


async def test_pushed_batches(stack, judge, dice):
    connection_id = await push_connection(stack)
    batch = {
        "records": [{"id": 1, "email": "a@example.com", "_version": "2024-01-01T00:00:00Z", "tags": ["a"]}]
    }
    large = [b"[" * 1_000_000, b'{"records": [' + b"{}," * 2_000_000 + b"{}]}", b" " * 9_000_000, b""]
    for number, body in enumerate([*json_cases(dice, batch, 50), *large]):
        headers = {"webhook-id": str(number), "webhook-timestamp": str(int(stack.rt.clock.time()))}
        signed = ".".join(headers.values()).encode() + b"." + body
        signature = hmac.digest(base64.b64decode(PUSH_SECRET.removeprefix("whsec_")), signed, "sha256")
        headers["webhook-signature"] = f"v1,{base64.b64encode(signature).decode()}"
        await judge(body, stack.anonymous.post(f"/v1/hooks/{connection_id}", content=body, headers=headers))
    for _ in range(30):
        headers = signing.sign(PUSH_SECRET, "id", stack.rt.clock.now(), b"{}")
        name = dice.choice(list(headers))
        headers[name] = b"x" + mutated(dice, headers[name].encode()).translate(None, b"\x00\r\n") + b"x"
        refused(await stack.anonymous.post(f"/v1/hooks/{connection_id}", content=b"{}", headers=headers), 401)


async def test_shopify_webhooks(stack, judge, dice):
    path, customer = await listening_shop(stack), stack.shop.add_customer()
    await stack.published()
    for topic in ("customers/update", "customers/data_request", "customers/redact"):
        message = stack.shop.webhook(topic, customer)
        headers = {name.lower(): value for name, value in message["headers"].items()}
        del headers["x-shopify-webhook-id"]
        for body in [*json_cases(dice, json.loads(message["body"]), 15), b'{"a":' * 1_000_000]:
            signature = hmac.digest(SHOP_SECRET["webhook_secret"].encode(), body, "sha256")
            headers["x-shopify-hmac-sha256"] = base64.b64encode(signature)
            await judge(body, stack.anonymous.post(path, content=body, headers=headers))
    await stack.drain()


async def test_paging_cursors(stack, judge, dice):
    ids = await furnish(stack)
    now, key = "2024-01-01T00:00:00Z", ids["sync_id"]
    for one in operations():
        if "cursor" in [part["name"] for part in one.spec.get("parameters", ())] and "{kind}" not in one.path:
            for shape in ([now, key], [now, "00"], [1], [1, key]):
                for text in [json.dumps(shape).encode(), *json_cases(dice, shape, 1)]:
                    cursor = base64.urlsafe_b64encode(text[:3000]).decode()
                    await judge(text, stack.operator.get(one.path.format(**ids), params={"cursor": cursor}))


async def test_expressions(stack, judge, dice):
    file = (await stack.connect("csv"))["id"]
    ok(await stack.api.put(f"/connections/{file}/file", content="id,name,total\n1,Test,9.50\n2,,\n"))
    endpoint = (await stack.connect("http", config={"url": stack.sandbox.receiver_url("out")}))["id"]
    rule = {"source": {"connection_id": file, "key": "id"}, "destination": {"connection_id": endpoint}}
    path = f"/syncs/{(await stack.create_sync(rule=rule))['id']}"
    seeds = [b"name | trim ~ ' x'", b"total * 2 > 1 and name in ['a', 'b']", b"{'a': [id, total / 3]}"]
    cases = [mutated(dice, dice.choice(seeds)).decode(errors="surrogateescape") for _ in range(60)]
    cases += [
        "'\\x00'",
        "'\\ud800'",
        "{'\\ud800': 1}",
        "name['\\ud800']",
        "1e999",
        "1 / 0",
        "9 ** 9 ** 9 ** 9",
    ]
    cases += [
        "name * 10000000000",
        "[id] * 10000000000",
        "(" * 900 + "1" + ")" * 900,
        "-" * 1900 + "1",
        "9" * 1900,
    ]
    cases += ["name" + " | replace('', 'aaaaaaaaaa')" * 40, "name.__class__", "total | round(1000000000)"]
    for case in cases:
        for part in ({"filter": case}, {"mapping": {"value": case}}):
            saved = await judge(case, stack.api.patch(path, content=json.dumps({"rule": rule | part})))
            if saved.is_success:
                await judge(case, stack.api.post(f"{path}/preview"))


async def test_csv_uploads(stack, judge, dice):
    path = f"/connections/{(await stack.connect('csv'))['id']}"
    table = b'id,email,joined,total\r\n1,a@example.com,2024-01-31,"1,200.50"\r\n2,"b ""x""",2024-02-01,3\r\n'
    cases = [mutated(dice, table) for _ in range(60)] + [dice.randbytes(2000) for _ in range(5)]
    cases += [b"", b"," * 2_000_000, b'"' * 2_000_001, b"id\n" + b"a" * 5_000_000, b"\x00" * 100_000]
    cases += ["id\n\ud800\n".encode("utf-16", "surrogatepass"), b"id\n+2AA-\n", b"id\n\\ud800\\x00\n"]
    for body in cases:
        if (await judge(body, stack.api.put(f"{path}/file", content=body))).is_success:
            await judge(
                body, stack.api.post(f"{path}/fields", json={"end": "source", "options": {"key": "id"}})
            )
    for encoding in ("utf-7", "unicode_escape", "zlib", "rot13", "idna", "punycode", "undefined", "../x"):
        for body in cases[-2:]:
            await judge(body, stack.api.put(f"{path}/file", content=body, params={"encoding": encoding}))
