"""The manual's `syncward` commands and files, as they stand in its pages."""

import shlex
from pathlib import Path

import pytest

from tests.support.manual import ROOT, blocks
from tests.support.rest_api import rest_api
from tests.support.stack import ok
from tests.support.warehouse import warehouse  # noqa: F401

GUIDE = "docs/engineer-guide.md"


@pytest.fixture
def typed(stack, cli, tmp_path, monkeypatch):
    """Runs each line of a block in an empty folder, and gives what they printed. Each must exit 0."""
    monkeypatch.chdir(tmp_path)

    async def run(block):
        printed = ""
        for line in block.splitlines():
            command, _, file = line.partition(" > ")
            program, *arguments = shlex.split(command, comments=True)
            assert program == "syncward"
            output = (await cli.working(*arguments)).stdout
            await stack.drain()
            if file:
                write(file, output)
            printed += output
        return printed

    return run


def write(file, text):
    Path(file).parent.mkdir(parents=True, exist_ok=True)
    Path(file).write_text(text)


def edit(file, old, new):
    assert old in Path(file).read_text()
    Path(file).write_text(Path(file).read_text().replace(old, new))


async def test_the_engineers_guide_syncs_a_table_to_an_api(stack, cli, typed, warehouse):  # noqa: F811
    create, plan, apply, watch, change = blocks(GUIDE, "sh")
    await warehouse.db.execute("""CREATE TABLE users AS
        SELECT id, id || '@Example.com' email, 'pro' plan FROM generate_series(1, 20) id""")
    ok(await stack.operator.delete(stack.path))
    cli.env |= {
        "SYNCWARD_API_KEY": stack.rt.settings.admin_token.get_secret_value(),
        "WAREHOUSE_PASSWORD": warehouse.secret["password"],
        "CRM_TOKEN": "t0ken",
        "SLACK_WEBHOOK_URL": stack.sandbox.receiver_url("slack"),
    }
    await typed(create)
    for text in blocks(GUIDE, "yaml"):
        write(text.splitlines()[0].removeprefix("# "), text)
    config = "".join(f"  {name}: {value}\n" for name, value in warehouse.config.items())
    edit(
        "setup/connections/warehouse.yaml",
        "  host: db.example.com\n  database: shop\n  user: reader\n",
        config,
    )
    async with rest_api() as api:
        edit("setup/connections/crm.yaml", "https://crm.example.com", api.url)
        sync = "setup/syncs/users.yaml"
        for good, bad, expected in [
            ("SELECT id, email, plan FROM users", "DELETE FROM users RETURNING *", ":6: rule.source.query: "),
            (
                '{id}"}\n    delete',
                '{di}"}\n    delete',
                ":10: rule.destination.request.path: `di`",
            ),
        ]:
            edit(sync, good, bad)
            assert sync + expected in (await cli("apply", "setup", "--yes", exits=2)).stderr
            edit(sync, bad, good)
        assert "4 to create" in await typed(plan) and not api.stored

        await typed(apply)
        assert len(api.stored) == 20 and api.seen[0].headers["Authorization"] == "Bearer t0ken"
        assert "healthy" in await typed(watch)

        edit(sync, "plan: plan", "plan: plan | upper")
        assert "change 20" in await typed(change)

        await warehouse.db.execute("DELETE FROM users WHERE id > 1")
        await cli.working("run", "Users", exits=4)
        assert len(await cli.json("records", "Users", "--waiting")) == 19 and len(api.stored) == 20
        await typed("syncward approve Users")
    assert api.stored == {"/api/users/1": {"email": "1@example.com", "plan": "PRO"}}


@pytest.fixture
async def buyers(stack):
    stack.shop.add_customer(email="ann@example.com")
    sync = await stack.published(name="Buyers", schedule={"every_seconds": 900})
    await stack.drain()
    return sync


async def test_the_command_lines_page_explains_a_record_and_applies_its_export(stack, typed, buyers):
    watch, files = blocks("docs/cli.md", "sh")
    assert "delivered" in await typed(watch)
    await typed(files)
    assert (await stack.sync(buyers))["version"] == 1


async def test_the_set_ups_page_applies_its_export_without_a_change(typed, buyers):
    [commands], [workspace] = blocks("docs/setup.md", "sh"), blocks("docs/setup.md", "yaml")
    assert (await typed(commands)).count("\n4 unchanged.") == 2
    # tests/cli/test_folders.py applies that file.
    example = (ROOT / "examples/setup/workspaces/store-01/workspace.yaml").read_text()
    assert workspace == example
