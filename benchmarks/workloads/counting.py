"""Runs that count before they act: plans, holds and audits. Also the opt-outs of a paused sync."""

from collections.abc import Callable

from benchmarks.databases import PEOPLE
from benchmarks.meter import Figures
from benchmarks.rig import Rig
from benchmarks.tenant import UNFINISHED, Json, Tenant, call, expect, until
from benchmarks.vendors import Vendor
from benchmarks.workload import US, Sample, Target, Workload, worst
from benchmarks.workloads.rows import TABLE, table_sync

ROWS = 2_000_000
CONTACTS = 100_000


def _measured(
    rig: Rig, tenant: Tenant, vendor: Vendor, start: Callable[[], str], status: str = "succeeded"
) -> tuple[Figures, Json]:
    """The cost of the run whose id `start` gives, until it ends or is held, and that run."""

    def stopped() -> Json | None:
        run = tenant.get(f"/runs/{run_id}")
        return None if run["status"] in UNFINISHED else run

    with rig.measure(vendor) as figures:
        run_id = start()
        run = until("a run to end or be held", stopped)
    expect(f"The run ({run['error'] or run['hold']})", run["status"], status)
    return figures, run


def plan_and_hold(rig: Rig) -> Sample:
    sync = table_sync(rig, rig.scaled(ROWS, least=200), latency=0, filter="seats > 0")
    tenant, endpoint, rows = sync.tenant, sync.endpoint, sync.rows

    def plan(**counts: int) -> Figures:
        figures, run = _measured(rig, tenant, endpoint, lambda: tenant.start(sync.id, "plan"))
        expect("The plan", {name: run["plan"][name] for name in counts}, counts)
        expect("Calls to the endpoint during a plan", figures["calls_receiver"], 0)
        return figures | {"records": rows}

    sample = {"a plan of the first load": plan(add=rows, remove=0)}
    sync.run(rows)
    rig.warehouse.execute(
        f"UPDATE {TABLE} SET seats = 0 WHERE id % 4 = 0; DELETE FROM {TABLE} WHERE id % 4 = 2"
    )
    sample["a plan in which half leave"] = plan(add=0, change=0, remove=rows // 2)

    hold, run = _measured(rig, tenant, endpoint, lambda: tenant.start(sync.id), "held")
    expect("The hold", (run["hold"]["would_remove"], hold["calls_receiver"]), (rows // 2, 0))
    approval, run = _measured(rig, tenant, endpoint, lambda: tenant.post(f"/runs/{run['id']}/approve")["id"])
    expect("Removals", (run["counts"]["removed"], endpoint.received() - rows), (rows // 2, rows // 2))
    return sample | {"the hold": hold | {"records": rows}, "its approval": approval | {"records": rows // 2}}


def audit_and_opt_outs(rig: Rig) -> Sample:
    rows, tenant, brevo = rig.scaled(CONTACTS, least=100), rig.tenant(), rig.brevo()
    brevo("configure", import_seconds=0)
    rig.warehouse.create(TABLE, rows, PEOPLE | {"agreed": "true"})
    destination = brevo.destination(tenant)
    mapping = {"email": "email", "FIRSTNAME": "first_name", "LASTNAME": "last_name"}
    ends = {"source": rig.warehouse.source(tenant, TABLE), "destination": destination}
    sync_id = tenant.publish(ends | {"mapping": mapping, "consent": "agreed"})
    tenant.run(sync_id)

    brevo("delete_contact", email="person1@example.com")
    brevo("edit_contact", email="person2@example.com", attributes={"FIRSTNAME": "Edited"})
    brevo("unsubscribe", email="person3@example.com")
    audit, run = _measured(rig, tenant, brevo, lambda: tenant.start(sync_id, "sweep"))
    found = {"checked": rows, "missing": 1, "different": 1, "opted_out": 1, "foreign": 0}
    expect("The audit", run["audit"], found)

    def next_opt_out_run() -> str:
        rig.database.execute(f"UPDATE syncs SET next_run_at = clock() WHERE id = '{sync_id}'")
        runs = until("opt-outs", lambda: tenant.get(f"/syncs/{sync_id}/runs", kind="opt_outs")["items"], 60)
        return runs[0]["id"]

    tenant.post(f"/syncs/{sync_id}/pause")
    call(tenant.client, "PATCH", f"/syncs/{sync_id}", json={"schedule": {"every_seconds": 86_400}})
    rig.warehouse.execute(f"UPDATE {TABLE} SET agreed = false WHERE id % 100 = 0")
    opt_outs, _ = _measured(rig, tenant, brevo, next_opt_out_run)
    mailable = brevo("members", list_id=destination["list_id"], mailable_only=True)
    expect("Mailable contacts", len(mailable), rows - 2 - rows // 100)
    return {US: audit | {"records": rows}, "1% opt out while paused": opt_outs | {"records": rows}}


def _contacts_a_call(sample: Sample) -> float:
    return sample[US]["records"] / sample[US]["calls_brevo"]


WORKLOADS = (
    Workload(
        "plan-and-hold",
        "A plan and a hold over 2 million rows",
        plan_and_hold,
        (Target("Peak memory", worst("memory_mb"), "MB", "under", 300),),
    ),
    Workload(
        "audit",
        "An audit of 100,000 contacts in Brevo, 100 ms a call",
        audit_and_opt_outs,
        (Target("Contacts for each call", _contacts_a_call, "", "at least", 450),),
    ),
)
