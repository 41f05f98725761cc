"""The sandbox in its own process."""

import subprocess
import sys

import httpx
import pytest

from app.sandbox.control import SandboxError, SandboxProcess


@pytest.fixture(scope="module")
def process():
    with SandboxProcess() as process:
        yield process


def test_what_is_steered_is_what_is_served(process):
    process.call("shopify", "acme", "seed_customers", n=7)
    process.call("shopify", "acme", "configure", name="Acme")
    response = httpx.post(
        f"{process.shopify_url.format(shop='acme')}/admin/api/2026-10/graphql.json",
        json={"query": "{ shop { name } customersCount { count } }"},
        headers={"X-Shopify-Access-Token": "shpat_acme"},
        trust_env=False,
        timeout=60,
    )
    assert response.json()["data"] == {"shop": {"name": "Acme"}, "customersCount": {"count": 7}}
    assert len(process.call("shopify", "acme", "customers")) == 7
    assert process.call("shopify", "acme", "sent_webhooks") == []


def test_all_three_systems_are_mounted_and_steerable(process):
    process.call("brevo", "key", "fault", kind="status", status=502)
    process.call("receiver", "hook", "fault", kind="status", status=503)
    with httpx.Client(trust_env=False, timeout=60) as client:
        assert client.get(f"{process.brevo_url}/account", headers={"api-key": "key"}).status_code == 502
        assert client.post(process.receiver_url("hook"), json={}).status_code == 503


@pytest.mark.parametrize(
    ("system", "method", "arguments", "cause"),
    [
        ("stripe", "customers", {}, "Unknown system"),
        ("shopify", "_next_id", {}, "Unknown method"),
        ("shopify", "add_customer", {"emial": "a@example.com"}, "emial"),
        ("shopify", "add_customer", {"email_state": "YES"}, "SUBSCRIBED"),
        ("shopify", "add_customer", {"tags": "vip"}, "tags cannot be"),
        ("shopify", "add_customer", {"updated_at": None}, "updated_at cannot be"),
        ("shopify", "configure", {"latency": "slow"}, "latency"),
        ("shopify", "configure", {"latenzy": 1}, "latenzy"),
        ("shopify", "delete_order", {"id": "gid://shopify/Order/1"}, "no order"),
        ("shopify", "configure", {"plan": "gold"}, "Unknown plan"),
        ("shopify", "fault", {"kind": "gremlins"}, "Unknown fault"),
    ],
)
def test_a_bad_call_names_its_cause_and_changes_nothing(process, system, method, arguments, cause):
    with pytest.raises(SandboxError, match=cause):
        process.call(system, "untouched", method, **arguments)
    assert process.call("shopify", "untouched", "customers") == []


def test_a_sandbox_does_not_outlive_its_parent():
    command = [sys.executable, "-m", "app.sandbox", "--until-stdin-closes"]
    ended = subprocess.run(command, input="", capture_output=True, text=True, timeout=60, check=True)
    assert ended.stdout.startswith("http://127.0.0.1:")
