import asyncio
import json
import os
import pty
import signal
import socket
import sys
from contextlib import suppress

import pytest

from app import __version__
from app.cli.failure import Failure
from app.cli.session import key_for
from tests.support.shops import settled, to_receiver


async def test_a_run_is_followed_listed_and_its_records_explained(stack, cli):
    stack.shop.add_customer(email="buyer@example.com")
    await stack.advance(2)
    await stack.published(name="Buyers")

    assert "succeeded: 1 read, 1 delivered" in (await cli.working("run", "Buyers")).stdout
    (run,) = await cli.json("runs", "Buyers")
    assert run["id"] in (await cli("runs", "--status", "succeeded")).stdout
    assert "delivered" in (await cli("why", "Buyers", "buyer@example.com")).stdout
    assert (await cli.json("why", "Buyers", "nobody@example.com", exits=1))["state"] == "unseen"
    assert "healthy" in (await cli("status")).stdout
    assert await cli.json("alerts") == []


async def test_a_record_that_was_written_again_is_listed_with_its_cause(stack, cli):
    stack.shop.add_customer(email="buyer@example.com")
    await stack.advance(2)
    sync = await stack.published(name="Buyers")
    await stack.run(sync)
    await stack.post(f"/syncs/{sync['id']}/records/resend", state="delivered")
    await stack.run(sync)

    assert "somebody asked for it" in (await cli("repairs", "Buyers")).stdout
    assert "somebody asked for it" in (await cli("why", "Buyers", "buyer@example.com")).stdout


async def test_the_version_needs_no_server(cli):
    assert (await cli("--version")).stdout == f"syncward {__version__}\n"


async def test_a_held_run_is_never_reported_as_done(stack, cli):
    for _ in range(3):
        stack.shop.add_customer()
    await stack.advance(2)
    await stack.published(name="Capped", limits={"max_writes": 1})
    await stack.create_sync(name="A draft")

    assert "syncward approve" in (await cli.working("run", "Capped", exits=4)).stdout
    assert [one["status"] for one in await cli.json("status", exits=1)] == ["held", "draft"]
    assert "Capped" in (await cli("alerts", "Capped", exits=1)).stdout
    approved = await cli.json("approve", "Capped")
    assert (await stack.finish(approved))["counts"]["delivered"] == 3
    assert (await cli.json("approve", approved["id"], exits=2))["error"]["code"] == "run_not_held"


async def test_runs_are_cancelled_and_syncs_paused_and_resumed(stack, cli):
    sync = await stack.published(name="Buyers")
    queued = await cli.json("run", "Buyers", "--timeout", 0, exits=4)
    assert f"{queued['id']} cancelled" in (await cli("cancel", "Buyers")).stdout
    assert "no run in progress" in (await cli("cancel", "Buyers", exits=2)).stderr

    await cli("pause", sync["id"])
    assert "paused" in (await cli("run", "Buyers", exits=2)).stderr
    assert "is active, at version 1" in (await cli("resume", "Buyers")).stdout


async def test_a_failed_run_exits_1_with_its_cause(stack, cli):
    await stack.published(name="Buyers")
    stack.shop.fault("scope_withdrawn", times=None)
    run = json.loads((await cli.working("run", "Buyers", "--json", exits=1)).stdout)
    assert run["status"] == "failed"
    assert run["error"]["message"] in (await cli("status", "Buyers", exits=1)).stdout


async def test_a_name_is_never_guessed_and_stays_text(stack, cli):
    name = "[red]x[/] :smile: \x1b[2J\x9b\u202e\nend"
    twins = [await stack.create_sync(name=name) for _ in range(2)]
    shown = r"[red]x[/] :smile: \x1b[2J\x9b\u202e\nend"
    assert (await cli("status")).stdout.count(shown) == 2
    assert [one["name"] for one in await cli.json("status")] == [name, name]
    complaint = (await cli("pause", name, exits=2)).stderr
    assert shown in complaint and all(twin["id"] in complaint for twin in twins)
    assert "The nearest is" in (await cli("pause", name[1:], exits=2)).stderr
    assert "is a draft" in (await cli("resume", twins[0]["id"], exits=2)).stderr


