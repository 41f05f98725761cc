"""Each kind of destination: its part of a rule, and its own record of what it received."""

import sys
from collections.abc import Iterator
from functools import lru_cache
from typing import Any

from app.sandbox.faults import Faulty
from chaos.checker.evidence import Contact, Write
from chaos.rounds import Spec
from chaos.sources import VARIANT_OFFSET
from chaos.tenant import Tenant

_NO_MARK = (None, None, None)


@lru_cache(maxsize=4096)
def _parse(mark: str | None) -> tuple[str | None, int | None, str | None]:
    """A mark is `sync:value/edition`."""
    if not mark:
        return _NO_MARK
    owner, _, rest = mark.partition(":")
    value, _, edition = rest.partition("/")
    return sys.intern(owner), int(value), sys.intern(edition)


class Destination:
    # Its name at the sandbox.
    name: str
    vendor: Faulty
    # For a vendor that takes imports, its name for one that fails.
    failed_import: str | None = None

    def drop_rows(self, every: int) -> None:
        """The next import completes without one row in so many."""
        self.vendor.fault("dropped_rows", every=every)

    async def connect(self) -> dict[str, Any]:
        """The rule's `destination`."""
        raise NotImplementedError

    def mapping(self, mark: str) -> dict[str, str]:
        raise NotImplementedError

    def new_writes(self) -> Iterator[tuple[int, Write]]:
        raise NotImplementedError


class Receiver(Destination):
    def __init__(self, tenant: Tenant, name: str, spec: Spec) -> None:
        self._tenant, self._spec = tenant, spec
        self.name = name
        self._endpoint = tenant.cluster.vendors.receiver.get(name)
        self._endpoint.configure(latency=spec.latency)
        self.vendor = self._endpoint

    async def connect(self) -> dict[str, Any]:
        url = self._tenant.cluster.vendors.receiver_url(self.name)
        batching = {"batch_size": self._spec.batch_size, "concurrency": self._spec.concurrency}
        return {"connection_id": await self._tenant.connect("http", {"url": url})} | batching

    def mapping(self, mark: str) -> dict[str, str]:
        return {"mark": mark}

    def new_writes(self) -> Iterator[tuple[int, Write]]:
        for record in self._endpoint.take_records():
            mark = _parse(record["data"] and record["data"]["mark"])
            write = Write(record["received_at"], record["time"], *mark, record["key"], record["version"])
            yield int(record["id"]), write


class Brevo(Destination):
    def __init__(self, tenant: Tenant, name: str, spec: Spec) -> None:
        self._tenant = tenant
        self.name = f"xkeysib-{name}"
        self._kind = {"orders": "order", "products": "product", "checkouts": "event"}.get(
            spec.source, "contact"
        )
        self.account = tenant.cluster.vendors.brevo.get(self.name)
        self.account.configure(
            unlimited=True, latency=spec.latency, import_seconds=0.5, order_batch_seconds=0.5
        )
        self.account.activate_ecommerce("USD")
        self._list = self.account.create_list()
        self._read = 0
        self.vendor = self.account
        self.failed_import = "failed_import" if self._kind == "contact" else None

    async def connect(self) -> dict[str, Any]:
        connection = await self._tenant.connect("brevo", secret={"api_key": self.name})
        place = {"list_id": self._list} if self._kind == "contact" else {}
        return {"connection_id": connection, "object": f"{self._kind}s"} | place

    def mapping(self, mark: str) -> dict[str, str]:
        return {
            "contact": {"email": "email", "FIRSTNAME": mark},
            "order": {"metaInfo.mark": mark},
            "product": {"name": mark},
        }[self._kind]

    def new_writes(self) -> Iterator[tuple[int, Write]]:
        for entry in self.account.writes(after=self._read, kind=self._kind):
            self._read = entry["sequence"]
            before, after = entry["before"], entry["after"]
            # A variant is judged with its product. One that was retired before it arrived has no `parentId`.
            if self._kind == "product" and int(after["id"]) // VARIANT_OFFSET == 1:
                continue
            times, changed = (entry["received_at"], entry["time"]), _content(before) != _content(after)
            if self._kind == "contact":
                mark = _parse(after["attributes"].get("FIRSTNAME"))
                sides = {"before": before and self._contact(before), "after": self._contact(after)}
                sides["imported"] = "import" in entry["route"]
                # A contact's own opt-out is part of the record, and is nobody's repeat.
                sides["opt_out"] = entry["route"] == "unsubscribe"
                changed = changed or sides["opt_out"]
                yield int(after["email"].split(".")[1]), Write(*times, *mark, changed=changed, **sides)
            else:
                text = after["metaInfo"]["mark"] if self._kind == "order" else after["name"]
                mark = _NO_MARK if after.get("isDeleted") else _parse(text)
                yield int(after["id"]), Write(*times, *mark, changed=changed)

    def _contact(self, shown: dict[str, Any]) -> Contact:
        address = int(shown["email"].partition("@")[0].rpartition(".")[2])
        return Contact(address, self._list in shown["listIds"], shown["emailBlacklisted"])


def _content(shown: dict[str, Any] | None) -> dict[str, Any] | None:
    return shown and shown | {"modifiedAt": None}
