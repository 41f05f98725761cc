from pathlib import Path

import pytest

from app.client import Api
from app.services.problems import Problem

EXAMPLE = Path(__file__).parents[2] / "examples" / "sync.yaml"


@pytest.fixture
async def file(stack, tmp_path):
    await stack.connect("shopify", name="Shop")
    await stack.connect("brevo", name="Brevo")
    stack.shop.add_customer()
    path = tmp_path / "sync.yaml"
    path.write_text(EXAMPLE.read_text().replace("list_id: 2", f"list_id: {stack.list_id}"))
    return path


def edit(file, old, new):
    assert old in file.read_text()
    file.write_text(file.read_text().replace(old, new))


def patch(stack, path, body):
    api = Api.at(stack.url, stack.key).workspace(stack.workspace_id)
    with api.http:
        api.send("PATCH", path, body)


async def syncs(stack):
    return (await stack.get("/syncs"))["items"]


async def test_the_example_is_published_only_by_the_digest_that_was_planned(stack, cli, file):
    plan = await cli.json("plan", file)
    assert (plan["action"], plan["counts"]["read"]) == ("create", 1)
    assert "--yes" in (await cli("apply", file, exits=2)).stderr
    assert plan["digest"] in (await cli("apply", file, "--digest", "0" * 64, "--yes", exits=2)).stderr
    assert await syncs(stack) == []

    await cli("apply", file, "--digest", plan["digest"])
    (sync,) = await syncs(stack)
    assert (sync["state"], sync["digest"]) == ("active", plan["digest"])
    assert await cli.json("apply", file) == {"action": "none", "sync": sync}


async def test_a_plan_shows_the_changes_and_leaves_the_live_sync_alone(stack, cli, file):
    await cli("apply", file, "--yes")
    before = await syncs(stack), await stack.get("/audit-log")
    edit(file, "> 0", "> 1")
    edit(file, "policy:\n  pause_after_failures: 5\n", "")
    shown = (await cli("plan", file)).stdout
    assert 'rule.filter: "orders_count > 0" -> "orders_count > 1"' in shown
    assert "policy.pause_after_failures: 5 -> null" in shown
    assert (await syncs(stack), await stack.get("/audit-log")) == before

    sync = (await cli.json("apply", file, "--yes"))["sync"]
    assert (sync["state"], sync["version"], sync["policy"]["pause_after_failures"]) == ("active", 2, None)


async def test_apply_does_not_end_a_pause_unasked(stack, cli, file):
    await cli("apply", file, "--yes")
    await cli("pause", "Buyers")
    edit(file, "900", "1800")
    sync = (await cli.json("apply", file, "--yes"))["sync"]
    assert (sync["state"], sync["schedule"]) == ("paused", {"every_seconds": 1800})
    edit(file, "> 0", "> 1")
    assert "--resume" in (await cli("apply", file, "--yes", exits=2)).stderr
    assert "is active, at version 2" in (await cli("apply", file, "--yes", "--resume")).stdout


async def test_a_live_sync_is_untouched_when_its_new_rule_cannot_be_published(stack, cli, file, monkeypatch):
    await cli("apply", file, "--yes")
    before = await syncs(stack), await stack.get("/audit-log")
    edit(file, "> 0", "> 1")

    async def fail(*_, **__):
        raise Problem(424, "vendor_busy", "The vendor is busy.")

    # Before anything is saved, and as the last step of the commit.
    for step in ("_version", "sync_state.activate"):
        with monkeypatch.context() as patched:
            patched.setattr(f"app.services.authoring.publishing.{step}", fail)
            assert "is busy" in (await cli("apply", file, "--yes", exits=3)).stderr
        assert (await syncs(stack), await stack.get("/audit-log")) == before

    await cli("apply", file, "--yes")
    await cli("pause", "Buyers")
    assert "is active, at version 2" in (await cli("resume", "Buyers")).stdout


