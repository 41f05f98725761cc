"""The real Ghost in a test. A whole run shares one server, so each test has its own newsletter and domain."""

import fcntl
import json
import mailbox
import os
import subprocess
import sys
import time
from contextlib import asynccontextmanager
from pathlib import Path
from uuid import uuid4

import httpx
import jwt
import pytest
from aiohttp import web

from tests.support.ghost_server import KEY, Server
from tests.support.mariadb import MariaDB

ABSENT = "Ghost is not installed. `make ghost` installs it."
_ADMIN = "/ghost/api/admin"


@pytest.fixture
def ghost_server(pytestconfig, tmp_path_factory):
    """The first of the run's processes to need it starts it. It ends with the run, however that ends."""
    if not KEY.exists():
        (pytest.fail if os.environ.get("CI") else pytest.skip)(ABSENT)
    config, folders = pytestconfig, tmp_path_factory
    worker = hasattr(config, "workerinput")
    folder = folders.getbasetemp().parent if worker else folders.getbasetemp()
    with (folder / "ghost.json").open("a+") as shared, (folder / "ghost.log").open("ab") as log:
        fcntl.flock(shared, fcntl.LOCK_EX)
        if not Path(shared.name).read_text():
            run = os.getppid() if worker else os.getpid()
            command = [sys.executable, "-m", "tests.support.ghost_server", "serve", f"--until-pid={run}"]
            streams = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": log}
            with subprocess.Popen(command, cwd=config.rootpath, text=True, **streams).stdout as output:
                shared.write(output.readline())
            shared.flush()
        described = Path(shared.name).read_text()
    assert described, (folder / "ghost.log").read_text()
    return Server(**json.loads(described))


