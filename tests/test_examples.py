"""The scripts in examples/ and the curl commands of the docs, against a real server and the sandbox."""

import json
import os
import re
import shutil
import sqlite3
import subprocess
import sys
import time
from contextlib import closing
from pathlib import Path
from uuid import uuid4

import httpx
import pytest

from app.client import Api
from app.core.signing import new_secret, sign
from app.demo.comparison import compare
from app.sandbox.control import SandboxProcess
from app.sandbox.service import ServiceProcess
from tests.support.curl_pages import Unrunnable, faults, has_curl, script_of
from tests.support.ghost import ghost_server as ghost_server
from tests.support.manual import PAGES, ROOT, blocks
from tests.support.ports import reserved_port
from tests.support.warehouse import warehouse  # noqa: F401

EXAMPLES = ROOT / "examples"
TOKEN = "operator-token-" + "x" * 32
SECRET = new_secret()

shipping = pytest.mark.shipping
GHOST_PAGE = "docs/ghost.md"


class Tenant:
    """A new workspace, shop and Brevo account, and the variables that name them."""

    def __init__(self, sandbox, operator, folder):
        self.sandbox, self.folder, self.name = sandbox, folder, f"shop-{uuid4().hex[:8]}"
        url = str(operator.http.base_url).rstrip("/")
        workspace = operator.post("/v1/workspaces", name=self.name)
        self.api = operator.workspace(workspace["id"])
        self.shop("seed_customers", n=120)
        self.brevo("configure", unlimited=True, import_seconds=0)
        self.list_id = self.brevo("create_list")
        self.klaviyo("configure", import_seconds=0, subscribe_seconds=0)
        self.klaviyo_list_id = self.klaviyo("create_list")
        self.variables = {
            "PATH": os.environ["PATH"],
            "URL": url,
            "TOKEN": TOKEN,
            "KEY": workspace["api_key"],
            "W": url + self.api.prefix,
            "SANDBOX": sandbox.url,
            "ENDPOINT": sandbox.receiver_url(self.name),
            "SIGNING_SECRET": SECRET,
            "SHOP": self.name,
            "SHOPIFY_CLIENT_ID": f"client-{self.name}",
            "SHOPIFY_CLIENT_SECRET": f"secret-{self.name}",
            "BREVO_API_KEY": self.name,
            "KLAVIYO_KEY": self.name,
            "LIST_ID": self.list_id,
        }

    def shop(self, method, **arguments):
        return self.sandbox.call("shopify", self.name, method, **arguments)

    def brevo(self, method, **arguments):
        return self.sandbox.call("brevo", self.name, method, **arguments)

    def klaviyo(self, method, **arguments):
        return self.sandbox.call("klaviyo", self.name, method, **arguments)

    def list_is_exact(self):
        return compare(self.shop("customers"), self.brevo("contacts", list_id=self.list_id)).exact

    def run(self, *command, **variables):
        environment = {name: str(value) for name, value in (self.variables | variables).items()}
        return subprocess.run(
            command, env=environment, cwd=self.folder, capture_output=True, text=True, timeout=120
        )

    def example(self, name, **variables):
        done = self.run(EXAMPLES / name, **variables)
        assert done.returncode == 0, done.stdout + done.stderr
        return done.stdout

    def page(self, text, **variables):
        """What went wrong with the page's commands, and what they printed."""
        script, calls = script_of(text), self.folder / "calls"
        calls.touch()
        done = self.run("bash", "-c", script.text, **variables)
        problems = faults(script, calls.read_text())
        if done.returncode and not problems:
            problems.append(f"the shell exited with {done.returncode}")
        return problems, done.stdout + done.stderr

    def await_runs(self):
        deadline = time.monotonic() + 120
        while time.monotonic() < deadline:
            runs = list(self.api.items("/runs"))
            if runs and all(run["finished_at"] for run in runs):
                break
            time.sleep(0.2)
        return runs

    def furnish(self):
        """The further variables that pages other than the walk-through may use."""
        self.example("shopify.sh")
        shutil.copy(EXAMPLES / "customers.csv", self.folder)
        self.api.post("/connections", kind="csv", name="File")
        [run] = self.api.items("/runs")
        connections = {found["kind"].upper(): found["id"] for found in self.api.items("/connections")}
        return connections | {"SYNC": run["sync_id"], "RUN": run["id"]}


