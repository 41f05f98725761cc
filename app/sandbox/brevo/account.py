"""One Brevo account as its merchant, its contacts and a test see it. Methods take and give plain JSON."""

import copy
import hashlib
from collections.abc import Callable, Sequence
from typing import Any

from app.sandbox.accounts import KeyedAccount, write_entry
from app.sandbox.brevo import writing
from app.sandbox.brevo.config import Config
from app.sandbox.brevo.limits import POOLS, exhaust, limit_headers
from app.sandbox.brevo.routes import attributes as definitions
from app.sandbox.brevo.routes import contacts, imports, lists
from app.sandbox.brevo.state import State, Write, text_attribute
from app.sandbox.brevo.store import Contact, Selection
from app.sandbox.brevo.values import NAME_ATTRIBUTES
from app.sandbox.brevo.wire import not_found
from app.sandbox.brevo.writing import Change
from app.sandbox.wire import Json, Origin

UNRECOGNISED_IP = (
    "We have detected you are using an unrecognised IP address 203.0.113.7. If you performed this action "
    "make sure to add the new IP address in this link: https://app.brevo.com/security/authorised_ips"
)
CANNED_REPLIES: dict[str, Json] = {
    "unrecognised_ip": {"status": 401, "body": {"code": "unauthorized", "message": UNRECOGNISED_IP}},
    "too_early": {"status": 425, "body": {"code": "duplicate_request", "message": "Too early"}},
    "timeout_page": {"status": 524, "body": "<html><title>524: A timeout occurred</title></html>"},
}


def _dump(value: Contact | Json | None) -> Json | None:
    return value.dump() if isinstance(value, Contact) else copy.deepcopy(value)


def _entry(sequence: int, write: Write) -> Json:
    entry = write_entry(sequence, write.time, write.origin, _dump(write.before), _dump(write.after))
    return entry | {"kind": write.kind}


