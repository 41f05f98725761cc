"""Loads of other kinds of data than the numbered workloads use."""

import base64
import csv
import io
import secrets
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from time import time

import orjson

from app.core import signing
from benchmarks.databases import PEOPLE
from benchmarks.rig import Rig
from benchmarks.tenant import Json, Tenant, call, expect
from benchmarks.workload import Sample, Workload
from benchmarks.workloads.rows import table_sync

ROWS = 50_000
_WIDE = {"id": "n"} | {f"{name}_{copy}": value for copy in range(25) for name, value in PEOPLE.items()}
_EXPRESSIONS = {
    "email": "email | trim | lower",
    "name": "[first_name, last_name] | join(' ') | title",
    "tier": "'gold' if spent > 5000 else 'standard'",
    "per_seat": "(spent / seats) | round(2)",
    "since": "signed_up_at | date('%d/%m/%Y')",
    "account": "{'plan': plan | upper, 'large': seats >= 20}",
}
# A name, how many rows, and what differs from the plain table.
_TABLES = (
    ("plain", ROWS, {}),
    ("201 columns", 5000, {"columns": _WIDE}),
    ("six expressions and a filter", ROWS, {"mapping": _EXPRESSIONS, "filter": "seats > 0 and '@' in email"}),
    ("text keys", ROWS, {"columns": PEOPLE | {"id": PEOPLE["email"]}}),
    ("UUID keys", ROWS, {"columns": PEOPLE | {"id": "md5(n::text)::uuid"}}),
)
_PUSH_BATCH, _PUSHERS = 100, 8


def tables(rig: Rig) -> Sample:
    sample = {}
    for number, (name, rows, differences) in enumerate(_TABLES):
        sync = table_sync(rig, rig.scaled(rows), latency=0, table=f"table_{number}", **differences)
        sample[name] = sync.run(sync.rows)
        del sample[name]["percent_sent"]
    return sample


def catalogue(rig: Rig) -> Sample:
    tenant, shop, brevo = rig.tenant(), rig.shop(), rig.brevo()
    sizes = {"products": rig.scaled(1000, least=10), "orders": rig.scaled(100, least=10)}
    shop("seed_customers", n=100)
    shop("seed_products", n=sizes["products"])
    shop("seed_orders", n=sizes["orders"], max_lines=60)
    brevo("activate_ecommerce", currency="USD")
    sample = {}
    for stream, size in sizes.items():
        rule = {"source": shop.source(tenant, stream), "destination": brevo.destination(tenant, stream)}
        sample[stream] = rig.run(tenant, tenant.publish(rule), shop, brevo, read=size, delivered=size)
    expect("Orders in Brevo", len(brevo("orders")), sizes["orders"])
    ids = {product["id"].rpartition("/")[2] for product in shop("products", fields=["id"])}
    expect("Products missing from Brevo", len(ids - {product["id"] for product in brevo("products")}), 0)
    return sample


def _person(n: int) -> Json:
    names = {"first_name": "Zoë", "last_name": f"Sample, {n % 1009}"}
    return {"id": n, "email": f"person{n}@example.com", **names, "seats": n % 50, "spent": f"{n / 7:.2f}"}


def _load(rig: Rig, tenant: Tenant, connection_id: str, rows: int) -> Sample:
    endpoint = rig.endpoint(0)
    rule = {
        "source": {"connection_id": connection_id, "key": "id"},
        "destination": endpoint.destination(tenant),
    }
    with rig.measure() as publishing:
        sync_id = tenant.publish(rule | {"mapping": {name: name for name in _person(1)}})
    load = rig.run(tenant, sync_id, endpoint, read=rows, delivered=rows)
    expect("Records at the endpoint", endpoint.received(), rows)
    return {"preview and publish": publishing, "load": load}


def upload(rig: Rig) -> Sample:
    tenant, rows, text = rig.tenant(), rig.scaled(100_000), io.StringIO()
    writer = csv.DictWriter(text, list(_person(1)))
    writer.writeheader()
    writer.writerows(map(_person, range(1, rows + 1)))
    connection_id, content = tenant.connect("csv"), text.getvalue().encode()
    with rig.measure() as figures:
        call(tenant.client, "PUT", f"/connections/{connection_id}/file", content=content)
    return {"upload": figures | {"records": rows}} | _load(rig, tenant, connection_id, rows)


def _push(rig: Rig, connection_id: str, secret: str, body: bytes) -> None:
    headers = signing.sign(secret, secrets.token_hex(8), time(), body)
    call(rig.operator, "POST", f"/v1/hooks/{connection_id}", content=body, headers=headers)


def burst(rig: Rig) -> Sample:
    tenant, secret = rig.tenant(), "whsec_" + base64.b64encode(secrets.token_bytes(32)).decode()
    connection_id = tenant.connect("push", secret={"signing_secret": secret})
    rows = rig.scaled(ROWS // _PUSH_BATCH) * _PUSH_BATCH
    bodies = [
        orjson.dumps({"records": [_person(n) for n in range(first, first + _PUSH_BATCH)]})
        for first in range(1, rows + 1, _PUSH_BATCH)
    ]
    with rig.measure() as figures, ThreadPoolExecutor(_PUSHERS) as pool:
        list(pool.map(partial(_push, rig, connection_id, secret), bodies))
    return {"burst": figures | {"records": rows}} | _load(rig, tenant, connection_id, rows)


WORKLOADS = (
    Workload("wide-tables", "50,000 rows (5,000 wide ones) to HTTP, no latency", tables),
    Workload("wide-catalogue", "1,000 products, and 100 orders of up to 60 lines, to Brevo", catalogue),
    Workload("wide-csv", "A CSV file of 100,000 rows to HTTP", upload),
    Workload("wide-push", "50,000 records pushed 100 at a time by 8 senders, then to HTTP", burst),
)
