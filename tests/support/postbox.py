"""The toy mailing API that the audience of docs/connectors.md writes to. It imports nothing of ours."""

import json
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, HTTPServer
from threading import Thread
from urllib.parse import parse_qs, urlsplit

PAGE_SIZE = 2


class Postbox:
    api_key = "postbox-key-for-tests"

    def __init__(self):
        self.url, self.down, self.contacts = None, False, {}

    def listed(self, list_id):
        return {email for email, contact in self.contacts.items() if list_id in contact["lists"]}

    def mailable(self):
        return {email for email, contact in self.contacts.items() if not contact["blocked"]}

    def unsubscribe(self, email, at):
        self.contacts[email]["blocked"] = True
        self.contacts[email]["opt_outs"].append(at.isoformat())

    def get(self, path, query):
        if path == "/account":
            return {"id": "account-1"}
        emails = query.get("email")
        if emails is None:
            after = query.get("after", [""])[0]
            emails = sorted(email for email in self.listed(query["list"][0]) if email > after)[:PAGE_SIZE]
        return {"contacts": [self.contacts[email] for email in emails if email in self.contacts]}

    def patch(self, body):
        email = body["email"]
        if body.get("rename_from") in self.contacts and email not in self.contacts:
            self.contacts[email] = self.contacts.pop(body["rename_from"]) | {"email": email}
        contact = self.contacts.get(email)
        if contact is None:
            if not body.get("create"):
                return {}
            contact = {"email": email, "name": "", "blocked": False, "lists": [], "opt_outs": []}
        lists = {*contact["lists"], body.get("join")} - {body.get("leave"), None}
        given = {name: body[name] for name in ("name", "blocked") if name in body}
        self.contacts[email] = contact | given | {"lists": sorted(lists)}
        return self.contacts[email]


@contextmanager
def serve_postbox():
    postbox = Postbox()

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            url = urlsplit(self.path)
            self.answer(lambda: postbox.get(url.path, parse_qs(url.query)))

        def do_PATCH(self):
            body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
            self.answer(lambda: postbox.patch(body))

        def answer(self, act):
            known = self.headers["Authorization"] == f"Bearer {postbox.api_key}"
            status = 500 if postbox.down else 200 if known else 401
            content = json.dumps(act() if status == 200 else {}).encode()
            self.send_response(status)
            self.send_header("Content-Length", str(len(content)))
            self.end_headers()
            self.wfile.write(content)

        def log_message(self, *_):
            pass

    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        postbox.url = f"http://127.0.0.1:{server.server_port}"
        Thread(target=server.serve_forever, args=[0.01]).start()
        try:
            yield postbox
        finally:
            server.shutdown()
