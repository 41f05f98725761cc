"""A whole set-up as files."""

from pathlib import Path

import pytest

from tests.support.scenes import succeeds, upload
from tests.support.stack import BREVO_KEY, ok
from tests.support.warehouse import warehouse  # noqa: F401

ROOT = Path(__file__).parents[2]
KINDS = ("connections", "channels", "syncs")
SHOP = "name: Shop\nkind: shopify\nconfig: {shop: acme}\nsecret:\n  access_token: ${SHOP_TOKEN}\n"
BREVO = "name: Brevo\nkind: brevo\nsecret:\n  api_key: ${BREVO_KEY}\n"
CHANNEL = "name: Ops\nkind: webhook\nurl: ${HOOK}\n"
SYNC = """name: Buyers
rule:
  source: {connection: Shop, stream: customers}
  destination:
    connection: Brevo
    list: Newsletter
  filter: orders_count > 0
"""


def write(folder, files):
    for name, text in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text)
    return folder


def edit(file, old, new):
    assert old in file.read_text()
    file.write_text(file.read_text().replace(old, new))


def contents(folder):
    return {str(path.relative_to(folder)): path.read_text() for path in folder.rglob("*.yaml")}


def actions(answer):
    steps = [step for workspace in answer["workspaces"] for step in workspace["steps"]]
    return {step["name"]: step["action"] for step in steps if step["action"] != "none"}


async def saved(stack):
    """Every change of anything, in any workspace, leaves an entry."""
    return await stack.rt.db.pool.fetchval("SELECT count(*) FROM audit_log")


def as_operator(cli):
    cli.env["SYNCWARD_API_KEY"] = cli.stack.rt.settings.admin_token.get_secret_value()


@pytest.fixture
def folder(stack, cli, tmp_path):
    stack.shop.add_customer()
    stack.brevo.create_list("Newsletter")
    cli.env |= {
        "SHOP_TOKEN": "shpat_acme",
        "BREVO_KEY": BREVO_KEY,
        "HOOK": stack.sandbox.receiver_url("planted"),
    }
    files = {"connections/shop.yaml": SHOP, "connections/brevo.yaml": BREVO, "channels/ops.yaml": CHANNEL}
    return write(tmp_path / "setup", files | {"syncs/buyers.yaml": SYNC})


async def test_the_example_sets_up_20_workspaces_once_and_exports_as_the_same_set_up(stack, cli, tmp_path):
    ok(await stack.operator.delete(stack.path))
    as_operator(cli)
    secrets, lists = {"SLACK_WEBHOOK_URL": stack.sandbox.receiver_url("planted")}, {}
    for number in (f"{number:02}" for number in range(1, 21)):
        stack.sandbox.shopify.get(f"store-{number}").configure(unlimited=True)
        account = stack.sandbox.brevo.get(f"planted-{number}")
        account.configure(unlimited=True)
        account.create_list("Buyers")
        lists[f"Store {number}"] = account.create_list("Newsletter")
        secrets[f"STORE_{number}_SHOPIFY_TOKEN"] = f"shpat_store-{number}"
        secrets[f"STORE_{number}_BREVO_KEY"] = f"planted-{number}"
    example = ROOT / "examples" / "setup"

    printed = (await cli("apply", example, "--yes", **secrets)).output
    names = {one["id"]: one["name"] for one in await cli.json("workspaces")}
    syncs = ok(await stack.operator.get("/v1/admin/syncs"))["items"]
    assert (len(names), len(syncs), {sync["state"] for sync in syncs}) == (20, 21, {"active"})
    subscribers = {names[sync["workspace_id"]]: sync for sync in syncs if sync["name"] == "Subscribers"}
    assert {name: sync["rule"]["destination"]["list_id"] for name, sync in subscribers.items()} == lists
    assert subscribers["Store 02"]["schedule"] == {"every_seconds": 300}

    before = await saved(stack)
    assert actions(await cli.json("apply", example, "--prune", **secrets)) == {}
    variables = (await cli.json("export", "--folder", tmp_path / "out"))["variables"]
    exported = contents(tmp_path / "out")
    assert "list: Newsletter" in exported["workspaces/store-07/syncs/subscribers.yaml"]
    assert not [secret for secret in secrets.values() if secret in printed + str(exported)]
    renamed = {}
    for name in variables:
        store, what = name[:8], name[9:]
        known = {"SHOP_ACCESS_TOKEN": f"{store}_SHOPIFY_TOKEN", "BREVO_API_KEY": f"{store}_BREVO_KEY"}
        renamed[name] = secrets[known.get(what, "SLACK_WEBHOOK_URL")]
    assert actions(await cli.json("apply", tmp_path / "out", "--prune", **renamed)) == {}
    assert await saved(stack) == before

    (first,) = [id for id, name in names.items() if name == "Store 01"]
    ok(await stack.operator.delete(f"/v1/workspaces/{first}"))
    await cli("apply", tmp_path / "out", "--yes", "-w", "Store 01", **renamed)
    await cli("export", "--folder", tmp_path / "again")
    assert contents(tmp_path / "again") == exported