@pytest.fixture(scope="module")
def service(tmp_path_factory):
    folder = tmp_path_factory.mktemp("service")
    with (
        SandboxProcess() as sandbox,
        ServiceProcess(sandbox, folder / "log", data_dir=folder, admin_token=TOKEN) as server,
    ):
        operator = Api.at(server.url, TOKEN)
        with operator.http:
            yield sandbox, operator


@pytest.fixture
def tenant(service, tmp_path):
    return Tenant(*service, tmp_path)


class Receiver:
    def __init__(self, url, database):
        self.url, self.database = url, database

    def records(self):
        with closing(sqlite3.connect(self.database)) as db:
            return {id: json.loads(data) for id, data in db.execute("SELECT id, data FROM records") if data}

    def post(self, *records, secret=SECRET, age=0):
        body = json.dumps({"records": records}).encode()
        headers = sign(secret, uuid4().hex, time.time() - age, body)
        return httpx.post(self.url, content=body, headers=headers, trust_env=False, timeout=60, verify=False)


@pytest.fixture
def receiver(tmp_path):
    database = tmp_path / "received.db"
    command = [sys.executable, "-S", EXAMPLES / "receiver.py", "--port", "0", "--database", database]
    environment = os.environ | {"SIGNING_SECRET": SECRET}
    with subprocess.Popen(command, env=environment, stdout=subprocess.PIPE, text=True) as process:
        try:
            yield Receiver(process.stdout.readline().split()[-1], database)
        finally:
            process.kill()


def delivery(key, version, data):
    return {"key": key, "id": "1", "version": version, "op": "upsert" if data else "delete", "data": data}


def test_the_receiver_applies_a_key_once_and_keeps_the_newest_version(receiver):
    assert receiver.post(delivery("b", 2, {"plan": "pro"})).json() == {"applied": 1}
    assert receiver.post(delivery("b", 3, {"plan": "repeated key"})).json() == {"applied": 0}
    assert receiver.post(delivery("a", 1, {"plan": "late"})).json() == {"applied": 0}
    assert receiver.records() == {"1": {"plan": "pro"}}
    receiver.post(delivery("d", 5, None), delivery("c", 4, {"plan": "late"}))
    assert receiver.records() == {}


def test_the_receiver_keeps_nothing_of_a_batch_that_it_refuses(receiver):
    good = delivery("a", 1, {"plan": "pro"})
    assert receiver.post(good, secret=new_secret()).status_code == 401
    assert receiver.post(good, age=3600).status_code == 401
    assert receiver.post(good, {"key": "b"}).status_code == 400
    assert receiver.records() == {}
    assert receiver.post(good).json() == {"applied": 1}


def test_every_example_script_is_run_here():
    run = set(re.findall(r'example\("(\w+\.sh)"', Path(__file__).read_text()))
    assert {script.name for script in EXAMPLES.glob("*.sh")} == run | {"common.sh"}


@shipping
def test_the_shopify_example_fills_the_list(tenant):
    assert "Run succeeded: 120 read, 70 delivered" in tenant.example("shopify.sh")
    assert tenant.list_is_exact()


@shipping
def test_an_example_stops_at_a_refusal_and_shows_its_cause(tenant):
    done = tenant.run(EXAMPLES / "shopify.sh", LIST_ID=999)
    assert done.returncode == 1
    assert "has no list 999" in done.stderr


@shipping
def test_the_csv_example_sends_only_those_who_said_yes(tenant):
    tenant.example("csv.sh")
    assert tenant.brevo("members", list_id=tenant.list_id) == ["first@example.com", "third@example.com"]


