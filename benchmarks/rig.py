"""What one repetition of a workload runs on. Each part starts on first use, and nothing is shared."""

import secrets
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, nullcontext
from dataclasses import dataclass
from functools import cached_property
from itertools import count
from pathlib import Path
from typing import TypeVar

import httpx

from app.db.embedded import embedded_database
from app.sandbox.control import SandboxProcess
from app.sandbox.service import ServiceProcess
from benchmarks.databases import Database, Warehouse
from benchmarks.meter import Figures, metered, profiled
from benchmarks.tenant import Tenant, call, expect
from benchmarks.vendors import Brevo, Endpoint, Klaviyo, Shop, Vendor
from tests.support.warehouse import warehouse_server

V = TypeVar("V", bound=Vendor)


@dataclass(frozen=True)
class Options:
    scale: float = 1
    peers: bool = True
    # What the names of profiles start with.
    profile: Path | None = None


class Rig:
    def __init__(self, options: Options, closing: ExitStack) -> None:
        self.options, self.closing = options, closing
        self.folder = Path(closing.enter_context(tempfile.TemporaryDirectory(prefix="syncward-bench-")))
        self.token = secrets.token_hex(32)
        self._numbers, self._profiles = count(1), count(1)
        self._pids: dict[str, int] = {}

    def scaled(self, size: int, least: int = 1) -> int:
        return max(least, round(size * self.options.scale))

    @cached_property
    def sandbox(self) -> SandboxProcess:
        sandbox = self.closing.enter_context(SandboxProcess())
        self._pids["sandbox"] = sandbox.pid
        return sandbox

    def process(self, **settings: object) -> ServiceProcess:
        """One more `syncward serve` on the same data folder, not yet started."""
        log = self.folder / f"service-{next(self._numbers)}.log"
        settings |= {"data_dir": self.folder / "data", "admin_token": self.token}
        return ServiceProcess(self.sandbox, log, **settings)

    @cached_property
    def service(self) -> ServiceProcess:
        return self.closing.enter_context(self.process())

    @cached_property
    def database(self) -> Database:
        database = Database(self.closing.enter_context(embedded_database(self.folder / "data")))
        expect("fsync", database.value("SHOW fsync"), "on")
        self._pids["database"] = database.pid()
        return database

    @cached_property
    def warehouse(self) -> Warehouse:
        warehouse = Warehouse(self.closing.enter_context(warehouse_server()))
        self._pids["warehouse"] = warehouse.pid()
        return warehouse

    def serve(self, **settings: object) -> None:
        """Before the service's first use, to give it other settings than the defaults."""
        self.service = self.closing.enter_context(self.process(**settings))

    def client(self, key: str, path: str = "") -> httpx.Client:
        headers = {"Authorization": f"Bearer {key}"}
        # Plain HTTP only, so no certificates need loading.
        client = httpx.Client(
            base_url=self.service.url + path, headers=headers, timeout=600, trust_env=False, verify=False
        )
        return self.closing.enter_context(client)

    @cached_property
    def operator(self) -> httpx.Client:
        return self.client(self.token)

    def tenant(self) -> Tenant:
        made = call(self.operator, "POST", "/v1/workspaces", json={"name": "Benchmark"})
        client = self.client(made["api_key"], f"/v1/workspaces/{made['id']}")
        return Tenant(made["id"], made["api_key"], client)

    def _vendor(self, kind: type[V], **settings: object) -> V:
        vendor = kind(self.sandbox, f"bench{next(self._numbers)}")
        vendor("configure", **settings)
        return vendor

    def shop(self, latency: float = 0.1, plan: str = "plus") -> Shop:
        return self._vendor(Shop, latency=latency, plan=plan)

    def brevo(self, latency: float = 0.1) -> Brevo:
        return self._vendor(Brevo, latency=latency, record_writes=False)

    def klaviyo(self, latency: float = 0.1) -> Klaviyo:
        return self._vendor(Klaviyo, latency=latency, record_writes=False)

    def endpoint(self, latency: float = 0.1) -> Endpoint:
        return self._vendor(Endpoint, latency=latency, light=True)

    @contextmanager
    def measure(self, *vendors: Vendor, peer: int | None = None) -> Iterator[Figures]:
        """The cost of a block to the service, or to the peer with that process id."""
        pid, profile = peer or self.service.process.pid, nullcontext()
        if not peer:
            _ = self.database
            if self.options.profile:
                profile = profiled(pid, Path(f"{self.options.profile}-{next(self._profiles)}.txt"))
        others = {name: other for name, other in self._pids.items() if not (peer and name == "database")}
        before = [vendor.calls() for vendor in vendors]
        with profile, metered(pid, others) as figures:
            yield figures
        for vendor, earlier in zip(vendors, before, strict=True):
            name = f"calls_{vendor.system}"
            figures[name] = figures.get(name, 0) + vendor.calls() - earlier

    def run(
        self, tenant: Tenant, sync_id: str, *vendors: Vendor, kind: str = "manual", **counts: int
    ) -> Figures:
        """Measures one run, which must succeed with these counts."""
        with self.measure(*vendors) as figures:
            figures["seconds"], found = tenant.run(sync_id, kind)
        expect("The run's counts", {name: found[name] for name in counts}, counts)
        return figures | {"records": found["read"]}


@contextmanager
def open_rig(options: Options) -> Iterator[Rig]:
    with ExitStack() as closing:
        yield Rig(options, closing)