async def test_a_mistake_is_shown_at_its_line_and_nothing_is_saved_in_any_workspace(stack, cli, folder):
    as_operator(cli)
    write(folder, {"workspaces/a/workspace.yaml": "", "workspaces/b/workspace.yaml": ""})
    before = await saved(stack)
    for name, old, new, expected in [
        ("syncs/buyers.yaml", "> 0", ">", ":7: rule.filter: The expression is not valid"),
        ("syncs/buyers.yaml", "orders_count", "order_count", ":7: rule.filter: The source has no field"),
        ("syncs/buyers.yaml", "Newsletter", "Newsleter", ":6: rule.destination.list: `Brevo` has no list"),
        ("syncs/buyers.yaml", "Newsletter", "${BREVO_KEY}", ":6: rule.destination.list: There is no `BREVO"),
        ("syncs/buyers.yaml", "connection: Shop", "connection: Shops", ":3: rule.source.connection: "),
        ("connections/shop.yaml", "SHOP_TOKEN", "UNSET", ":5: secret.access_token: The environment variable"),
        ("connections/shop.yaml", "${SHOP_TOKEN}", "shpat_acme", ":5: secret.access_token: A secret is not"),
        ("connections/shop.yaml", "SHOP_TOKEN", "BREVO_KEY", ":4: secret: "),
        ("connections/shop.yaml", "kind: shopify", "kind: shoppify", ":2: kind: No such connector"),
        ("connections/shop.yaml", "name: Shop", "name: Brevo", ":1: name: "),
        ("channels/ops.yaml", "url:", "uri: x\nurl:", ":3: uri: Unknown field"),
    ]:
        good = (folder / name).read_text()
        edit(folder / name, old, new)
        said = (await cli("apply", folder, "--yes", exits=2)).output
        assert said.count(f"{folder / name}{expected}") == 1, said
        assert "shpat_acme" not in said and BREVO_KEY not in said
        (folder / name).write_text(good)
    write(folder, {"sync/misplaced.yaml": SYNC})
    assert "misplaced.yaml: A set-up's files go in" in (await cli("plan", folder, exits=2)).stderr
    assert await saved(stack) == before


async def test_edits_are_planned_without_saving_and_then_applied(stack, cli, folder):
    assert "--yes" in (await cli("apply", folder, exits=2)).stderr
    await cli("apply", folder, "--yes")
    (sync,) = await stack.every("/syncs")
    stack.brevo.add_key("rotated-key")
    cli.env |= {"BREVO_KEY": "rotated-key", "HOOK": stack.sandbox.receiver_url("moved")}
    edit(folder / "syncs/buyers.yaml", "name: Buyers", "name: Customers\nwas: Buyers\nschedule: null")
    edit(folder / "channels/ops.yaml", "kind:", "enabled: false\nkind:")

    before = await saved(stack)
    said = (await cli("plan", folder)).stdout
    assert "secret: " in said and "rotated" not in said and "moved" not in said
    assert actions(await cli.json("plan", folder, "--keep-secrets")) == {
        "Customers": "update",
        "Ops": "update",
    }
    assert await saved(stack) == before

    assert set(actions(await cli.json("apply", folder, "--yes"))) == {"Brevo", "Ops", "Customers"}
    assert actions(await cli.json("plan", folder)) == {}
    stack.brevo.revoke_key(BREVO_KEY)
    await succeeds(stack, sync)
    after = await stack.sync(sync)
    assert (after["name"], after["schedule"], after["version"]) == ("Customers", None, 1)


