"""A real Ghost on loopback, from its makers' npm package, on MariaDB, with its outside calls off.

python -m tests.support.ghost_server install    downloads it, and prepares its database
python -m tests.support.ghost_server serve      prints its URL and key, and runs until interrupted
"""

import argparse
import json
import os
import shutil
import signal
import subprocess
import sys
import tarfile
import time
from contextlib import contextmanager, suppress
from dataclasses import asdict, dataclass
from pathlib import Path

import httpx
import psutil
from aiosmtpd.controller import Controller
from aiosmtpd.handlers import Mailbox
from platformdirs import user_cache_path

from tests.support.databases import quick_folder
from tests.support.mariadb import PASSWORD, USER, mariadb_server
from tests.support.ports import reserved_port
from tests.support.programs import program

VERSION, TOOLS = "6.65.0", ("node@22", "pnpm@12.4.2")
HOME = user_cache_path("syncward") / f"ghost-{VERSION}"
# The database of a site that is set up, and its key. The key is written last.
DUMP, KEY = HOME / "site.sql", HOME / "admin-api-key"
OWNER = {"name": "Owner", "email": "owner@example.com", "password": "correct-horse-battery-7"}
_START_SECONDS = 300


@dataclass(frozen=True)
class Server:
    url: str
    admin_api_key: str
    # A Maildir of all that Ghost has mailed.
    mail_folder: str
    # MariaDB's socket, for what only a mail provider could cause, such as a bounce.
    database_socket: str
    pid: int


_CONFIG = {
    "logging": {"transports": ["stdout"], "level": "warn"},
    "security": {"staffDeviceVerification": False},
    "database": {
        "connection": {"host": "127.0.0.1", "database": "ghost", "user": USER, "password": PASSWORD}
    },
    "mail": {"transport": "SMTP", "from": "site@example.com", "options": {"host": "127.0.0.1"}},
    # Gravatar, pings, the update check, the directory of sites and payments would all call out.
    "privacy": {"useTinfoil": True},
    "updateCheck": {"url": ""},
    "explore": {"update_url": "", "testimonials_url": ""},
    "machinePayments": {"x402": {"enabled": False}},
}


def _await_start(url, process, log):
    deadline = time.monotonic() + _START_SECONDS
    with httpx.Client(trust_env=False, timeout=_START_SECONDS) as http:
        while process.poll() is None and time.monotonic() < deadline:
            with suppress(httpx.TransportError):
                if http.get(f"{url}/ghost/api/admin/site/").is_success:
                    return
            time.sleep(0.2)
    raise RuntimeError(f"Ghost did not start: {log.read_text()[-3000:]}")


@contextmanager
def ghost_server(fresh=False):
    """Yields a `Server` with a copy of the prepared site, or with no site at all if `fresh`."""
    with mariadb_server() as database, quick_folder() as name:
        folder, port = Path(name), reserved_port()
        database.run("CREATE DATABASE ghost")
        if not fresh:
            database.run(DUMP.read_text(), "ghost")
        shutil.copytree(HOME / "package/content", folder / "content")
        sink = Controller(Mailbox(folder / "mail"), hostname="127.0.0.1", port=reserved_port())
        url, log = f"http://127.0.0.1:{port}", folder / "log"
        # Ghost lays its environment over `_CONFIG`, so it gets none of this process's.
        environment = {
            "NODE_ENV": "production",
            "url": url,
            "server__host": "127.0.0.1",
            "server__port": str(port),
            "database__connection__port": str(database.port),
            "mail__options__port": str(sink.port),
            "paths__contentPath": str(folder / "content"),
        }
        command, package = [HOME / "node_modules/.bin/node", "index.js"], HOME / "package"
        sink.start()
        with (
            log.open("wb") as output,
            subprocess.Popen(command, cwd=package, env=environment, stdout=output, stderr=output) as process,
        ):
            try:
                _await_start(url, process, log)
                key = "" if fresh else KEY.read_text()
                yield Server(url, key, str(folder / "mail"), str(database.socket), process.pid)
            finally:
                process.kill()
                sink.stop()


def _download():
    npm = program("npm", "npm")
    HOME.mkdir(parents=True, exist_ok=True)
    (HOME / "package.json").write_text("{}")
    subprocess.run([npm, "install", "--silent", *TOOLS], cwd=HOME, check=True)
    subprocess.run([npm, "pack", "--silent", f"ghost@{VERSION}"], cwd=HOME, check=True)
    with tarfile.open(HOME / f"ghost-{VERSION}.tgz") as archive:
        archive.extractall(HOME, filter="data")
    environment = os.environ | {"PATH": f"{HOME}/node_modules/.bin:{os.environ['PATH']}"}
    command = ["pnpm", "install", "--silent", "--prod", "--frozen-lockfile", "--ignore-scripts"]
    subprocess.run(command, cwd=HOME / "package", env=environment, check=True)
    (HOME / "package/config.production.json").write_text(json.dumps(_CONFIG))


def _set_up_site(url):
    """Makes the owner and an integration, as a person would in the browser. Returns the integration's key."""
    base = f"{url}/ghost/api/admin"
    with httpx.Client(base_url=base, headers={"Origin": url}, trust_env=False, timeout=120) as http:
        setup = {"setup": [OWNER | {"blogTitle": "Test Site"}]}
        http.post("/authentication/setup/", json=setup).raise_for_status()
        login = {"username": OWNER["email"], "password": OWNER["password"]}
        http.post("/session/", json=login).raise_for_status()
        made = http.post("/integrations/?include=api_keys", json={"integrations": [{"name": "Syncward"}]})
        keys = made.raise_for_status().json()["integrations"][0]["api_keys"]
    return next(key["secret"] for key in keys if key["type"] == "admin")


def install():
    if not KEY.exists():
        print(f"Installing Ghost {VERSION} in {HOME}. It takes about a minute and 600 MB.", flush=True)
        _download()
        with ghost_server(fresh=True) as server:
            key = _set_up_site(server.url)
            dump = [program("mariadb-dump", "mariadb-server"), "--no-defaults", "-uroot"]
            options = [f"--socket={server.database_socket}", f"--result-file={DUMP}", "ghost"]
            subprocess.run([*dump, *options], check=True)
        KEY.write_text(key)
    print(f"Ghost {VERSION} is ready in {HOME}.")


def serve(until_pid):
    signal.signal(signal.SIGTERM, lambda *_: sys.exit())
    with suppress(KeyboardInterrupt), ghost_server() as server:
        print(json.dumps(asdict(server)), flush=True)
        watched = psutil.Process(until_pid or server.pid)
        with suppress(psutil.NoSuchProcess):
            while watched.status() != psutil.STATUS_ZOMBIE:
                time.sleep(0.5)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("command", choices=["install", "serve"])
    parser.add_argument("--until-pid", type=int, help="stop serving when this process ends")
    options = parser.parse_args()
    if options.command == "install":
        install()
    else:
        serve(options.until_pid)
