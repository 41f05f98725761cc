"""The far ends of a benchmark's syncs: what the sandbox simulates, as one tenant or peer sees it."""

from dataclasses import dataclass
from typing import Any, ClassVar

from app.sandbox.control import SandboxProcess
from benchmarks.tenant import Json, Tenant


@dataclass(frozen=True)
class Vendor:
    system: ClassVar[str]
    sandbox: SandboxProcess
    name: str

    def __call__(self, method: str, **arguments: Any) -> Any:
        return self.sandbox.call(self.system, self.name, method, **arguments)

    def calls(self) -> int:
        return self("stats")["requests"]


class Shop(Vendor):
    system = "shopify"

    @property
    def token(self) -> str:
        return f"shpat_{self.name}"

    def source(self, tenant: Tenant, stream: str = "customers") -> Json:
        secret = {"access_token": self.token, "webhook_secret": f"secret-{self.name}"}
        connection_id = tenant.connect("shopify", config={"shop": self.name}, secret=secret)
        return {"connection_id": connection_id, "stream": stream}


class Brevo(Vendor):
    system = "brevo"

    def calls(self) -> int:
        return self("calls")["total"]

    def destination(self, tenant: Tenant, kind: str = "contacts") -> Json:
        """Contacts go to a new list."""
        end = {"connection_id": tenant.connect("brevo", secret={"api_key": self.name}), "object": kind}
        return end | {"list_id": self("create_list")} if kind == "contacts" else end


class Klaviyo(Vendor):
    system = "klaviyo"

    def calls(self) -> int:
        return self("calls")["total"]

    def destination(self, tenant: Tenant) -> Json:
        connection_id = tenant.connect("klaviyo", secret={"api_key": self.name})
        return {"connection_id": connection_id, "list_id": self("create_list")}


class Endpoint(Vendor):
    system = "receiver"
    batch_size = 1000
    concurrency = 8

    @property
    def url(self) -> str:
        return self.sandbox.receiver_url(self.name)

    def received(self) -> int:
        return self("stats")["records"]

    def destination(self, tenant: Tenant) -> Json:
        connection_id = tenant.connect("http", config={"url": self.url})
        return {
            "connection_id": connection_id,
            "batch_size": self.batch_size,
            "concurrency": self.concurrency,
        }
