"""A data folder and a backup that the release itself made, opened by today's code."""

import json
import re
import shutil
from contextlib import ExitStack, closing
from types import SimpleNamespace
from urllib.parse import unquote

import pytest

from app.client import ENDED, Api
from app.sandbox.control import SandboxProcess
from benchmarks.databases import Warehouse
from tests.formats.released_data import Systems, fill
from tests.support.release import TOKEN, Workspace, service, unpack_release, until
from tests.support.warehouse import warehouse_server

pytestmark = pytest.mark.shipping
ENDPOINTS = ("customers", "products", "orders", "users", "file", "push", "doubt", "held")
STOPPED = ("paused", "held", "edited")
# A new preview of these differs: the default mapping dates an order by `processed_at`, and an edit waits.
NEW_DIGESTS = ("orders", "edited")


def contact(systems, name):
    return systems.brevo("contact", email=f"{name}@example.com")


def differences(old, new, path=""):
    """The paths of the old values that are no longer the same. There may be new ones."""
    if isinstance(old, dict) and isinstance(new, dict):
        return [found for key in old for found in differences(old[key], new.get(key), f"{path}/{key}")]
    return [] if old == new else [path]


@pytest.fixture(scope="module")
def released(tmp_path_factory):
    folder = tmp_path_factory.mktemp("upgrade")
    code = unpack_release(folder / "release")
    with SandboxProcess() as sandbox, warehouse_server() as dsn, ExitStack() as ending:
        systems = Systems(sandbox, Warehouse(dsn))
        with service(sandbox, folder / "data", code) as release:
            operator = Api.at(release.url, TOKEN)
            made = operator.post("/v1/workspaces", name="Acme")
            workspace = Workspace(release.url, made)
            ending.callback(operator.http.close)
            ending.callback(workspace.api.http.close)
            fill(workspace, systems)
            before = workspace.snapshot()
        backup = release.command("backup", folder / "backup.dump")
        assert backup.returncode == 0, backup.stderr
        yield SimpleNamespace(folder=folder, systems=systems, made=made, before=before)


@pytest.fixture(scope="module")
def upgraded(released):
    """Today's service on that folder, after a run and a sweep of each sync, and what those sent."""
    systems = released.systems
    requests, automations = len(systems.brevo("requests")), systems.brevo("automations")
    landed = {name: systems.receiver(name, "take_records") for name in ENDPOINTS}
    with service(systems.sandbox, released.folder / "data") as today:
        workspace = Workspace(today.url, released.made)
        with closing(workspace.api.http):
            opened = workspace.snapshot()
            until("the paused sync's opt-out", lambda: not contact(systems, "resting1")["mailable"])
            until("the edited sync's opt-out", lambda: not contact(systems, "edited1")["mailable"])
            for kind in ("manual", "sweep"):
                for name in workspace.paths:
                    if name not in STOPPED:
                        workspace.run(name, kind)
            yield SimpleNamespace(
                workspace=workspace,
                opened=opened,
                after=workspace.snapshot(),
                brevo=[one for one in systems.brevo("requests")[requests:] if one["method"] != "GET"],
                automations=(automations, systems.brevo("automations")),
                http={name: (landed[name], systems.receiver(name, "records")) for name in ENDPOINTS},
            )


def test_the_release_left_records_in_every_state(released):
    states = {
        record["state"] for records in released.before["records"].values() for record in records.values()
    }
    assert states >= {"delivered", "withdrawn", "removed", "refused", "filtered", "rejected", "in_doubt"}
    kinds = {connection["kind"] for connection in released.before["connections"].values()}
    assert kinds == {"shopify", "postgres", "csv", "push", "brevo", "http"}


def test_the_folder_opens_whole(released, upgraded):
    import_run = released.before["syncs"]["pending import"]["current_run"]["id"]
    # These go on as soon as the service starts.
    moving = (
        f"/runs/{import_run}",
        "/syncs/pending import/",
        *(f"/{kind}/{name}/" for kind in ("syncs", "records") for name in ("paused", "edited")),
    )
    assert [
        path for path in differences(released.before, upgraded.opened) if not path.startswith(moving)
    ] == []


def test_every_rule_stays_published_under_its_digest(released, upgraded):
    for name, old in released.before["syncs"].items():
        new = upgraded.after["syncs"][name]
        assert differences({part: old[part] for part in ("state", "version", "digest", "rule")}, new) == [], (
            name
        )
        if name not in NEW_DIGESTS:
            preview = upgraded.workspace.api.post(f"{upgraded.workspace.paths[name]}/preview")
            assert preview["digest"] == old["digest"], name


def test_brevo_gets_nothing_but_corrections_and_the_opt_outs_that_waited(released, upgraded):
    bodies = [json.dumps(request["body"]) + unquote(request["path"]) for request in upgraded.brevo]
    people = {name for body in bodies for name in re.findall(r"([\w-]+)@example.com", body)}
    # A tag in another letter case, a date's zone, an invisible character, and the stopped syncs' noes.
    assert people == {"capital-trader", "guest1", "pushed3", "resting1", "edited1"}
    assert [body for body in bodies if "@" not in body and "poster_1024x1024" not in body] == []
    assert contact(released.systems, "guest1")["attributes"]["BORN"] == "1990-05-17"


