"""A vendor's account that two syncs share, each with a list of its own."""

from collections.abc import AsyncIterator, Iterator
from contextlib import asynccontextmanager
from typing import Any

from chaos.checker.evidence import Listing, Write
from chaos.cluster import Cluster
from chaos.destinations import Destination
from chaos.tenant import Tenant

PEOPLE = "shared"


def address(person: int) -> str:
    return f"{PEOPLE}.{person}.0@example.com"


def person_of(email: str) -> int:
    return int(email.split(".")[1])


class List(Destination):
    """One sync's part of the account. `field` is the value that only this sync writes."""

    kind: str
    # A no that one sync carries stops the other's mail too.
    one_consent = True

    def __init__(self, account: Any, name: str, field: str, place: dict[str, Any]) -> None:
        self.vendor = self.account = account
        self.name, self.field, self.place = name, field, place
        [self.id] = place.values()

    async def join(self, tenant: Tenant) -> dict[str, Any]:
        """The rule's `destination`."""
        return {"connection_id": await tenant.connect(self.kind, secret={"api_key": self.name})} | self.place

    def mapping(self, mark: str) -> dict[str, str]:
        return {"email": "email", self.field: mark}

    def new_writes(self) -> Iterator[tuple[int, Write]]:
        return iter(())

    async def mailable(self) -> set[int]:
        return set(map(person_of, self.account.members(self.id, mailable_only=True)))

    async def unsubscribe(self, person: int) -> None:
        self.account.unsubscribe(address(person))

    async def delete(self, person: int) -> None:
        raise NotImplementedError

    async def describe(self, listing: Listing) -> None:
        """Fill in what the vendor holds, and what its own record says of the past."""
        listing.mailable = await self.mailable()
        for entry in self.account.writes():
            if after := entry["after"]:
                person, (listed, value) = person_of(after["email"]), self._shown(after)
                listing.values[person] = value
                event = f"{entry['route']}: {listed=}, mailable={after['mailable']}, {value}"
                late = entry["time"] - entry["received_at"]
                listing.log[person].append((entry["time"], event + f", {late:.3f} s late" * (late > 0.2)))
                if listed:
                    listing.ever_listed.add(person)
                if entry["route"] in ("unsubscribe", "person"):
                    listing.opted_out.add(person)
                elif not after["mailable"] and person not in listing.opted_out:
                    listing.ever_blocked.add(person)

    def _shown(self, contact: dict[str, Any]) -> tuple[bool, str | None]:
        """Whether it is on the list, and this sync's value."""
        raise NotImplementedError


class BrevoList(List):
    kind, failed_import = "brevo", "failed_import"

    async def delete(self, person: int) -> None:
        self.account.delete_contact(address(person))

    def _shown(self, contact: dict[str, Any]) -> tuple[bool, str | None]:
        return self.id in contact["listIds"], contact["attributes"].get(self.field)


class KlaviyoList(List):
    kind, failed_import = "klaviyo", "cancelled_import"

    def drop_rows(self, every: int) -> None:
        self.vendor.fault("dropped_rows", emails=[address(person) for person in range(0, 1000, every)])

    async def delete(self, person: int) -> None:
        self.account.delete_profile(address(person))

    async def describe(self, listing: Listing) -> None:
        await super().describe(listing)
        listing.unconfirmed = {
            person_of(profile["email"])
            for profile in self.account.profiles(self.id)
            if profile["subscriptions"]["email"]["marketing"]["consent"] != "SUBSCRIBED"
        }

    def _shown(self, contact: dict[str, Any]) -> tuple[bool, str | None]:
        return self.id in contact["lists"], contact[self.field]


@asynccontextmanager
async def brevo(running: Cluster) -> AsyncIterator[list[List]]:
    account = running.vendors.brevo.get(key := f"xkeysib-{PEOPLE}")
    account.configure(unlimited=True, latency=0.03, import_seconds=0.5)
    yield [
        BrevoList(account, key, name, {"list_id": account.create_list(name)})
        for name in ("FIRSTNAME", "LASTNAME")
    ]


@asynccontextmanager
async def klaviyo(running: Cluster) -> AsyncIterator[list[List]]:
    account = running.vendors.klaviyo.get(key := f"pk_{PEOPLE}")
    account.configure(unlimited=True, latency=0.03, import_seconds=0.5, subscribe_seconds=1)
    yield [
        KlaviyoList(account, key, name, {"list_id": account.create_list(name)})
        for name in ("first_name", "last_name")
    ]
