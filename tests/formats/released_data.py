"""Has the release fill a workspace with every kind of connection, and records in every state."""

import json
import time
from dataclasses import dataclass
from functools import partial

import httpx

from app.client import ENDED
from app.core import signing
from app.sandbox.control import SandboxProcess
from benchmarks.databases import Warehouse
from tests.support.release import until

BREVO_KEY = "sandbox-key"
PUSH_SECRET = signing.new_secret()
AUDIENCE = {"mapping": {"email": "email"}, "consent": "ok"}
USERS = """
CREATE TABLE users (
    id int PRIMARY KEY, email text, name text, plan text DEFAULT 'team', ok boolean DEFAULT true,
    spent numeric(8, 2) DEFAULT 12.50, born date DEFAULT '1990-05-17', tags text[] DEFAULT '{a,b}',
    extra jsonb DEFAULT '{"b": 1.5, "a": null}', updated_at timestamptz DEFAULT now()
);
INSERT INTO users (id, email, name)
SELECT n, 'user' || n || '@example.com', 'Zoë ' || n FROM generate_series(1, 9) n;
UPDATE users SET name = NULL, spent = NULL, born = NULL WHERE id = 2;
UPDATE users SET plan = 'free' WHERE id = 3;
UPDATE users SET ok = false WHERE id = 4;
UPDATE users SET ok = NULL WHERE id = 5;
UPDATE users SET email = 'not an address' WHERE id = 6;
"""
FILE = """Id,Email,Name,Newsletter,Member,Joined,Score,Zip,Born
1,guest1@example.com,Ann,yes,Y,2024-03-14,1.50,01234,1990-05-17T00:00:00+02:00
2,guest2@example.com,,yes,N,,,,
3,guest3@example.com,Cy,no,Y,2024-03-15,2,12345,
4,guest4 at example.com,Di,yes,Y,2024-03-16,3,12345,
5,guest5@example.com,Ed,{},N,2024-03-17,4,12345,
6,guest6@example.com,Flo,,N,2024-03-18,5,12345,
"""


@dataclass
class Systems:
    """What is outside Syncward, and stays as it is through an upgrade."""

    sandbox: SandboxProcess
    warehouse: Warehouse

    def __post_init__(self):
        self.shop = partial(self.sandbox.call, "shopify", "acme")
        self.brevo = partial(self.sandbox.call, "brevo", BREVO_KEY)
        self.receiver = partial(self.sandbox.call, "receiver")
        self.shop("configure", unlimited=True)
        self.brevo("configure", unlimited=True, import_seconds=0, order_batch_seconds=0, record_requests=True)
        self.brevo("activate_ecommerce", currency="USD")

    def customer(self, name):
        return next(one["id"] for one in self.shop("customers") if one["email"] == f"{name}@example.com")

    def change(self, name, **fields):
        self.shop("update_customer", id=self.customer(name), **fields)


