"""Schemathesis over every operation, seeded. `API_FUZZ_EXAMPLES=200 pytest -s` runs it at length."""

import asyncio
import os
import socket
from collections import Counter

import pytest
import requests
import schemathesis
from hypothesis import HealthCheck, Phase, given, seed, settings
from hypothesis import strategies as st
from schemathesis import GenerationMode
from schemathesis.checks import CHECKS, load_all_checks
from schemathesis.core.failures import FailureGroup

from tests.support.hooks import push_connection
from tests.support.tenant import document, furnish, operations

EXAMPLES = int(os.environ.get("API_FUZZ_EXAMPLES", 6))
CHECK_NAMES = [
    "not_a_server_error",
    "status_code_conformance",
    "content_type_conformance",
    "response_headers_conformance",
    "response_schema_conformance",
]


def aim(case, ids):
    """Made-up ids would stop nearly every call at a 404."""
    case.path_parameters = {name: ids[name] for name in case.path_parameters or {}}
    rule = case.body.get("rule") if isinstance(case.body, dict) else None
    for side in ("source", "destination"):
        if isinstance(rule, dict) and isinstance(rule.get(side), dict):
            rule[side]["connection_id"] = ids[side]


def exercise(operation, session, url, ids, statuses, failures):
    modes = (GenerationMode.POSITIVE, GenerationMode.NEGATIVE)
    checks = CHECKS.get_by_names(CHECK_NAMES)

    @seed(1)
    @settings(
        max_examples=EXAMPLES,
        deadline=None,
        database=None,
        phases=[Phase.generate],
        suppress_health_check=list(HealthCheck),
    )
    @given(st.one_of([operation.as_strategy(generation_mode=mode) for mode in modes]), st.integers(0, 9))
    def call(case, die):
        if die < 9:
            aim(case, ids)
        response = case.call(base_url=url, session=session, allow_redirects=False, timeout=30)
        statuses[response.status_code] += 1
        try:
            case.validate_response(response, checks=checks)
        except FailureGroup as found:
            failures.setdefault(operation.label, found.message[:2000])

    call()


async def test_no_reply_is_a_5xx_or_outside_the_schema(confined):
    ids = await furnish(confined)
    own_connection = {
        "upload_file": {"connection_id": (await confined.connect("csv"))["id"]},
        "receive_hook": {"connection_id": await push_connection(confined)},
    }
    load_all_checks()
    schema = schemathesis.openapi.from_dict(document())
    schema.config.generation.update(with_security_parameters=False)
    statuses, failures = Counter(), {}
    with requests.Session() as session:
        session.trust_env = False
        session.headers["Authorization"] = confined.operator.headers["Authorization"]
        for one in operations():
            aimed = ids | own_connection.get(one.id, {})
            arguments = schema[one.path][one.method], session, confined.url, aimed, statuses, failures
            await asyncio.to_thread(exercise, *arguments)
    print(f"{statuses.total()} cases: {dict(sorted(statuses.items()))}")
    assert not failures, "\n\n".join(f"{label}: {text}" for label, text in failures.items())
    assert min(statuses[200], statuses[422]) > len(operations()) / 2


@pytest.mark.parametrize("host", ["127.0.0.1", "localhost"])
async def test_a_confined_service_reaches_no_other_server(confined, host):
    with socket.create_server(("127.0.0.1", 0)) as other:
        port = other.getsockname()[1]
        config = {"host": host, "port": port, "database": "test", "user": "test"}
        await confined.api.post("/connections", json={"kind": "postgres", "name": "Test", "config": config})
        channel = await confined.api.post(
            "/channels", json={"kind": "webhook", "url": f"http://{host}:{port}"}
        )
        assert channel.is_success == (host != "localhost")
        if channel.is_success:
            assert (await confined.post(f"/channels/{channel.json()['id']}/test"))["state"] == "failed"
        other.setblocking(False)
        with pytest.raises(BlockingIOError):
            other.accept()
