import asyncio
import json
import re
from contextlib import closing
from pathlib import Path
from urllib.parse import urljoin

from jsonschema import Draft202012Validator

from app.api.spec.examples import BODIES
from app.api.spec.outgoing import EVENTS
from tests.support.shops import to_receiver
from tests.support.stack import ok
from tests.support.tenant import document, operations
from tests.support.watching import Watching

ROOT = Path(__file__).parents[2]


def validate(operation, body):
    [media] = operation["requestBody"]["content"].values()
    Draft202012Validator(media["schema"] | {"components": document()["components"]}).validate(body)


def test_the_openapi_file_is_current():
    current = json.loads((ROOT / "openapi/openapi.json").read_text()) == document()
    assert current, "Run `make openapi`."


def test_every_body_has_examples_that_fit_its_schema():
    with_bodies = [one for one in operations() if "requestBody" in one.spec]
    assert {one.id for one in with_bodies} == set(BODIES)
    for one in with_bodies:
        for example in one.examples():
            validate(one.spec, example)


def test_every_operation_has_its_own_id_and_fails_with_problem_documents():
    assert len({one.id for one in operations()}) == len(operations())
    errors = document()["components"]["responses"]
    assert all(list(error["content"]) == ["application/problem+json"] for error in errors.values())
    for one in operations():
        for status, response in one.spec["responses"].items():
            assert status[0] in "23" or response["$ref"].rpartition("/")[2] in errors


async def test_a_url_too_long_for_the_server_gets_a_documented_refusal(stack):
    reader, writer = await asyncio.open_connection("127.0.0.1", stack.api.base_url.port)
    with closing(writer):
        writer.write(b"GET /v1/me?%b HTTP/1.1\r\nHost: localhost\r\n\r\n" % (b"x" * 66_000))
        head = await reader.readuntil(b"\r\n\r\n")
    assert head.startswith(b"HTTP/1.1 400") and b"content-type: application/problem+json" in head
    assert all("400" in one.spec["responses"] for one in operations())


def test_every_error_code_in_the_source_is_in_the_document():
    source = "".join(
        path.read_text() for part in ("api", "services") for path in ROOT.glob(f"app/{part}/**/*.py")
    )
    raised = set(re.findall(r'Problem\(\s*(4(?!05)\d\d|5\d\d),\s*"(\w+)"', source))
    errors = document()["components"]["responses"]
    assert len(raised) > 10
    assert {
        (status, code) for status, code in raised if code not in errors[f"Error{status}"]["description"]
    } == set()


def test_a_runs_error_lists_the_codes_of_the_manual():
    section = (ROOT / "docs/recovery.md").read_text().split("## By error code")[1].split("\n## ")[0]
    described = document()["components"]["schemas"]["RunError"]["properties"]["code"]["description"]
    assert set(re.findall(r"`(\w+)`", described)) == set(re.findall(r"^\| `(\w+)`", section, re.MULTILINE))


async def test_what_is_sent_out_fits_the_documents_webhooks(stack):
    watching = Watching(stack)
    channel = await watching.channel(events=[name for name in EVENTS if name != "channel.test"])
    await stack.post(f"/channels/{channel['id']}/test")
    stack.shop.seed_customers(3)
    sync, receiver = await to_receiver(stack, policy={"pause_after_failures": 1})
    receiver.fault("status", status=404)
    await stack.run(sync)
    await watching.check("paused")
    await stack.run(await stack.publish(sync))
    await watching.flush()

    webhooks = document()["webhooks"]
    events = [request["json"] for request in watching.endpoint().requests()]
    assert {event["type"] for event in events} == set(EVENTS)
    for event in events:
        validate(webhooks[event["type"]]["post"], event)
    validate(webhooks["records"]["post"], receiver.requests()[-1]["json"])


async def test_the_docs_page_loads_only_files_of_ours(stack):
    page = await stack.anonymous.get("/docs")
    assert page.headers["content-security-policy"].startswith("default-src 'self';")
    links = [urljoin(str(page.url), link) for link in re.findall(r'(?:src|href)="(.*?)"', page.text)]
    assert len(links) == 4 and all(link.startswith(stack.url) for link in links)
    for link in links:
        assert (await stack.anonymous.get(link)).status_code == 200
    assert ok(await stack.anonymous.get("/openapi.json")) == document()