def test_endpoints_get_nothing_but_corrections(upgraded):
    changed = {}
    for name, (old, new) in upgraded.http.items():
        last = {record["id"]: record for record in old}
        if name != "doubt" and new:
            changed[name] = [differences(last[record["id"]]["data"], record["data"]) for record in new]
    # The date of an order that an importer made, and the smaller copy of an image.
    assert changed == {"customers": [["/last_order_at"]], "products": [["/image_url"]]}


def test_a_write_in_doubt_is_repeated_under_its_delivery_key(upgraded):
    old, new = ({(one["id"], one["key"], one["version"]) for one in sent} for sent in upgraded.http["doubt"])
    assert len(old) == 60 and new == old


def test_the_pending_import_is_confirmed(released, upgraded):
    assert released.before["syncs"]["pending import"]["current_run"]["finished_at"] is None
    assert [record["state"] for record in upgraded.after["records"]["pending import"].values()] == 60 * [
        "delivered"
    ]


def test_a_run_that_the_release_held_is_counted_and_can_be_approved(released, upgraded):
    workspace = upgraded.workspace
    run = upgraded.after["syncs"]["held"]["current_run"]
    assert run["status"] == "held"
    # The release's figure was only a lower bound, so approving it leads to the exact count.
    run = workspace.reaches(workspace.api.post(f"/runs/{run['id']}/approve"), *ENDED, "held")
    assert run["hold"]["would_remove"] == 140
    assert released.systems.receiver("held", "records") == []
    assert workspace.finish(workspace.api.post(f"/runs/{run['id']}/approve"))["counts"]["removed"] == 140


def test_no_order_sets_off_an_automation_again(released, upgraded):
    before, after = upgraded.automations
    assert before and after == before
    shop, brevo = released.systems.shop, released.systems.brevo
    upgraded.workspace.api.post(
        f"{upgraded.workspace.paths['orders']}/records/resend", ids=[before[0]["order_id"]]
    )
    new = shop("add_order", customer=released.systems.customer("plain"))
    upgraded.workspace.run("orders")
    assert [one["order_id"] for one in brevo("automations")[len(before) :]] == [new.rpartition("/")[2]]


def test_a_sweep_finds_no_drift(upgraded):
    audits = [run["audit"] for run in upgraded.after["runs"].values() if run["audit"]]
    assert len(audits) == 5
    assert [(audit["missing"], audit["different"], audit["foreign"]) for audit in audits] == 5 * [(0, 0, 0)]


def test_a_block_that_the_release_made_counts_as_theirs(released, upgraded):
    systems, workspace = released.systems, upgraded.workspace
    shoppers = ("withdrew", "lapsed", "never", "gone-before", "known-and-gone", "opted-out", "blocked-before")
    for name in ("lapsed", "known-and-gone", "opted-out", "user8"):
        systems.brevo("delete_contact", email=f"{name}@example.com")
    for name in shoppers:
        systems.change(name, email_state="SUBSCRIBED", first_name="Again")
    systems.change("no-more-texts", sms_state="SUBSCRIBED")
    systems.warehouse.execute("UPDATE users SET ok = true")
    workspace.run("customers")
    workspace.run("table")
    for name in (*shoppers, "user7", "user8"):
        assert not (contact(systems, name) or {}).get("mailable"), name
    assert contact(systems, "no-more-texts")["smsBlacklisted"]
    # The release never wrote these, so their first yes counts.
    assert contact(systems, "user4")["mailable"] and contact(systems, "user5")["mailable"]


def test_a_block_made_since_the_upgrade_is_ours(released, upgraded):
    for state, mailable in (("UNSUBSCRIBED", False), ("SUBSCRIBED", True)):
        released.systems.change("moved-here", email_state=state)
        upgraded.workspace.run("customers")
        assert contact(released.systems, "moved-here")["mailable"] is mailable


def test_its_backup_is_restored_whole(released):
    folder, before = released.folder / "restored", released.before
    folder.mkdir(mode=0o700)
    shutil.copy(released.folder / "data" / "secret_key", folder)
    today = service(released.systems.sandbox, folder)
    restore = today.command("restore", released.folder / "backup.dump")
    assert restore.returncode == 0, restore.stderr
    with today:
        workspace = Workspace(today.url, released.made)
        with closing(workspace.api.http):
            after = workspace.snapshot()
            for kind in ("connections", "channels", "versions"):
                assert differences(before[kind], after[kind]) == []
            assert before["runs"].keys() <= after["runs"].keys()
            for name, old in before["syncs"].items():
                assert after["syncs"][name]["state"] == ("draft" if name == "edited" else "paused")
                assert before["records"][name].keys() <= after["records"][name].keys()
                # A preview needs both ends' secrets, and the stored file or pushes.
                preview = workspace.api.post(f"{workspace.paths[name]}/preview")
                assert (preview["digest"] == old["digest"]) == (name not in NEW_DIGESTS), name