class Site:
    """Ghost as its staff and its readers use it. Syncward reaches it at `url`, through a proxy."""

    def __init__(self, server, http):
        self.server, self._http = server, http
        self.domain = f"t{uuid4().hex[:12]}.example.com"
        # "METHOD /path" of each call through the proxy.
        self.calls = []
        # While this is a status, the proxy answers every call with it.
        self.failing = None
        self._hooks = []

    def address(self, name):
        return f"{name}@{self.domain}"

    def connection(self):
        return {"config": {"url": self.url}, "secret": {"admin_api_key": self.server.admin_api_key}}

    def _request(self, method, path, body=None, **params):
        key_id, secret = self.server.admin_api_key.split(":")
        claims = {"iat": int(time.time()), "exp": int(time.time()) + 60, "aud": "/admin/"}
        token = jwt.encode(claims, bytes.fromhex(secret), "HS256", {"kid": key_id})
        headers = {"Authorization": f"Ghost {token}"}
        url = f"{self.server.url}{_ADMIN}{path}"
        return self._http.request(method, url, json=body, params=params, headers=headers)

    def admin(self, method, path, body=None, **params):
        response = self._request(method, path, body, **params)
        assert response.is_success, response.text
        return response.json() if response.content else None

    def create_newsletter(self):
        newsletter = {"name": uuid4().hex, "subscribe_on_signup": False}
        return self.admin("POST", "/newsletters/", {"newsletters": [newsletter]})["newsletters"][0]["id"]

    def set_status(self, status):
        self.admin("PUT", f"/newsletters/{self.newsletter_id}/", {"newsletters": [{"status": status}]})

    def members(self):
        """This test's, by address."""
        found, page = {}, 1
        while page:
            body = self.admin("GET", "/members/", filter=f"email:~$'@{self.domain}'", limit=100, page=page)
            found |= {member["email"]: member for member in body["members"]}
            page = body["meta"]["pagination"]["next"]
        return found

    def mailable(self, newsletter_id=None):
        return {
            address
            for address, member in self.members().items()
            if any(each["id"] == (newsletter_id or self.newsletter_id) for each in member["newsletters"])
            and not member["email_suppression"]["suppressed"]
        }

    def labels(self, address):
        return {label["name"] for label in self.members()[address]["labels"]}

    def add_member(self, address, newsletters=(), **fields):
        member = {"email": address, "newsletters": [{"id": each} for each in newsletters]} | fields
        self.admin("POST", "/members/", {"members": [member]})

    def edit_member(self, address, **fields):
        self.admin("PUT", f"/members/{self.members()[address]['id']}/", {"members": [fields]})

    def delete_member(self, address):
        self.admin("DELETE", f"/members/{self.members()[address]['id']}/")

    def _reader_link(self, address):
        return httpx.URL(self.members()[address]["unsubscribe_url"])

    def unsubscribe(self, address, newsletter_id=None):
        """The reader uses the one-click link in a mail of that newsletter."""
        path = f"/newsletters/{newsletter_id or self.newsletter_id}/"
        link = self._reader_link(address).copy_add_param(
            "newsletter", self.admin("GET", path)["newsletters"][0]["uuid"]
        )
        response = self._http.post(link, data={"List-Unsubscribe": "One-Click"})
        assert response.status_code == 201, (response.status_code, response.text[:300])

    def choose(self, address, newsletters):
        """The reader sets their newsletters on the site's preferences page."""
        link = self._reader_link(address).copy_with(path="/members/api/member/newsletters/")
        self._http.put(link, json={"newsletters": [{"id": each} for each in newsletters]}).raise_for_status()

    def bounce(self, address):
        """As Ghost records what its mail provider reports."""
        address = address.replace("'", "''")
        MariaDB(0, self.server.database_socket, 0).run(
            f"""INSERT INTO suppressions (id, email, reason, created_at)
                VALUES ('{uuid4().hex[:24]}', '{address}', 'bounce', UTC_TIMESTAMP());
                UPDATE members SET email_disabled = 1 WHERE email = '{address}'""",
            "ghost",
        )

    def mails(self):
        """All that Ghost has sent to or about this test's members."""
        letters = [letter.walk() for letter in mailbox.Maildir(self.server.mail_folder)]
        texts = [
            b"".join(part.get_payload(decode=True) or b"" for part in parts).decode() for parts in letters
        ]
        return [text for text in texts if self.domain in text]

    def writes(self):
        return [call for call in self.calls if not call.startswith("GET")]

    def intercept(self, match, before=None, after=None, answer=None, forward=True):
        """Once, around the next call that starts with `match`. With `answer`, the caller gets that status.

        Without `forward` the call is kept from Ghost, until `self.late()` sends it.
        """
        self._hooks.append((match, before, after, answer, forward))

    async def _proxy(self, request):
        call, body = f"{request.method} {request.path.removeprefix(_ADMIN)}", await request.read()
        self.calls.append(call)
        if self.failing:
            return web.Response(status=self.failing)
        hook = next((hook for hook in self._hooks if call.startswith(hook[0])), None)
        self._hooks = [each for each in self._hooks if each is not hook]
        _, before, after, answer, forward = hook or ("", None, None, None, True)
        headers = {name: value for name, value in request.headers.items() if name.lower() != "host"}

        def send():
            url = self.server.url + request.raw_path
            return self._http.request(request.method, url, content=body, headers=headers)

        if not forward:
            self.late = send
            return web.Response(status=answer)
        if before:
            before()
        reply = send()
        if after:
            after()
        if answer:
            return web.Response(status=answer)
        kept = {name: reply.headers[name] for name in ("Content-Type", "Date") if name in reply.headers}
        return web.Response(status=reply.status_code, body=reply.content, headers=kept)


@asynccontextmanager
async def open_site(server):
    with httpx.Client(trust_env=False, verify=False, timeout=120) as http:
        site = Site(server, http)
        site.newsletter_id = site.create_newsletter()
        app = web.Application()
        app.router.add_route("*", "/{path:.*}", site._proxy)
        runner = web.AppRunner(app, access_log=None, shutdown_timeout=0.1)
        await runner.setup()
        try:
            await web.TCPSite(runner, "127.0.0.1", 0).start()
            site.url = f"http://127.0.0.1:{runner.addresses[0][1]}"
            yield site
        finally:
            await runner.cleanup()


@pytest.fixture
async def site(ghost_server):
    """Import `ghost_server` with it."""
    async with open_site(ghost_server) as site:
        yield site
