"""A PostgreSQL table to a Klaviyo list, against what Klaviyo's quotas and delays allow."""

from benchmarks.rig import Rig
from benchmarks.tenant import expect
from benchmarks.workload import US, Sample, Target, Workload, figure, ratio

ROWS = 100_000
# Subscribing lifts suppressions, so each profile must be read first: 750 calls a minute, of 100 each.
PROFILES_READ_A_SECOND = 750 * 100 / 60
MAPPING = ("email", "first_name", "last_name", "plan", "seats", "spent", "signed_up_at")


def first_load(rig: Rig) -> Sample:
    rows, tenant, klaviyo = rig.scaled(ROWS), rig.tenant(), rig.klaviyo()
    rig.warehouse.create("people", rows)
    destination = klaviyo.destination(tenant)
    rule = {"source": rig.warehouse.source(tenant, "people"), "destination": destination}
    sync_id = tenant.publish(rule | {"mapping": {name: name for name in MAPPING}, "consent": "seats > 0"})
    load = rig.run(tenant, sync_id, klaviyo, delivered=rows)
    subscribed = klaviyo("count_profiles", list_id=destination["list_id"], subscribed_only=True)
    expect("Subscribers on the list", subscribed, rows)
    expect("Flows and confirmation mails", klaviyo("flows") + klaviyo("confirmations"), [])
    calls = klaviyo("calls")
    again = rig.run(tenant, sync_id, klaviyo, delivered=0)
    again["writes"] = klaviyo("calls")["writes"] - calls["writes"]
    # The first import and the last subscription must also be waited for.
    delays = klaviyo("configure")
    allowed = rows / PROFILES_READ_A_SECOND + delays["import_seconds"] + delays["subscribe_seconds"]
    return {US: load | {"throttled": calls["throttled"]}, "limits": {"seconds": allowed}, "again": again}


WORKLOADS = (
    Workload(
        "14-klaviyo",
        "100,000 rows to Klaviyo, 100 ms a call",
        first_load,
        (
            Target(
                "Time, against what Klaviyo's limits allow",
                ratio("seconds", US, "limits"),
                "x",
                "at most",
                1.2,
            ),
            Target("Writes when nothing changed", figure("writes", "again"), "", "at most", 0),
        ),
    ),
)