class Filling:
    def __init__(self, workspace, systems):
        self.workspace, self.systems = workspace, systems
        self.shop = workspace.connect(
            "shopify", config={"shop": "acme"}, secret={"access_token": "shpat_acme"}
        )
        self.brevo = workspace.connect("brevo", secret={"api_key": BREVO_KEY})
        workspace.api.post("/channels", kind="webhook", url=systems.sandbox.receiver_url("alerts"))

    def new_list(self, **options):
        return self.brevo | {"list_id": self.systems.brevo("create_list")} | options

    def endpoint(self, name):
        return self.workspace.connect("http", config={"url": self.systems.sandbox.receiver_url(name)})

    def load(self, name, source, destination, **rule):
        self.workspace.publish(name, source, destination, **rule)
        self.workspace.run(name)

    def shopify(self):
        systems, run = self.systems, self.workspace.run
        shop, customers = systems.shop, self.shop | {"stream": "customers"}
        people = {
            "plain": {"first_name": "Ann", "last_name": "Sample"},
            "blank": {},
            "texted": {"phone": "+12025550101", "sms_state": "SUBSCRIBED"},
            "no-more-texts": {"phone": "+12025550102", "sms_state": "SUBSCRIBED"},
            "no-texts": {"phone": "+12025550103", "sms_state": "UNSUBSCRIBED"},
            "only-texts": {"phone": "+12025550104", "sms_state": "SUBSCRIBED"},
            "never": {"email_state": "NOT_SUBSCRIBED"},
            "gone-before": {"email_state": "UNSUBSCRIBED"},
            "known-and-gone": {"email_state": "UNSUBSCRIBED"},
            "trader": {"tags": ["wholesale"]},
            "capital-trader": {"tags": ["Wholesale"]},
        } | {name: {} for name in ("withdrew", "lapsed", "opted-out", "blocked-before", "deleted", "moved")}
        for name, fields in people.items():
            shop("add_customer", email=f"{name}@example.com", **fields)
        shop("add_customer", email=None)
        for name in ("blocked-before", "known-and-gone"):
            systems.brevo("add_contact", email=f"{name}@example.com")
        systems.brevo("unsubscribe", email="blocked-before@example.com")
        mug = shop("add_product", variants=[{"price": "9.95"}], title="Mug")
        shop("add_product", title="Poster", image="https://cdn.example.com/poster.png")
        shop("add_product", variants=[{"price": "5.00"}, {"price": "6.00"}], title="Shirt")

        def order(name, **fields):
            return shop("add_order", customer=systems.customer(name), lines=[{"product": mug}], **fields)

        order("plain", created_at=int(time.time()) - 86_400)
        mapping = {"email": "email", "FIRSTNAME": "first_name", "SMS": "phone", "SPENT": "total_spent"}
        self.load("customers", customers, self.new_list(), mapping=mapping, filter="'wholesale' not in tags")
        self.load("customers to HTTP", customers, self.endpoint("customers"))
        self.load("products", self.shop | {"stream": "products"}, self.brevo | {"object": "products"})
        self.load("products to HTTP", self.shop | {"stream": "products"}, self.endpoint("products"))
        self.load("orders", self.shop | {"stream": "orders"}, self.brevo | {"object": "orders"})
        self.load("orders to HTTP", self.shop | {"stream": "orders"}, self.endpoint("orders"))
        # The shop's times are whole seconds, and these orders must be later than their sync's beginning.
        time.sleep(1.1)
        for name in ("plain", "never", "gone-before", "withdrew"):
            order(name)
        shop("refund_order", id=order("blank"), amount="1.00")
        shop("add_order")
        order("texted", processed_at=int(time.time()) - 400 * 86_400)
        systems.change("withdrew", email_state="UNSUBSCRIBED")
        systems.change("only-texts", email_state="UNSUBSCRIBED")
        systems.change("lapsed", email_state="NOT_SUBSCRIBED")
        systems.change("no-more-texts", sms_state="UNSUBSCRIBED")
        systems.change("moved", email="moved-here@example.com")
        systems.brevo("unsubscribe", email="opted-out@example.com")
        shop("delete_customer", id=systems.customer("deleted"))
        for name in list(self.workspace.paths):
            run(name)
            run(name, "sweep")

    def postgres(self):
        workspace, warehouse = self.workspace, self.systems.warehouse
        warehouse.execute(USERS)
        users = warehouse.source(self, "users")
        mapping = {"email": "email", "FIRSTNAME": "name", "SPENT": "spent", "BORN": "born"}
        self.load("table", users, self.new_list(), mapping=mapping, consent="ok", filter="plan != 'free'")
        self.load("table with a cursor", users | {"cursor_column": "updated_at"}, self.endpoint("users"))
        warehouse.execute("""
            UPDATE users SET ok = false, updated_at = now() WHERE id = 7;
            UPDATE users SET ok = NULL, updated_at = now() WHERE id = 8;
            DELETE FROM users WHERE id = 9""")
        workspace.run("table")
        workspace.run("table with a cursor", "sweep")

    def connect(self, kind, **parts):
        return self.workspace.connect(kind, **parts)["connection_id"]

    def csv(self):
        file = self.workspace.connect("csv") | {"key": "id"}
        upload = partial(self.workspace.api.request, "PUT", f"/connections/{file['connection_id']}/file")
        upload(content=FILE.format("yes"))
        mapping = {name: name.lower() for name in ("email", "MEMBER", "JOINED", "SCORE", "ZIP", "BORN")}
        self.load("file", file, self.new_list(on_withdraw="unlist"), mapping=mapping, consent="newsletter")
        self.load("file to HTTP", file, self.endpoint("file"))
        upload(content=FILE.format("no"))
        self.workspace.run("file")
        self.workspace.run("file to HTTP")

    def push(self):
        source = self.workspace.connect("push", secret={"signing_secret": PUSH_SECRET}) | {"key": "id"}
        records = [
            {"id": 1, "email": "pushed1@example.com", "ok": True, "born": "1990-05-17", "ratio": 0.1},
            {"id": 2, "email": "pushed2@example.com", "ok": True, "born": "1990-05-17T00:00:00+02:00"},
            {"id": 3, "email": "pushed3@example.com\u200b", "ok": True, "born": None},
            {"id": 4, "email": "pushed4@example.com", "ok": False, "born": ""},
            {"id": 5, "_deleted": True},
            {"email": "keyless@example.com"},
        ]
        body = json.dumps({"records": records}).encode()
        url = self.workspace.api.http.base_url.join(f"/v1/hooks/{source['connection_id']}")
        headers = signing.sign(PUSH_SECRET, "batch-1", time.time(), body)
        httpx.post(url, content=body, headers=headers, trust_env=False).raise_for_status()
        self.load("push", source, self.new_list(), mapping={"email": "email", "BORN": "born"}, consent="ok")
        self.load("push to HTTP", source, self.endpoint("push"))

    def table(self, name, rows):
        columns = {"id": "n", "email": f"'{name}' || n || '@example.com'", "ok": "true"}
        self.systems.warehouse.create(name, rows, columns)
        return self.systems.warehouse.source(self, name)

    def stopped(self):
        workspace, warehouse = self.workspace, self.systems.warehouse
        self.load("held", self.table("shrinking", 150), self.endpoint("held"))
        warehouse.execute("DELETE FROM shrinking WHERE id > 10")
        assert workspace.reaches(workspace.start("held"), *ENDED, "held")["status"] == "held"

        self.load("paused", self.table("resting", 3), self.new_list(), **AUDIENCE)
        workspace.api.post(f"{workspace.paths['paused']}/pause")
        self.load("edited", self.table("edited", 3), self.new_list(), **AUDIENCE)
        rule = workspace.api.get(workspace.paths["edited"])["rule"] | {"filter": "id > 2"}
        workspace.api.send("PATCH", workspace.paths["edited"], {"rule": rule})
        for name in ("paused", "edited"):
            workspace.api.send("PATCH", workspace.paths[name], {"schedule": {"every_seconds": 900}})
        warehouse.execute("UPDATE resting SET ok = id > 1; UPDATE edited SET ok = id > 1")

    def unfinished(self):
        """Last, since the release is to stop before these end."""
        workspace, systems, crowd = self.workspace, self.systems, self.table("crowd", 60)
        workspace.publish("pending import", crowd, self.new_list(), **AUDIENCE)
        workspace.publish("in doubt", crowd, self.endpoint("doubt"))

        systems.receiver("doubt", "fault", kind="drop", when="after", times=None)
        run = workspace.start("in doubt")
        until("a write whose answer is lost", lambda: systems.receiver("doubt", "records"))
        workspace.api.post(f"/runs/{run['id']}/cancel")
        workspace.rest("in doubt")
        systems.receiver("doubt", "clear_faults")

        earlier = len(systems.brevo("processes"))
        systems.brevo("configure", import_seconds=20)
        workspace.start("pending import")
        until("the import", lambda: systems.brevo("processes")[earlier:])
        systems.brevo("configure", import_seconds=0)


def fill(workspace, systems):
    filling = Filling(workspace, systems)
    for part in (
        filling.shopify,
        filling.postgres,
        filling.csv,
        filling.push,
        filling.stopped,
        filling.unfinished,
    ):
        part()