async def test_another_account_republishes_and_a_pause_is_not_ended_unasked(stack, cli, folder):
    await cli("apply", folder, "--yes")
    await cli("pause", "Buyers")
    assert actions(await cli.json("apply", folder)) == {}
    stack.sandbox.shopify.get("other").configure(unlimited=True)
    edit(folder / "connections/shop.yaml", "acme", "other")
    cli.env["SHOP_TOKEN"] = "shpat_other"
    refused = await cli("apply", folder, "--yes", exits=2)
    assert "another account" in refused.stdout and "--resume" in refused.stderr
    await cli("apply", folder, "--yes", "--resume")
    (sync,) = await stack.every("/syncs")
    assert (sync["state"], sync["version"]) == ("active", 2)


async def test_nothing_is_deleted_unless_that_is_asked_for(stack, cli, folder):
    await cli("apply", folder, "--yes")
    await stack.published(name="By hand")
    for name in ("connections/shop.yaml", "channels/ops.yaml"):
        (folder / name).unlink()
    assert set(actions(await cli.json("apply", folder, "--yes")).values()) == {"keep"}
    assert [len(await stack.every(f"/{kind}")) for kind in KINDS] == [4, 1, 2]
    await cli("apply", folder, "--yes", "--prune")
    left = [sorted(one["name"] for one in await stack.every(f"/{kind}")) for kind in KINDS]
    assert left == [["Brevo", "Shop"], [], ["Buyers"]]


async def test_a_sync_waits_for_its_file_and_an_unchanged_one_is_not_previewed(
    stack, cli, tmp_path, monkeypatch
):
    sync = (
        "name: Rows {}\nrule:\n  source: {{connection: File, key: id}}\n  destination: {{connection: Out}}\n"
    )
    files = {f"syncs/{number}.yaml": sync.format(number) for number in range(5)}
    files["connections/file.yaml"] = "name: File\nkind: csv\n"
    files["connections/out.yaml"] = (
        f"name: Out\nkind: http\nconfig:\n  url: {stack.sandbox.receiver_url('x')}\n"
    )
    folder = write(tmp_path / "setup", files)
    assert (await cli.json("apply", folder, "--yes"))["totals"]["wait"] == 5
    (file,) = await stack.every("/connections", kind="csv")
    await upload(stack, {"connection_id": file["id"]}, "id\n1\n")
    monkeypatch.setattr("app.cli.files.workspace_plan._MOST_ITEMS", 2)
    assert (await cli.json("apply", folder, "--yes"))["totals"]["create"] == 5
    monkeypatch.delattr("app.services.authoring.preview.preview_through")
    assert actions(await cli.json("plan", folder)) == {}


async def test_any_name_exports_inside_the_folder_and_reads_back(stack, cli, tmp_path):
    for name in ("../../x", "../../X", "${HOME} $${a}", "日本"):
        await stack.published(name=name, mapping={"email": "email", "FIRSTNAME": "'${x}'"})
    await cli("export", "--folder", tmp_path / "out")
    assert len(list(tmp_path.glob("out/syncs/*.yaml"))) == 4
    assert actions(await cli.json("plan", tmp_path / "out", "--keep-secrets", "--prune")) == {}
    assert "nothing is overwritten" in (await cli("export", "--folder", tmp_path / "out", exits=2)).stderr


async def test_a_plan_cannot_reach_another_workspaces_connection(stack):
    other = await stack.new_workspace()
    theirs = (await other.connect("csv"))["id"]
    await upload(other, {"connection_id": theirs}, "id\n1\n")
    ours = (await stack.connect("http", config={"url": stack.sandbox.receiver_url("x")}))["id"]
    rule = {"source": {"connection_id": theirs, "key": "id"}, "destination": {"connection_id": ours}}
    syncs = [{"id": stack.workspace_id, "body": {"name": "Theirs", "rule": rule}}]
    step = (await stack.post("/setup/plan", syncs=syncs))["steps"][stack.workspace_id]
    assert "no such connection" in step["errors"][0]["message"]
    as_new = [{"id": theirs, "body": {"name": "File", "kind": "csv"}}]
    step = (await stack.post("/setup/plan", syncs=syncs, connections=as_new))["steps"][stack.workspace_id]
    assert step["action"] == "wait"
