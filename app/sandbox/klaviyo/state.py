"""All that one account holds, and the one way in which a profile changes."""

import itertools
from bisect import insort
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from typing import Any

from app.sandbox.accounts import AccountState
from app.sandbox.klaviyo.config import Config
from app.sandbox.klaviyo.wire import Refusal, stamp
from app.sandbox.wire import Json, Origin

IDENTIFIERS = ("email", "phone_number", "external_id")
TEXTS = ("first_name", "last_name", "organization", "locale", "title", "image")
LOCATION = (
    *("address1", "address2", "city", "country", "region", "zip"),
    *("latitude", "longitude", "timezone", "ip"),
)
OWN_FAULTS = ("slow_import", "cancelled_import", "dropped_rows", "slow_subscribe", "dropped_consent")


@dataclass(frozen=True, slots=True)
class Marketing:
    """Email consent. Suppressions are times by reason, or by list."""

    consent: str = "NEVER_SUBSCRIBED"
    consented_at: float | None = None
    method: str | None = None
    source: str | None = None
    suppressions: Mapping[str, float] = field(default_factory=dict)
    list_suppressions: Mapping[str, float] = field(default_factory=dict)

    def dump(self) -> Json:
        return {
            "can_receive_email_marketing": not self.suppressions,
            "consent": self.consent,
            "consent_timestamp": stamp(self.consented_at),
            "method": self.method,
            "custom_method_detail": self.source,
            "suppression": [{"reason": r, "timestamp": stamp(t)} for r, t in self.suppressions.items()],
            "list_suppressions": [
                {"list_id": list_id, "reason": "UNSUBSCRIBE", "timestamp": stamp(time)}
                for list_id, time in self.list_suppressions.items()
            ],
        }


@dataclass(frozen=True, slots=True)
class Profile:
    """Never changed in place, so that the record of writes can hold its earlier states."""

    number: int
    created: float
    updated: float
    # Identifiers and plain fields. An empty one is absent.
    fields: Mapping[str, str] = field(default_factory=dict)
    location: Mapping[str, Any] = field(default_factory=dict)
    properties: Mapping[str, Any] = field(default_factory=dict)
    marketing: Marketing = field(default_factory=Marketing)
    # When it joined each list.
    lists: Mapping[str, float] = field(default_factory=dict)

    @property
    def id(self) -> str:
        return f"01K{self.number:023d}"

    def attributes(self) -> Json:
        return {name: self.fields.get(name) for name in (*IDENTIFIERS, *TEXTS)} | {
            "created": stamp(self.created),
            "updated": stamp(self.updated),
            "location": {name: self.location.get(name) for name in LOCATION},
            "properties": dict(self.properties),
            "subscriptions": {"email": {"marketing": self.marketing.dump()}},
        }

    def dump(self) -> Json:
        extra = {"id": self.id, "lists": sorted(self.lists), "mailable": not self.marketing.suppressions}
        return self.attributes() | extra


@dataclass
class MailingList:
    number: int
    name: str
    double_opt_in: bool
    created: float
    # Profile numbers, in order.
    members: list[int] = field(default_factory=list)
    # Its flow starts once for each profile, ever.
    welcomed: set[int] = field(default_factory=set)

    @property
    def id(self) -> str:
        return f"Ls{self.number:04d}"


@dataclass
class Job:
    number: int
    created: float
    total: int
    status: str = "queued"
    ended: float | None = None
    completed: int = 0
    errors: list[Json] = field(default_factory=list)

    @property
    def id(self) -> str:
        return f"job{self.number:08d}"


@dataclass(frozen=True, slots=True)
class Write:
    time: float
    origin: Origin
    before: Profile | None
    after: Profile | None


class State(AccountState):
    def __init__(self, account_id: str, now: Callable[[], float]) -> None:
        super().__init__(now, OWN_FAULTS)
        self.account_id = account_id
        self.config = Config()
        self.now = self.faults.time
        self.numbers = itertools.count(1)
        self.profiles: dict[int, Profile] = {}
        self.lists: dict[str, MailingList] = {}
        self.jobs: dict[str, Job] = {}
        # The consent of addresses that no profile has any longer.
        self.left_behind: dict[str, Marketing] = {}
        # The list, if any, that each address was asked to confirm.
        self.unconfirmed: dict[str, str | None] = {}
        self.writes: list[Write] = []
        self.confirmations: list[Json] = []
        self.flows: list[Json] = []
        self.throttled = 0
        self._index: dict[tuple[str, str], int] = {}

    def find(self, identifier: str, value: str) -> Profile | None:
        key = identifier, value.lower() if identifier == "email" else value
        return self.profiles.get(self._index.get(key, 0))

    def blank(self, email: str | None = None) -> Profile:
        """A new profile, not yet saved."""
        profile = Profile(next(self.numbers), self.now(), self.now())
        return profile if email is None else self.readdressed(profile, email)

    def readdressed(self, profile: Profile, email: str | None) -> Profile:
        old = profile.fields.get("email")
        if email == old:
            return profile
        fields = {name: value for name, value in {**profile.fields, "email": email}.items() if value}
        if self.config.consent_follows == "profile":
            return replace(profile, fields=fields)
        if old:
            self.left_behind[old] = profile.marketing
        return replace(profile, fields=fields, marketing=self.left_behind.pop(email or "", Marketing()))

    def known_list(self, list_id: Any, status: int = 404) -> MailingList:
        if not isinstance(list_id, str) or list_id not in self.lists:
            raise Refusal(f"A list with id {list_id} does not exist.", status, pointer="/data")
        return self.lists[list_id]

    def joined(self, profile: Profile, list_id: str | None, starts_flow: bool) -> Profile:
        """The profile as a member of that list, if the list still exists."""
        if list_id not in self.lists or list_id in profile.lists:
            return profile
        welcomed = self.lists[list_id].welcomed
        if starts_flow and profile.number not in welcomed:
            welcomed.add(profile.number)
            self.flows.append({"email": profile.fields.get("email"), "list_id": list_id, "time": self.now()})
        return replace(profile, lists={**profile.lists, list_id: self.now()})

    def save(self, origin: Origin, profile: Profile) -> Profile:
        self._replace(origin, profile.number, profile)
        return profile

    def delete(self, origin: Origin, profile: Profile) -> None:
        """Its consent and its suppressions go with it."""
        self._replace(origin, profile.number, None)

    def _replace(self, origin: Origin, number: int, after: Profile | None) -> None:
        before = self.profiles.get(number)
        for key in _keys(before):
            del self._index[key]
        self._index.update(dict.fromkeys(_keys(after), number))
        was, now = (set(profile.lists if profile else ()) for profile in (before, after))
        for list_id in was - now:
            self.lists[list_id].members.remove(number)
        for list_id in now - was:
            insort(self.lists[list_id].members, number)
        if after is None:
            del self.profiles[number]
        else:
            self.profiles[number] = after
        if self.config.record_writes:
            self.writes.append(Write(self.now(), origin, before, after))


def left(profile: Profile, list_id: str) -> Profile:
    return replace(profile, lists={name: time for name, time in profile.lists.items() if name != list_id})


def _keys(profile: Profile | None) -> list[tuple[str, str]]:
    if profile is None:
        return []
    return [("id", profile.id), *((n, profile.fields[n]) for n in IDENTIFIERS if n in profile.fields)]
