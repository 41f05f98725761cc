"""First loads of a shop's customers into a Brevo list."""

import math

from app.sandbox.shopify.settings import PLANS
from benchmarks import peers
from benchmarks.meter import Figures
from benchmarks.rig import Rig, open_rig
from benchmarks.tenant import Json, expect, until
from benchmarks.vendors import Brevo, Shop
from benchmarks.workload import GROWTH, US, Sample, Target, Workload, faster_than, figure, memory_under, ratio

CUSTOMERS = 100_000
# What a page of the leanest query for an email, its consent and the names costs.
PAGE_SIZE, PAGE_POINTS = 250, 24


def _by_syncward(rig: Rig, shop: Shop, plan: str, size: int, subscribed: int) -> Figures:
    tenant, brevo = rig.tenant(), rig.brevo()
    destination = brevo.destination(tenant)
    sync_id = tenant.publish({"source": shop.source(tenant), "destination": destination})
    shop("configure", plan=plan)  # fills the bucket
    shop("clear_log")
    figures = rig.run(tenant, sync_id, shop, brevo, read=size, delivered=subscribed)
    expect("Contacts on the list", brevo("count_contacts", list_id=destination["list_id"]), subscribed)
    expect("Contacts in the account", brevo("count_contacts"), subscribed)
    return figures | {"points": shop("stats")["cost"]}


def _dlt_job(shop: Shop, brevo: Brevo) -> Json:
    shop_url = shop.sandbox.shopify_url.format(shop=shop.name) + "/admin/api/2026-10/graphql.json"
    source = {"name": shop.name, "shop_url": shop_url, "token": shop.token}
    return source | {"brevo_url": brevo.sandbox.brevo_url, "key": brevo.name, "list_id": brevo("create_list")}


def _by_dlt(rig: Rig, shop: Shop, plan: str, size: int, subscribed: int) -> Figures:
    small, brevo = rig.shop(), rig.brevo()
    small("seed_customers", n=10)
    shop("configure", plan=plan)
    shop("clear_log")
    job = _dlt_job(shop, brevo)
    figures = peers.run(rig, "dlt_shop", job, _dlt_job(small, rig.brevo()), shop, brevo)
    until("dlt's imports", lambda: brevo("count_contacts", list_id=job["list_id"]) == subscribed, 30)
    return figures | {"records": size, "points": shop("stats")["cost"]}


def first_load(rig: Rig, plan: str, size: int, with_peers: bool = False) -> Sample:
    shop = rig.shop()
    subscribed = shop("seed_customers", n=size)
    sample = {US: _by_syncward(rig, shop, plan, size, subscribed)}
    if with_peers:
        sample["dlt"] = _by_dlt(rig, shop, plan, size, subscribed)
    return sample


def plus(rig: Rig) -> Sample:
    return first_load(rig, "plus", rig.scaled(CUSTOMERS), rig.options.peers)


def standard(rig: Rig) -> Sample:
    size = rig.scaled(CUSTOMERS)
    sample = first_load(rig, "standard", size, rig.options.peers)
    rate, bucket = PLANS["standard"]
    if (limit := (math.ceil(size / PAGE_SIZE) * PAGE_POINTS - bucket) / rate) > 0:
        sample[US]["times_the_limit"] = sample[US]["seconds"] / limit
    return sample


def tenfold(rig: Rig) -> Sample:
    with open_rig(rig.options) as other:
        tenth = first_load(other, "plus", other.scaled(CUSTOMERS))[US]
    return {"a tenth": tenth} | first_load(rig, "plus", rig.scaled(CUSTOMERS) * 10)


WORKLOADS = (
    Workload("1", "100,000 customers to Brevo, Shopify Plus", plus, (faster_than("dlt", 4),), repeat=3),
    Workload(
        "2",
        "100,000 customers to Brevo, standard plan",
        standard,
        (
            Target("Time, against the cost bucket's limit", figure("times_the_limit"), "x", "at most", 1.15),
            Target("Time", figure("seconds"), "s", "under", 180),
            memory_under(300),
            Target("Points, against dlt", ratio("points", US, "dlt"), "x", "at most", 1.02),
            Target("Time, against dlt", ratio("seconds", US, "dlt"), "x", "at most", 1.05),
        ),
    ),
    Workload("10-customers", "1 million customers to Brevo, Shopify Plus", tenfold, GROWTH),
)