async def test_the_operator_needs_no_key_here_and_chooses_a_workspace(stack, cli, tmp_path):
    await stack.create_sync(name="Buyers")
    cli.env["SYNCWARD_API_KEY"] = None
    (tmp_path / "admin_token").unlink(missing_ok=True)
    assert "There is no key" in (await cli("status", exits=2)).stderr
    (tmp_path / "admin_token").write_text(stack.rt.settings.admin_token.get_secret_value() + "\n")

    assert len(await cli.json("connections")) == 2
    key = (await cli.json("workspaces", "create", "Second"))["api_key"]
    assert "Second" in (await cli("workspaces", "list")).stdout
    assert "Test tenant / Buyers" in (await cli("status")).stdout
    assert "no open alerts" in (await cli("alerts")).stdout
    assert "--workspace" in (await cli("connections", exits=2)).stderr
    assert await cli.json("connections", "list", "-w", "Second") == []
    assert "shopify" in (await cli("connections", SYNCWARD_WORKSPACE="Test tenant")).stdout
    assert "no workspace" in (await cli("status", "-w", "Test tenant", exits=2, SYNCWARD_API_KEY=key)).stderr


@pytest.mark.parametrize("host", ["sync.invalid", "localhost.invalid", "127.0.0.1.invalid"])
def test_the_operators_token_is_chosen_only_for_loopback(host, tmp_path, monkeypatch):
    """Choosing a key makes no connection."""
    (tmp_path / "admin_token").write_text("token")
    monkeypatch.setenv("SYNCWARD_DATA_DIR", str(tmp_path))
    monkeypatch.delenv("SYNCWARD_API_KEY", raising=False)
    assert key_for("http://[::1]:8000") == key_for("http://localhost") == "token"
    with pytest.raises(Failure, match="only to a loopback"):
        key_for(f"https://{host}")


async def test_a_wrong_key_or_url_is_one_line_and_its_own_exit_code(cli):
    assert (await cli.json("status", exits=2, SYNCWARD_API_KEY="wrong"))["error"]["code"] == "unauthorized"
    assert "secret" not in (await cli("status", exits=2, SYNCWARD_API_KEY="secret\nkey")).output
    assert "must look like" in (await cli("status", exits=2, SYNCWARD_URL="no scheme")).stderr
    with socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))
        url = f"http://127.0.0.1:{deaf.getsockname()[1]}"
        assert "No answer" in (await cli("status", exits=3, SYNCWARD_URL=url)).stderr


async def _spawn(cli, *arguments, python=(), **streams):
    env = {name: value for name, value in (os.environ | cli.env).items() if value} | {"TERM": "xterm"}
    # A background job inherits an ignored SIGINT, which a terminal's command does not.
    start = "import signal; signal.signal(signal.SIGINT, signal.default_int_handler); "
    command = [sys.executable, *python, "-c", start + "from app.cli import main; main()", *arguments]
    return await asyncio.create_subprocess_exec(*command, env=env, stdout=asyncio.subprocess.PIPE, **streams)


@pytest.mark.parametrize("command", ["--help", "status"])
async def test_starting_imports_none_of_the_server(cli, command):
    process = await _spawn(cli, command, python=["-X", "importtime"], stderr=asyncio.subprocess.PIPE)
    _, log = await process.communicate()
    imported = {line.rpartition("|")[2].strip() for line in log.decode().splitlines()}
    assert process.returncode == 0 and "app.cli" in imported
    assert (
        imported & {"fastapi", "sqlalchemy", "pydantic_settings", "asyncpg", "app.runtime", "ruamel.yaml"}
        == set()
    )


async def _read_until(screen, text):
    drawn = b""
    while text not in drawn:
        drawn += await asyncio.to_thread(os.read, screen, 4096)
    return drawn


