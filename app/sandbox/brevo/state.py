"""Everything that one Brevo account holds."""

import itertools
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import NamedTuple

from app.sandbox.accounts import AccountState
from app.sandbox.brevo.config import Config
from app.sandbox.brevo.store import Contact, Store
from app.sandbox.brevo.values import NAME_ATTRIBUTES, UNIQUE_ATTRIBUTES
from app.sandbox.wire import Json, Origin

JOB_FAULTS = ("slow_import", "failed_import", "dropped_rows", "dropped_orders")


class Write(NamedTuple):
    time: float
    origin: Origin
    kind: str
    before: Contact | Json | None
    after: Contact | Json | None


class Order(NamedTuple):
    body: Json
    created: float
    modified: float
    first_stored: float
    last_stored: float


class Event(NamedTuple):
    shown: Json
    email: str
    # Whether its contact could be sent mail when it arrived.
    mailable: bool
    date: float
    arrived: float


@dataclass
class Process:
    id: int
    started: float
    ends: float
    outcome: str | None = None
    # The addresses of the rows left out, under the name of the report that lists them.
    reports: dict[str, list[str]] = field(default_factory=dict)


def text_attribute(name: str) -> Json:
    return {"name": name, "category": "normal", "type": "text"}


class State(AccountState):
    def __init__(self, organization_id: str, now: Callable[[], float]) -> None:
        super().__init__(now, JOB_FAULTS)
        self.organization_id = organization_id
        self.config = Config()
        self.ids = itertools.count(2)

        self.contacts = Store()
        # By contact id: what blocked it, under the name that its statistics use, and when.
        self.blocks: dict[int, list[tuple[str, float]]] = {}
        self.attributes = {
            name: text_attribute(name) for name in (*NAME_ATTRIBUTES["en"], *UNIQUE_ATTRIBUTES)
        }
        self.folders: dict[int, Json] = {1: {"id": 1, "name": "Your first folder"}}
        self.lists: dict[int, Json] = {}
        self.processes: dict[int, Process] = {}

        self.ecommerce_from: float | None = None
        self.currency: str | None = "EUR"
        self.orders: dict[str, Order] = {}
        # The last listing of orders and what it was asked for, kept until an order changes.
        self.order_listing: tuple[object, list[Order]] | None = None
        self.catalogue: dict[str, dict[str, Json]] = {"products": {}, "categories": {}}
        self.events: list[Event] = []
        self.automations: list[Json] = []

        self.writes: list[Write] = []
        self.calls: Counter[str] = Counter()

    def now(self) -> float:
        """In whole milliseconds, as Brevo shows it."""
        return int(self.faults.time() * 1000) / 1000

    def record(
        self, origin: Origin, kind: str, before: Contact | Json | None, after: Contact | Json | None
    ) -> None:
        if self.config.record_writes:
            self.writes.append(Write(self.now(), origin, kind, before, after))