class Account(KeyedAccount[State]):
    def __init__(self, key: str, keyring: dict[str, "Account"], now: Callable[[], float]) -> None:
        super().__init__(State(hashlib.sha256(key.encode()).hexdigest()[:24], now), key, keyring)

    def _origin(self, route: str = "merchant") -> Origin:
        return Origin(route, self.state.now())

    def _contact(self, email: str) -> Contact:
        contact = self._settled().contacts.find("email", email.lower())
        if contact is None:
            raise not_found("Contact")
        return contact

    # Set-up and faults

    def configure(self, **settings: Any) -> Json:
        """Change any fields of `Config`, and return them all. Set `language` before adding contacts."""
        state = self._settled()
        old, state.config = state.config, Config(**state.config.model_dump() | settings)
        if state.config.language != old.language:
            for name in NAME_ATTRIBUTES[old.language]:
                state.attributes.pop(name, None)
            state.attributes |= {
                name: text_attribute(name) for name in NAME_ATTRIBUTES[state.config.language]
            }
        return state.config.model_dump()

    def fault(self, kind: str, times: int | None = 1, match: str = "", after: int = 0, **args: Any) -> None:
        """Arm a transport fault or one of Brevo's own.

        `match` is looked for in "METHOD /path ", so a trailing space makes it exact.

        unrecognised_ip, too_early, timeout_page   a 401, a 425, a 524 in HTML; they take `when`
        rate_limited     an empty 429 that resets in `seconds` (1)
        slow_import      the import takes `seconds` (3600), so that later ones overtake it
        failed_import    it ends with `status` ("failed") after applying `rows` (0)
        dropped_rows     it completes without `emails`, or else without one row in `every` (10)
        dropped_orders   a batch is accepted, and loses the orders with `ids`, or else all
        """
        if kind == "rate_limited":
            headers = limit_headers(10, 0, args.pop("seconds", 1))
            kind, args = "status", {"status": 429, "headers": headers} | args
        elif kind in CANNED_REPLIES:
            kind, args = "status", CANNED_REPLIES[kind] | args
        self.faults.add(kind, times, match.replace("/brevo/v3", "").replace("/v3", ""), after, **args)

    def exhaust(self, pool: str = "other", seconds: float = 3600) -> None:
        """Another app of the merchant's uses up a quota, which comes back in `seconds`."""
        exhaust(self.state.windows, self.state.config, pool, self.state.now() + seconds)

    def organization_id(self) -> str:
        return self.state.organization_id

    # What the merchant and the contacts do

    def create_list(self, name: str = "Customers", folder_id: int = 1) -> int:
        return lists.add_list(self._settled(), name, folder_id)

    def delete_list(self, list_id: int) -> None:
        lists.drop_list(self._settled(), self._origin(), list_id)

    def create_attribute(self, name: str, type: str = "text", options: Sequence[str] = ()) -> None:
        body = {"type": type, "multiCategoryOptions": list(options)}
        definitions.define(self._settled(), "normal", name, body)

    def delete_attribute(self, name: str) -> None:
        definitions.undefine(self._settled(), self._origin(), name)

    def activate_ecommerce(self, currency: str | None = "EUR") -> None:
        """Ready at once, unlike activation through the API."""
        self.state.ecommerce_from, self.state.currency = 0, currency

    def add_contact(
        self,
        email: str,
        attributes: Json | None = None,
        list_ids: Sequence[int] = (),
        blocked: bool | None = None,
        sms_blocked: bool | None = None,
    ) -> int:
        """Create or edit a contact, and return its id."""
        flags = {"emailBlacklisted": blocked, "smsBlacklisted": sms_blocked}
        body = {"email": email, "attributes": attributes or {}, "listIds": list(list_ids)}
        given = {name: value for name, value in flags.items() if value is not None}
        return contacts.upsert(self._settled(), self._origin(), body | given | {"updateEnabled": True})[0].id

    def add_contacts(self, rows: list[Json]) -> list[int]:
        """Each row holds the arguments of `add_contact`."""
        return [self.add_contact(**row) for row in rows]

    def seed_contacts(self, count: int, list_ids: Sequence[int] = (), blocked: bool = False) -> None:
        """Add `count` contacts, each addressed seed-ID@example.com."""
        state, origin = self._settled(), self._origin()
        link, now = lists.known_lists(state, list(list_ids)), state.now()
        first, last = NAME_ATTRIBUTES[state.config.language]
        for number in range(len(state.contacts.rows), len(state.contacts.rows) + count):
            change = Change(
                f"seed-{number}@example.com", {first: "Seed", last: str(number)}, blocked, link=link
            )
            writing.write(state, origin, state.contacts.find("email", change.email), change, now)

    def unsubscribe(self, email: str, channel: str = "email") -> None:
        """The contact opts out of "email" or "sms"."""
        by_email = Change(email_blocked=True, cause="userUnsubscription")
        self._opt_out(email, {"email": by_email, "sms": Change(sms_blocked=True)}[channel])

    def complain(self, email: str) -> None:
        """The contact reports a campaign as spam."""
        self._opt_out(email, Change(email_blocked=True, cause="complaints"))

    def hard_bounce(self, email: str) -> None:
        self._opt_out(email, Change(email_blocked=True, cause="hardBounces"))

    def _opt_out(self, email: str, change: Change) -> None:
        contact, state = self._contact(email), self.state
        quietly = not state.config.unsubscribe_moves_modified_at
        writing.write(state, self._origin("unsubscribe"), contact, change, state.now(), quietly)

    def edit_contact(self, email: str, attributes: Json | None = None, blocked: bool | None = None) -> None:
        """Staff change a contact that exists."""
        self._contact(email)
        self.add_contact(email, attributes, blocked=blocked)

    def unlist_contact(self, email: str, list_id: int) -> None:
        contact, state = self._contact(email), self.state
        change = Change(unlink=lists.known_lists(state, [list_id]))
        writing.write(state, self._origin(), contact, change, state.now())

    def delete_contact(self, email: str) -> None:
        writing.delete(self.state, self._origin(), self._contact(email))

    # What the account holds

    def contact(self, email: str) -> Json | None:
        """As the API shows it, plus `mailable`."""
        return _dump(self._settled().contacts.find("email", email.lower()))

    def _select(self, list_id: int | None) -> list[Contact]:
        state = self._settled()
        list_ids = lists.known_lists(state, [] if list_id is None else [list_id])
        return state.contacts.select(Selection(frozenset(list_ids)))

    def contacts(self, list_id: int | None = None, offset: int = 0, limit: int | None = None) -> list[Json]:
        return [contact.dump() for contact in self._select(list_id)[offset:][:limit]]

    def count_contacts(self, list_id: int | None = None) -> int:
        return len(self._select(list_id))

    def members(self, list_id: int, mailable_only: bool = False) -> list[str]:
        """The list's addresses, sorted."""
        members = self._select(list_id)
        return sorted(c.email for c in members if c.email and not (mailable_only and c.email_blocked))

    def lists(self) -> list[Json]:
        return copy.deepcopy(list(self._settled().lists.values()))

    def attributes(self) -> dict[str, str]:
        """Each attribute's type, by name."""
        return {name: item.get("type", "category") for name, item in self._settled().attributes.items()}

    def processes(self) -> list[Json]:
        state = self._settled()
        return [{"id": p.id, "status": imports.status(state, p)} for p in state.processes.values()]

    def orders(self) -> list[Json]:
        return copy.deepcopy([order.body for order in self._settled().orders.values()])

    def products(self) -> list[Json]:
        return copy.deepcopy(list(self._settled().catalogue["products"].values()))

    def categories(self) -> list[Json]:
        return copy.deepcopy(list(self._settled().catalogue["categories"].values()))

    # What happened to it

    def events(self) -> list[Json]:
        """Every custom event that arrived, with its contact's `email` and whether that was `mailable`."""
        found = self._settled().events
        return copy.deepcopy(
            [e.shown | {"email": e.email, "mailable": e.mailable, "time": e.arrived} for e in found]
        )

    def automations(self) -> list[Json]:
        """One entry for each time that an order set off the merchant's automations."""
        return copy.deepcopy(self._settled().automations)

    def writes(
        self, after: int = 0, limit: int | None = None, kind: str | None = None, api_only: bool = False
    ) -> list[Json]:
        """Every write that landed with a sequence above `after`, also those that changed nothing.

        `kind` is contact, order, product or category. `route` is "METHOD /template" for the API's
        writes, and otherwise "merchant" or "unsubscribe".
        """
        found = [
            (sequence, write)
            for sequence, write in enumerate(self._settled().writes[after:], after + 1)
            if kind in (None, write.kind) and (not api_only or "/" in write.origin.route)
        ]
        return [_entry(sequence, write) for sequence, write in found[:limit]]

    def calls(self) -> Json:
        """Calls in `total`, by pool, and by `routes`; `throttled` counts those that a quota refused."""
        counts = {name: self.state.calls[name] for name in (*POOLS, "throttled")}
        return counts | {"total": self.state.routes.total(), "routes": dict(self.state.routes)}

    def clear_records(self) -> None:
        """Forget the writes, requests, calls and automations so far."""
        state = self._settled()
        for record in (state.writes, state.requests, state.calls, state.routes, state.automations):
            record.clear()
