"""Each kind of source, as its owner sets it up and edits it."""

import asyncio
import base64
import json
import time
import uuid
from datetime import UTC, datetime
from typing import Any

from standardwebhooks import Webhook

from chaos.checker.evidence import Revision
from chaos.database import PASSWORD, USER
from chaos.rounds import Spec
from chaos.tenant import Tenant

Changes = dict[int, Revision]
SIGNING_SECRET = "whsec_" + base64.b64encode(b"lab-signing-secret-0123456789abc").decode()
_WEBHOOKS_AT_ONCE = 16
# A product's one variant has the product's id plus this.
VARIANT_OFFSET = 10**9
EMAIL_STATES = {"yes": "SUBSCRIBED", "no": "UNSUBSCRIBED", "none": "NOT_SUBSCRIBED"}


class Source:
    # The field that holds a revision's value.
    field = "value"
    consent: str | None = "consent"
    deletes = revives = True
    # Its cursor follows a timestamp, which an edit can leave alone.
    timestamps = False

    def __init__(self, tenant: Tenant, name: str, spec: Spec) -> None:
        self.tenant, self.name, self.kind, self.spec = tenant, name, spec.source, spec
        # Sources with the same name here hold the same addresses.
        self.people = name

    async def connect(self) -> dict[str, Any]:
        """The rule's `source`."""
        raise NotImplementedError

    async def store(self, changes: Changes) -> None:
        raise NotImplementedError

    def email(self, record: int, revision: Revision) -> str:
        return f"{self.people}.{record}.{revision.address}@example.com"

    def row(self, record: int, revision: Revision) -> tuple[int, str, str, bool | None]:
        return (
            record,
            self.email(record, revision),
            f"{self.name}:{revision.value}",
            {"yes": True, "no": False}.get(revision.consent),
        )


class Shop(Source):
    consent = None
    revives = False
    timestamps = True
    webhooks = 0

    async def connect(self) -> dict[str, Any]:
        self.field = "title" if self.kind == "products" else "note"
        self.deletes = self.kind != "orders"
        self.shop = self.tenant.cluster.vendors.shopify.get(self.name)
        self.shop.configure(unlimited=True)
        self._known: dict[int, Revision] = {}
        secret = {"client_id": f"client-{self.name}", "client_secret": f"secret-{self.name}"}
        self._connection = await self.tenant.connect("shopify", {"shop": self.name}, secret)
        self._delivered: list[dict[str, Any]] = []
        return {"connection_id": self._connection, "stream": self.kind}

    async def store(self, changes: Changes) -> None:
        noun, hooks = self.kind.removesuffix("s"), []
        for record, revision in changes.items():
            fields: dict[str, Any] = {self.field: f"{self.name}:{revision.value}"}
            if noun != "product":
                fields["email"] = self.email(record, revision)
            if noun == "customer":
                fields["email_state"] = EMAIL_STATES[revision.consent]
            announced = self.spec.webhooks and revision.touched and record in self._known
            if announced:
                # Signed before the edit, so its body is stale, as that of a late webhook is.
                topic = f"{self.kind}/{'update' if revision.live else 'delete'}"
                hooks.append(self.shop.webhook(topic, str(record)))
            if not revision.live:
                getattr(self.shop, f"delete_{noun}")(str(record))
            elif record in self._known:
                touch = revision.touched and not announced
                getattr(self.shop, f"update_{noun}")(str(record), touch=touch, **fields)
            else:
                # An order from before the sync began goes to Brevo in a batch, and a new one singly.
                age = 86400 * (record % 2)
                times = {"created_at": time.time() - age, "updated_at": time.time()}
                if noun == "product":
                    fields["variants"] = [{"id": record + VARIANT_OFFSET}]
                getattr(self.shop, f"add_{noun}")(id=record, **times, **fields)
            self._known[record] = revision
        await self._deliver(hooks)

    async def _deliver(self, hooks: list[dict[str, Any]]) -> None:
        """As Shopify does: out of order, until each is answered, and some old ones once more."""
        self._delivered, hooks = hooks, [*reversed(hooks), *self._delivered[::5]]
        waiting, path = iter(hooks), f"/v1/hooks/{self._connection}"

        async def send() -> None:
            for hook in waiting:
                await self.tenant.cluster.call("POST", path, content=hook["body"], headers=hook["headers"])

        await asyncio.gather(*(send() for _ in range(_WEBHOOKS_AT_ONCE)))
        self.webhooks += len(hooks)