def _read_to_the_end(screen):
    with suppress(OSError):
        while os.read(screen, 4096):
            pass


async def test_a_terminal_gets_a_progress_bar(stack, cli):
    await stack.published(name="Buyers")
    screen, terminal = pty.openpty()
    process = await _spawn(cli, "run", "Buyers", stderr=terminal)
    os.close(terminal)
    drawn = await _read_until(screen, b"queued")
    # A terminal that nobody reads fills up, and then holds the command.
    watching = asyncio.create_task(asyncio.to_thread(_read_to_the_end, screen))
    await stack.drain()
    output, _ = await process.communicate()
    await watching
    os.close(screen)
    assert b"0:00:0" in drawn and b"succeeded" in output and b"\x1b" not in output


async def test_interrupting_leaves_the_run_going_and_says_so(stack, cli):
    sync = await stack.published(name="Buyers")
    screen, terminal = pty.openpty()
    process = await _spawn(cli, "run", "Buyers", stderr=terminal)
    os.close(terminal)
    await _read_until(screen, b"queued")
    process.send_signal(signal.SIGINT)
    await _read_until(screen, b"The run goes on")
    assert await process.wait() == 130
    os.close(screen)
    assert [run["status"] for run in await stack.runs(sync)] == ["queued"]


async def test_a_pause_carries_opt_outs_unless_it_is_of_everything(stack, cli):
    await stack.run(await stack.published(name="Buyers"))
    assert "nothing but opt-outs" in (await cli("pause", "Buyers")).stdout
    assert "opt-outs included" in (await cli("pause", "Buyers", "--everything")).stdout
    (health,) = await cli.json("status", exits=1)
    assert health["opt_outs_waiting"]


async def test_the_scheduled_run_now_sends_no_past_orders(stack, cli):
    stack.brevo.activate_ecommerce()
    stack.shop.seed_customers(1)
    stack.shop.seed_orders(2)
    await stack.advance(3600)
    await stack.published("orders", name="Orders", schedule={"every_seconds": 900})
    await stack.drain()
    assert "succeeded" in (await cli.working("run", "Orders", "--kind", "scheduled")).stdout
    assert stack.brevo.orders() == []


async def test_records_are_listed_and_downloaded_and_usage_is_counted(stack, cli, tmp_path):
    stack.shop.seed_customers(3)
    await stack.advance(2)
    sync, _ = await to_receiver(stack)
    await stack.run(sync)
    assert (await cli("records", sync["id"], "--state", "delivered")).stdout.count("delivered") == 3
    assert await cli.json("records", sync["id"], "--drifted") == []
    file = tmp_path / "records.csv"
    await cli("records", sync["id"], "--csv", file)
    await cli("records", sync["id"], "--csv", file, "--state", "misspelt", exits=2)
    assert len(file.read_text().splitlines()) == 4 and not list(tmp_path.glob("*.part"))

    assert [one["delivered"] for one in await cli.json("usage")] == [3]
    assert (await cli("usage")).stdout.splitlines()[-1].split()[:3] == ["Total", "1", "3"]
    assert await cli.json("usage", "--to", "2001-01-01") == []


async def test_drift_is_shown_and_repaired_and_consent_has_a_history(stack, cli):
    stack.shop.add_customer(email="ann@example.com", first_name="Ann")
    await stack.advance(2)
    sync = await stack.published(name="Buyers")
    await stack.run(sync)
    assert "No sweep" in (await cli("drift", "Buyers")).stdout
    stack.brevo.edit_contact("ann@example.com", {"FIRSTNAME": "Edited"})
    await stack.advance(3600)
    await stack.run(sync, "sweep")
    assert "1 different" in (await cli("drift", "Buyers", exits=1)).stdout
    assert (await cli.json("drift", "Buyers", "--repair"))["marked"] == 1
    await settled(stack)
    assert (await cli.json("drift", "Buyers"))["records"] == []
    assert "listed" in (await cli("consent", "ann@example.com")).stdout
    assert await cli.json("consent", "nobody@example.com") == []
