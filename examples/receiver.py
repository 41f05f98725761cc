"""An endpoint for the HTTP destination that checks signatures and applies each delivery once.

    SIGNING_SECRET=whsec_... python receiver.py --port 9000 --database received.db

It needs only the standard library. Give each sync its own database, since ids are unique only within a sync.
"""

import argparse
import base64
import hmac
import json
import os
import sqlite3
import sys
import time
from collections.abc import Iterable, Mapping
from contextlib import closing
from email.message import Message
from http.server import BaseHTTPRequestHandler, HTTPServer, ThreadingHTTPServer
from typing import Any

MAX_BYTES = 8 * 1024 * 1024
TOLERANCE_SECONDS = 300

# A deleted record keeps its row, with no data, so that a late upsert cannot bring it back.
SCHEMA = """
CREATE TABLE IF NOT EXISTS deliveries (key TEXT PRIMARY KEY NOT NULL);
CREATE TABLE IF NOT EXISTS records (id TEXT PRIMARY KEY NOT NULL, version INTEGER NOT NULL, data TEXT);
"""
KEEP_NEWEST = """
INSERT INTO records VALUES (?, ?, ?)
ON CONFLICT (id) DO UPDATE SET version = excluded.version, data = excluded.data
WHERE excluded.version > records.version
"""


def is_signed(key: bytes, headers: Message, body: bytes) -> bool:
    """Standard Webhooks: an HMAC of the id, the time and the body."""
    timestamp = headers.get("webhook-timestamp", "")
    try:
        if abs(int(time.time()) - int(timestamp)) > TOLERANCE_SECONDS:
            return False
    except ValueError:
        return False
    content = f"{headers.get('webhook-id', '')}.{timestamp}.".encode() + body
    expected = b"v1," + base64.b64encode(hmac.digest(key, content, "sha256"))
    offered = headers.get("webhook-signature", "").encode().split()
    return any(hmac.compare_digest(expected, signature) for signature in offered)


def apply(database: str, records: Iterable[Mapping[str, Any]]) -> int:
    """Returns how many were new. A key commits together with its effect, so a crash keeps both or neither."""
    applied = 0
    with closing(sqlite3.connect(database, timeout=20)) as db, db:
        for record in records:
            if db.execute("INSERT OR IGNORE INTO deliveries VALUES (?)", [record["key"]]).rowcount:
                data = None if record["op"] == "delete" else json.dumps(record["data"])
                applied += db.execute(KEEP_NEWEST, [record["id"], record["version"], data]).rowcount
    return applied


def receiver(port: int, key: bytes, database: str) -> HTTPServer:
    class Handler(BaseHTTPRequestHandler):
        timeout = 30

        def do_POST(self) -> None:
            length = self.headers.get("Content-Length", "")
            if not length.isdecimal():
                return self.answer(411, error="Send a Content-Length.")
            if int(length) > MAX_BYTES:
                return self.answer(413, error="The batch is too large.")
            body = self.rfile.read(int(length))
            if not is_signed(key, self.headers, body):
                return self.answer(401, error="The signature is wrong or too old.")
            try:
                applied = apply(database, json.loads(body)["records"])
            except (ValueError, KeyError, TypeError, sqlite3.IntegrityError):
                return self.answer(400, error="This is not a batch of records. Nothing was applied.")
            return self.answer(200, applied=applied)

        def answer(self, status: int, **fields: object) -> None:
            body = json.dumps(fields).encode()
            self.send_response(status)
            self.send_header("Content-Type", "application/json")
            self.send_header("Content-Length", str(len(body)))
            self.end_headers()
            self.wfile.write(body)

    with closing(sqlite3.connect(database)) as db:
        db.executescript(SCHEMA)
    return ThreadingHTTPServer(("127.0.0.1", port), Handler)


def main() -> None:
    parser = argparse.ArgumentParser(description="Receive Syncward's batches into SQLite.")
    parser.add_argument("--port", type=int, default=9000)
    parser.add_argument("--database", default="received.db")
    options = parser.parse_args()
    try:
        key = base64.b64decode(os.environ.get("SIGNING_SECRET", "").removeprefix("whsec_") + "==")
    except ValueError:
        key = b""
    if len(key) < 16:
        sys.exit(
            "Set SIGNING_SECRET to the connection's signing_secret: whsec_ and 16 or more bytes in base64."
        )
    with receiver(options.port, key, options.database) as server:
        print(f"Listening on http://127.0.0.1:{server.server_port}", flush=True)
        server.serve_forever()


if __name__ == "__main__":
    main()