class Table(Source):
    """`table` is read from a cursor, and `snapshot` whole each time."""

    async def connect(self) -> dict[str, Any]:
        self.timestamps = self.kind == "table"
        self._server, self._database = self.tenant.cluster.database, self.name.replace("-", "_")
        await self._server.execute("postgres", f"CREATE DATABASE {self._database}")
        await self._server.execute(
            self._database,
            """CREATE TABLE records (id int PRIMARY KEY, email text, value text, consent bool,
                at timestamptz);
            CREATE INDEX ON records (at, id)""",
        )
        config = {"host": "127.0.0.1", "port": self._server.port, "database": self._database, "user": USER}
        connection = await self.tenant.connect("postgres", config, {"password": PASSWORD})
        cursor = {"cursor_column": "at", "overlap_seconds": 1} if self.timestamps else {}
        return {"connection_id": connection, "query": "SELECT * FROM records", "key": "id"} | cursor

    async def store(self, changes: Changes) -> None:
        # Without a cursor `at` never moves, so a value that returns gives the very same row.
        rows = [
            (*self.row(n, new), new.touched and self.timestamps) for n, new in changes.items() if new.live
        ]
        await self._server.execute(
            self._database,
            """WITH deleted AS (DELETE FROM records WHERE id = ANY($1))
            INSERT INTO records
            SELECT id, email, value, consent, CASE WHEN touched THEN now() ELSE '2000-01-01' END
            FROM unnest($2::int[], $3::text[], $4::text[], $5::bool[], $6::bool[])
                n(id, email, value, consent, touched)
            ON CONFLICT (id) DO UPDATE SET email = excluded.email, value = excluded.value,
                consent = excluded.consent, at = greatest(records.at, excluded.at)""",
            [record for record, new in changes.items() if not new.live],
            *(zip(*rows, strict=True) if rows else [()] * 5),
        )


class File(Source):
    async def connect(self) -> dict[str, Any]:
        self._rows: Changes = {}
        self._connection = await self.tenant.connect("csv")
        return {"connection_id": self._connection, "key": "id"}

    async def store(self, changes: Changes) -> None:
        self._rows |= changes
        rows = [self.row(record, revision) for record, revision in self._rows.items() if revision.live]
        cells = {True: "yes", False: "no", None: ""}
        lines = [f"{id},{email},{value},{cells[consent]}" for id, email, value, consent in rows]
        content = "\n".join(["id,email,value,consent", *lines])
        await self.tenant.call("PUT", f"/connections/{self._connection}/file", content=content)


class Push(Source):
    async def connect(self) -> dict[str, Any]:
        self._connection = await self.tenant.connect("push", secret={"signing_secret": SIGNING_SECRET})
        return {"connection_id": self._connection, "key": "id"}

    async def store(self, changes: Changes) -> None:
        records = [
            dict(zip(("id", "email", "value", "consent"), self.row(record, revision), strict=True))
            if revision.live
            else {"id": record, "_deleted": True}
            for record, revision in changes.items()
        ]
        body, identifier, now = json.dumps({"records": records}), uuid.uuid4().hex, datetime.now(UTC)
        headers = {
            "webhook-id": identifier,
            "webhook-timestamp": str(int(now.timestamp())),
            "webhook-signature": Webhook(SIGNING_SECRET).sign(identifier, now, body),
        }
        await self.tenant.cluster.call("POST", f"/v1/hooks/{self._connection}", content=body, headers=headers)


SOURCES: dict[str, type[Source]] = {
    "customers": Shop,
    "orders": Shop,
    "products": Shop,
    "checkouts": Shop,
    "table": Table,
    "snapshot": Table,
    "csv": File,
    "push": Push,
}
