import re

import pytest
import yaml
from httpx import ASGITransport, AsyncClient
from prometheus_client.parser import text_string_to_metric_families

from app.main import create_app
from tests.support.databases import execute, name_of
from tests.support.links import ADMIN_TOKEN
from tests.support.manual import ROOT, blocks
from tests.support.stack import refused


async def scrape(client):
    response = await client.get("/metrics")
    assert response.status_code == 200
    return {
        (
            sample.name.removeprefix("syncward_"),
            *(value for _, value in sorted(sample.labels.items())),
        ): sample.value
        for family in text_string_to_metric_families(response.text)
        for sample in family.samples
    }


async def test_metrics_follow_a_run_and_name_no_tenant(stack):
    stack.shop.seed_customers(4, subscribed=1)
    await stack.post(
        "/channels", kind="webhook", url=stack.sandbox.receiver_url("c"), events=["run.finished"]
    )
    run = await stack.start(await stack.published())
    await stack.advance(10)
    before = await scrape(stack.operator)
    assert before["queue_depth",] == before["unfinished_runs", "manual", "queued"] == 1
    assert before["queue_oldest_seconds",] >= 10

    counts = (await stack.finish(run))["counts"]
    await stack.anonymous.get(f"/nowhere/{stack.workspace_id}")
    after = await scrape(stack.operator)

    def rise(*series):
        return after[series] - before.get(series, 0)

    assert rise("runs_total", "manual", "succeeded") == rise("run_start_lag_seconds_count") == 1
    assert rise("run_start_lag_seconds_sum") >= 10
    assert rise("records_total", "delivered") == counts["delivered"] > 0
    assert rise("http_requests_total", "GET", "none", "404") == 1
    assert (after["queue_depth",], after["notification_backlog", "first"]) == (0, 1)
    assert not re.search(r"[0-9a-f]{8}-[0-9a-f]{4}", str(after))

    served = set(re.findall(r"syncward_\w+", (await stack.operator.get("/metrics")).text))
    [group] = yaml.safe_load((ROOT / "examples/prometheus-rules.yaml").read_text())["groups"]
    named = " ".join(rule["expr"] for rule in group["rules"]) + (ROOT / "docs/monitoring.md").read_text()
    assert set(re.findall(r"syncward_\w+", named)) <= served


@pytest.mark.settings(role="worker")
async def test_a_worker_serves_metrics_even_without_its_database(rt, postgres_server, database):
    async with AsyncClient(transport=ASGITransport(create_app(rt)), base_url="http://worker") as client:
        refused(await client.get("/metrics"), 401)
        client.headers["Authorization"] = f"Bearer {ADMIN_TOKEN}"
        refused(await client.get("/v1/workspaces"), 404)
        assert (await scrape(client))["database_up",] == 1
        await execute(postgres_server, f"ALTER DATABASE {name_of(database)} ALLOW_CONNECTIONS false")
        await rt.db.pool.expire_connections()
        assert (await scrape(client))["database_up",] == 0


async def test_lag_counts_from_when_a_run_was_due_also_before_it_is_queued(stack):
    await stack.published(schedule={"every_seconds": 900})
    await stack.advance(100)
    before = await scrape(stack.operator)
    assert before["queue_depth",] == 0 and before["queue_oldest_seconds",] >= 100
    await stack.drain()
    lag = "run_start_lag_seconds_sum"
    assert (await scrape(stack.operator))[lag,] - before[lag,] >= 100


async def test_the_manuals_scrape_job_is_let_in(stack):
    [example] = blocks("docs/monitoring.md", "yaml")
    settings = yaml.safe_load(example)
    [job] = settings["scrape_configs"]
    # The defaults are Prometheus's.
    path, scheme = job.get("metrics_path", "/metrics"), job["authorization"].get("type", "Bearer")
    async with AsyncClient(base_url=stack.url, trust_env=False) as prometheus:
        response = await prometheus.get(path, headers={"Authorization": f"{scheme} {ADMIN_TOKEN}"})
    assert response.status_code == 200 and "syncward_" in response.text
    assert [(ROOT / "examples" / name).is_file() for name in settings["rule_files"]] == [True]
