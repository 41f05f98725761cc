"""What a person waits for at the keyboard."""

import os
import subprocess
import sys

from benchmarks.meter import timed
from benchmarks.results import ROOT
from benchmarks.rig import Rig
from benchmarks.tenant import Json, Tenant, call, expect
from benchmarks.workload import Sample, Workload


def _publishing(rig: Rig, tenant: Tenant, name: str, rule: Json) -> Sample:
    path = f"/syncs/{tenant.draft(rule)}"
    with rig.measure() as previewing:
        preview = tenant.post(f"{path}/preview")
    expect("The preview has a sample", bool(preview["sample"]), True)
    with rig.measure() as publishing:
        sync = tenant.post(f"{path}/publish", digest=preview["digest"])
    expect("The published sync", sync["state"], "active")
    return {f"preview, {name}": previewing, f"publish, {name}": publishing}


def publishing(rig: Rig) -> Sample:
    tenant, shop, size = rig.tenant(), rig.shop(), rig.scaled(100_000)
    shop("seed_customers", n=size)
    rig.warehouse.create("people", size)
    customers = {"source": shop.source(tenant), "destination": rig.brevo().destination(tenant)}
    rows = {
        "source": rig.warehouse.source(tenant, "people"),
        "destination": rig.endpoint().destination(tenant),
    }
    rows["mapping"] = {"email": "email | lower"}
    return _publishing(rig, tenant, "shop", customers) | _publishing(rig, tenant, "table", rows)


def _command(rig: Rig, tenant: Tenant, *arguments: str, prints: str) -> Sample:
    environment = {name: value for name, value in os.environ.items() if "SYNCWARD_" not in name}
    environment |= {"SYNCWARD_URL": rig.service.url, "SYNCWARD_API_KEY": tenant.key}
    environment["SYNCWARD_DATA_DIR"] = str(rig.folder / "data")

    def run() -> None:
        command = [sys.executable, "-m", "app", *arguments]
        done = subprocess.run(command, cwd=ROOT, env=environment, capture_output=True, text=True)
        expect(f"{arguments[0]} ({done.stderr})", (done.returncode, prints in done.stdout), (0, True))

    return {f"syncward {' '.join(arguments)}": {"seconds": timed(run)}}


def starting(rig: Rig) -> Sample:
    _ = rig.sandbox
    first = timed(lambda: call(rig.operator, "GET", "/readyz"))
    tenant = rig.tenant()
    rule = {"source": rig.shop(0).source(tenant), "destination": rig.brevo(0).destination(tenant)}
    sync_id = tenant.publish(rule)
    stop = timed(rig.service.stop)
    again = timed(lambda: rig.service.start() and call(rig.operator, "GET", "/readyz"))
    expect("The sync after a restart", tenant.get(f"/syncs/{sync_id}")["state"], "active")
    times = {"first start, with a new database": first, "stop": stop, "later start": again}
    sample = {name: {"seconds": seconds} for name, seconds in times.items()}
    sample |= _command(rig, tenant, "--help", prints="serve")
    return sample | _command(rig, tenant, "status", prints="Benchmark")


WORKLOADS = (
    Workload("wide-publish", "Preview and publish, over 100,000 records", publishing),
    Workload("wide-start", "Start-up and the command line", starting),
)