async def test_what_changes_while_a_person_reads_the_plan_is_not_published(stack, cli, file, monkeypatch):
    (shop,) = (await stack.get("/connections", kind="shopify"))["items"]
    stack.sandbox.shopify.get("other").configure(unlimited=True)
    moved = {"config": {"shop": "other"}, "secret": {"access_token": "shpat_other"}}
    path = f"/connections/{shop['id']}"
    monkeypatch.setattr("app.cli.declared._confirm", lambda *_: patch(stack, path, moved))
    assert "an account has changed" in (await cli("apply", file, exits=2)).stderr
    assert [sync["state"] for sync in await syncs(stack)] == ["draft"]


async def test_a_blocked_plan_changes_nothing(stack, cli, file):
    stack.shop.fault("scope_withdrawn", times=None)
    assert (await cli("plan", file, exits=1)).stdout.count("Blocked: ") == 1
    await cli("apply", file, "--yes", exits=1)
    assert await syncs(stack) == []


@pytest.mark.parametrize("name", ["Café: no", "a\u202e\x1b[2J\nb"])
async def test_an_export_plans_as_no_change(stack, cli, tmp_path, name):
    await stack.published("orders", name=name, schedule={"cron": "0 9 * * 1"}, policy={"auto_resume": False})
    text = (await cli("export", name)).stdout
    assert "connection: shopify" in text and text.replace("\n", "").isprintable()
    (tmp_path / "exported.yaml").write_text(text)
    assert (await cli.json("plan", tmp_path / "exported.yaml"))["action"] == "none"


async def test_what_the_server_refuses_is_shown_at_its_line(cli, file):
    good = file.read_text()
    for old, new, expected in [
        ("orders_count", "order_count", ":14: rule.filter: The source has no field `order_count`"),
        ("last_name | trim", "last_name |", ":18: rule.mapping.LASTNAME: "),
        ("connection: Shop", "connection: Shops", ":8: rule.source.connection: There is no connection"),
        ("stream: customers", "stream: people", ":9: rule.source.stream: "),
        ("every_seconds: 900", "every_seconds: soon", ":22: schedule.every_seconds: "),
        ("policy:", "polcy:", ":23: polcy: "),
    ]:
        file.write_text(good.replace(old, new))
        assert f"{file}{expected}" in (await cli("plan", file, exits=2)).stderr


async def test_an_edit_made_while_a_person_reads_the_plan_is_not_overwritten(stack, cli, file, monkeypatch):
    sync = (await cli.json("apply", file, "--yes"))["sync"]
    path = f"/syncs/{sync['id']}"
    monkeypatch.setattr("app.cli.declared._confirm", lambda *_: patch(stack, path, {"name": "Theirs"}))
    edit(file, "> 0", "> 1")
    assert "edited since" in (await cli("apply", file, exits=2)).stderr
    after = await stack.sync(sync)
    assert (after["name"], after["state"], after["rule"]) == ("Theirs", "active", sync["rule"])


async def test_a_dry_run_counts_the_files_rule_and_changes_nothing(stack, cli, file):
    await stack.advance(2)
    edit(file, "> 0", ">= 0")
    assert "add 1, such as" in (await cli.working("plan", file, "--dry-run")).stdout
    assert await syncs(stack) == [] and stack.brevo.contacts() == []

    sync = (await cli.json("apply", file, "--yes"))["sync"]
    await stack.run(sync)
    edit(file, ">= 0", "> 5")
    assert "remove 1, such as" in (await cli.working("plan", file, "--dry-run")).stdout
    after = await stack.sync(sync)
    assert (after["state"], after["rule"]) == ("active", sync["rule"])
    assert len(stack.brevo.members(stack.list_id)) == 1


async def test_a_list_is_named_and_its_leftovers_can_be_kept(stack, cli, file):
    await cli("apply", file, "--yes")
    other = stack.brevo.create_list("2030")
    edit(file, f"list_id: {stack.list_id}", "list: 2030")
    sync = (await cli.json("apply", file, "--yes", "--leftovers", "keep"))["sync"]
    assert sync["rule"]["destination"]["list_id"] == other
    assert "list: '2030'" in (await cli("export", "Buyers")).stdout
    assert await stack.rt.db.pool.fetchval("SELECT remove FROM former_ledgers") is False
