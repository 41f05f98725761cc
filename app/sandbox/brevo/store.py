"""Contacts, indexed by each identifier and quick to page through at any offset."""

from array import array
from bisect import bisect_left
from dataclasses import dataclass, field
from itertools import compress, islice
from typing import NamedTuple

import orjson

from app.sandbox.brevo.values import UNIQUE_ATTRIBUTES
from app.sandbox.brevo.wire import Page, iso
from app.sandbox.wire import Json

MAX_VIEWS = 16
SKIP_STRIDE = 4096


class Contact(NamedTuple):
    id: int
    email: str | None
    # JSON text: a third of a dict's size, and served as it is.
    packed: str
    email_blocked: bool
    sms_blocked: bool
    list_ids: tuple[int, ...]
    created: float
    modified: float

    def attributes(self) -> Json:
        values: Json = orjson.loads(self.packed)
        return values

    def wire(self) -> Json:
        shown = {
            "id": self.id,
            "email": self.email,
            "emailBlacklisted": self.email_blocked,
            "smsBlacklisted": self.sms_blocked,
            "listIds": self.list_ids,
            "attributes": orjson.Fragment(self.packed),
            "createdAt": iso(self.created),
            "modifiedAt": iso(self.modified),
        }
        if self.email is None:
            del shown["email"]
        return shown

    def dump(self) -> Json:
        return self.wire() | {
            "email": self.email,
            "listIds": list(self.list_ids),
            "attributes": self.attributes(),
            "mailable": self.email is not None and not self.email_blocked,
        }


class Selection(NamedTuple):
    """Both times are exclusive, which is the harsher reading."""

    list_ids: frozenset[int] = frozenset()
    modified_since: float | None = None
    created_since: float | None = None
    equals: tuple[str, str] | None = None

    def holds(self, contact: Contact) -> bool:
        return (
            (not self.list_ids or not self.list_ids.isdisjoint(contact.list_ids))
            and (self.modified_since is None or contact.modified > self.modified_since)
            and (self.created_since is None or contact.created > self.created_since)
            and (self.equals is None or _text(contact.attributes().get(self.equals[0])) == self.equals[1])
        )


def _text(value: object) -> str:
    return value if isinstance(value, str) else orjson.dumps(value).decode()


@dataclass
class View:
    """One byte per contact id, set where a selection holds, as of `seen` entries of the change log."""

    seen: int
    mask: bytearray = field(default_factory=bytearray)


class Store:
    def __init__(self) -> None:
        self.rows: list[Contact | None] = [None]
        self.owners: dict[str, dict[str, int]] = {name: {} for name in ("email", *UNIQUE_ATTRIBUTES)}
        self._changed_ids = array("q")
        self._changed_at = array("d")
        self._latest = 0.0
        self._views: dict[Selection, View] = {}

    def get(self, contact_id: int) -> Contact | None:
        return self.rows[contact_id] if 0 < contact_id < len(self.rows) else None

    def find(self, identifier: str, value: str | None) -> Contact | None:
        return self.rows[self.owners[identifier].get(value, 0)] if value else None

    def put(self, contact: Contact, attributes: Json) -> None:
        if contact.id == len(self.rows):
            self.rows.append(None)
        else:
            self._unindex(contact.id)
        self.rows[contact.id] = contact
        if contact.email is not None:
            self.owners["email"][contact.email] = contact.id
        for name in UNIQUE_ATTRIBUTES:
            if name in attributes:
                self.owners[name][attributes[name]] = contact.id
        if contact.modified > self._latest:
            self._latest = contact.modified
        self._log(contact.id)

    def delete(self, contact_id: int) -> None:
        self._unindex(contact_id)
        self.rows[contact_id] = None
        self._log(contact_id)

    def select(self, selection: Selection) -> list[Contact]:
        return list(filter(None, compress(self.rows, self._mask(selection))))

    def page(self, selection: Selection, page: Page) -> tuple[list[Contact], int]:
        mask = self._mask(selection)
        count = mask.count(1)
        span = page.span(count)
        if not span:
            return [], count
        start, skip = 0, span.start
        while (passed := mask.count(1, start, start + SKIP_STRIDE)) <= skip:
            start, skip = start + SKIP_STRIDE, skip - passed
        ids = islice(compress(range(start, len(mask)), mask[start:]), skip, skip + len(span))
        return page.ordered([contact for i in ids if (contact := self.rows[i])]), count

    def _mask(self, selection: Selection) -> bytearray:
        """Costs only as much as has changed since the same selection was last asked for."""
        view = self._views.pop(selection, None)
        if view is None:
            since = max(selection.modified_since or 0, selection.created_since or 0)
            view = View(bisect_left(self._changed_at, since))
        self._views[selection] = view
        if len(self._views) > MAX_VIEWS:
            del self._views[next(iter(self._views))]
        view.mask.extend(bytes(len(self.rows) - len(view.mask)))
        for contact_id in self._changed_ids[view.seen :]:
            contact = self.rows[contact_id]
            view.mask[contact_id] = contact is not None and selection.holds(contact)
        view.seen = len(self._changed_ids)
        return view.mask

    def _log(self, contact_id: int) -> None:
        self._changed_ids.append(contact_id)
        self._changed_at.append(self._latest)

    def _unindex(self, contact_id: int) -> None:
        contact = self.rows[contact_id]
        if contact is not None:
            held = contact.attributes() | {"email": contact.email}
            for name, owners in self.owners.items():
                owners.pop(held.get(name) or "", None)
