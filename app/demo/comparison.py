"""The closing check. It asks the two simulated vendors, and takes nothing from the service."""

from collections.abc import Sequence
from dataclasses import dataclass

from app.client import Json


@dataclass(frozen=True, slots=True)
class Comparison:
    subscribers: int
    members: int
    missing: int
    extra: int
    different: int

    @property
    def exact(self) -> bool:
        return self.subscribers > 0 and not (self.missing or self.extra or self.different)

    def summary(self) -> str:
        return (
            f"{self.subscribers:,} subscribers, {self.members:,} on the list: "
            f"{self.missing:,} missing, {self.extra:,} extra, {self.different:,} different"
        )


def compare(customers: Sequence[Json], members: Sequence[Json]) -> Comparison:
    """Each subscriber must be on the list, mailable and under their own name, and nobody else."""
    wanted = {
        customer["email"].lower(): (customer["first_name"], customer["last_name"], True)
        for customer in customers
        if customer["email"] and customer["email_state"] == "SUBSCRIBED"
    }
    found = {
        member["email"]: (
            member["attributes"].get("FIRSTNAME"),
            member["attributes"].get("LASTNAME"),
            member["mailable"],
        )
        for member in members
    }
    return Comparison(
        subscribers=len(wanted),
        members=len(found),
        missing=len(wanted.keys() - found.keys()),
        extra=len(found.keys() - wanted.keys()),
        different=sum(wanted[email] != found[email] for email in wanted.keys() & found.keys()),
    )