@shipping
async def test_the_postgres_example_reaches_the_receiver(tenant, receiver, warehouse):  # noqa: F811
    await warehouse.db.execute("""CREATE TABLE users AS
        SELECT 7 AS id, 'Seven@example.com' AS email, 'pro' AS plan, now() AS updated_at""")
    login = {f"PG{name.upper()}": value for name, value in (warehouse.config | warehouse.secret).items()}
    tenant.example("postgres.sh", ENDPOINT=receiver.url, **login)
    assert receiver.records() == {"7": {"email": "seven@example.com", "plan": "pro"}}


@shipping
def test_the_push_example_reaches_the_receiver(tenant, receiver):
    tenant.example("push.sh", ENDPOINT=receiver.url)
    assert {id: data["plan"] for id, data in receiver.records().items()} == {"1": "pro", "2": "team"}


@shipping
def test_the_examples_page_pushes_to_a_receiver_that_it_starts(tenant):
    [commands] = blocks("examples/README.md", "sh")
    (tenant.folder / "examples").symlink_to(EXAMPLES)
    script = "set -e; trap 'kill $!' EXIT\n" + commands.replace("9000", str(reserved_port()))
    done = tenant.run("bash", "-c", script)
    assert done.returncode == 0 and "Run succeeded" in done.stdout, done.stdout + done.stderr


@shipping
def test_the_walkthrough_ends_with_a_finished_run_and_a_full_list(tenant):
    problems, output = tenant.page(PAGES["docs/walkthrough.md"], W="", KEY="")
    assert not problems, output
    assert '"status": "succeeded"' in output
    assert tenant.list_is_exact()


@shipping
@pytest.mark.parametrize(
    "name", sorted(name for name in PAGES.keys() - {GHOST_PAGE} if has_curl(PAGES[name]))
)
def test_the_curl_commands_of_a_page_work(tenant, name):
    problems, output = tenant.page(PAGES[name], **tenant.furnish())
    assert not problems, output


@shipping
def test_the_klaviyo_page_lists_the_one_who_said_yes(tenant):
    problems, output = tenant.page(PAGES["docs/klaviyo.md"])
    assert not problems, output
    tenant.await_runs()
    assert tenant.klaviyo("members", list_id=tenant.klaviyo_list_id) == ["ann@example.com"]


@shipping
def test_the_ghost_page_subscribes_the_one_who_said_yes(tenant, ghost_server):
    problems, output = tenant.page(
        PAGES[GHOST_PAGE], GHOST_URL=ghost_server.url, GHOST_KEY=ghost_server.admin_api_key
    )
    assert not problems, output
    assert sum(run["counts"]["delivered"] for run in tenant.await_runs()) == 1


@shipping
@pytest.mark.parametrize(
    ("command", "problem"),
    [
        ('echo "$(curl -s "$W/syncs")"', "curl on line 2 exited with 22"),
        ('if false; then curl "$URL/healthz"; fi', "curl on line 2 never ran"),
    ],
)
def test_a_curl_command_that_fails_or_is_skipped_is_noticed(tenant, command, problem):
    assert tenant.page(f"```sh\n{command}\n```\n")[0] == [problem]


def test_no_page_has_a_curl_command_that_would_not_be_run():
    for name, page in PAGES.items():
        try:
            script_of(page)
        except Unrunnable as error:
            pytest.fail(f"{name}: {error}")


@pytest.mark.parametrize(
    "page",
    [
        'Try `curl "$URL/healthz"`.',
        "    curl -s $URL/healthz",
        '```bash\ncurl "$URL/healthz"\n```',
        '- Step\n  ```sh\n  curl "$URL/healthz"\n  ```',
        "```sh\ncurl localhost:8000/healthz\n```",
        '```sh\nmake serve\ncurl "$URL/healthz"\n```',
    ],
)
def test_a_curl_command_that_would_not_be_run_is_refused(page):
    with pytest.raises(Unrunnable):
        script_of(page)
