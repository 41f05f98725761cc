"""A loaded shop in which little or nothing changes."""

import time

from benchmarks.fleet import ShopSync, shop_syncs
from benchmarks.meter import Figures, latencies
from benchmarks.rig import Rig
from benchmarks.tenant import epoch, expect, until
from benchmarks.workload import US, Sample, Target, Workload, figure

WEBHOOKS = 40


def _next_tick(rig: Rig, sync: ShopSync, delivered: int) -> Figures:
    """Brings the next scheduled run forward, and times it from its start."""
    path = f"/syncs/{sync.id}/runs"
    earlier = len(sync.tenant.get(path)["items"])
    with rig.measure(sync.shop, sync.brevo) as figures:
        rig.database.execute(f"UPDATE syncs SET next_run_at = clock() WHERE id = '{sync.id}'")
        new = until("a tick", lambda: sync.tenant.get(path)["items"][:-earlier], 60)
        run = sync.tenant.succeeded(new[0]["id"])
        figures["seconds"] = epoch(run["finished_at"]) - epoch(run["started_at"])
    expect("The run", (run["kind"], run["counts"]["delivered"]), ("scheduled", delivered))
    return figures


def quiet(rig: Rig) -> Sample:
    [sync] = shop_syncs(rig, customers=rig.scaled(1000, least=5))
    return {US: _next_tick(rig, sync, delivered=0)}


def one_changed(rig: Rig) -> Sample:
    [sync] = shop_syncs(rig, customers=rig.scaled(1000, least=5))
    email = sync.brevo("members", list_id=sync.rule["destination"]["list_id"])[0]
    customer = sync.tenant.post(f"/syncs/{sync.id}/records/lookup", email=email)["id"]
    sync.shop("update_customer", id=customer, first_name="Changed")
    figures = _next_tick(rig, sync, delivered=1)
    expect("The name in Brevo", sync.brevo("contact", email=email)["attributes"]["FIRSTNAME"], "Changed")
    return {US: figures}


def _until_confirmed(sync: ShopSync, email: str) -> float:
    def confirmed() -> bool:
        return sync.tenant.post(f"/syncs/{sync.id}/records/lookup", email=email)["state"] == "delivered"

    start = time.perf_counter()
    sync.shop("add_customer", email=email)
    until("a webhook's write", confirmed, 60, longest_pause=0.02)
    seconds = time.perf_counter() - start
    expect("The contact is mailable", sync.brevo("contact", email=email)["mailable"], True)
    return seconds


def webhooks(rig: Rig) -> Sample:
    [sync] = shop_syncs(rig)
    sync.shop("configure", webhook_url=f"{rig.service.url}/v1/hooks/{sync.rule['source']['connection_id']}")
    with rig.measure(sync.shop, sync.brevo) as figures:
        waits = [_until_confirmed(sync, f"new{n}@example.com") for n in range(rig.scaled(WEBHOOKS, least=5))]
    return {US: figures | {"webhooks": len(waits)} | latencies("", waits, tail=95)}


def sweep(rig: Rig) -> Sample:
    [sync] = shop_syncs(rig, customers=rig.scaled(20_000, least=5))
    counts = {"read": sync.customers, "delivered": 0, "removed": 0}
    return {US: rig.run(sync.tenant, sync.id, sync.shop, sync.brevo, kind="sweep", **counts)}


WORKLOADS = (
    Workload(
        "7",
        "A quiet run",
        quiet,
        (
            Target("Shopify requests", figure("calls_shopify"), "", "at most", 1),
            Target("Brevo requests", figure("calls_brevo"), "", "at most", 0),
        ),
    ),
    Workload(
        "8",
        "Shopify webhook to confirmed Brevo write",
        webhooks,
        (Target("Wait, p95", figure("p95_ms"), "ms", "under", 1000),),
    ),
    Workload("wide-one", "A run of one changed customer", one_changed),
    Workload("wide-sweep", "A sweep of 20,000 unchanged customers", sweep),
)
