"""One Klaviyo account as its merchant, its people and a test see it. Methods take and give plain JSON."""

import copy
import hashlib
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

from app.sandbox.accounts import KeyedAccount, write_entry
from app.sandbox.klaviyo.config import Config
from app.sandbox.klaviyo.limits import exhaust
from app.sandbox.klaviyo.profiles import edited, parse_edit
from app.sandbox.klaviyo.routes import ROUTES
from app.sandbox.klaviyo.state import MailingList, Profile, State, Write, left
from app.sandbox.klaviyo.subscriptions import Subscription, subscribed, suppressed, unsubscribed
from app.sandbox.klaviyo.wire import Refusal
from app.sandbox.wire import Json, Origin


def _entry(sequence: int, write: Write) -> Json:
    before, after = (profile.dump() if profile else None for profile in (write.before, write.after))
    return write_entry(sequence, write.time, write.origin, before, after)


class Account(KeyedAccount[State]):
    def __init__(self, key: str, keyring: dict[str, "Account"], now: Callable[[], float]) -> None:
        super().__init__(State(hashlib.sha256(key.encode()).hexdigest()[:6].upper(), now), key, keyring)

    def _profile(self, email: str) -> Profile:
        profile = self._settled().find("email", email)
        if profile is None:
            raise LookupError("No profile has that address.")
        return profile

    def _save(self, who: str, profile: Profile) -> None:
        self.state.save(Origin(who, self.state.now()), profile)

    # Set-up and faults

    def configure(self, **settings: Any) -> Json:
        """Change any fields of `Config`, and return them all."""
        state = self._settled()
        state.config = Config(**state.config.model_dump() | settings)
        return state.config.model_dump()

    def fault(self, kind: str, times: int | None = 1, match: str = "", after: int = 0, **args: Any) -> None:
        """Arm a transport fault or one of Klaviyo's own.

        `match` is looked for in "METHOD /path ", so a trailing space makes it exact.

        rate_limited       a 429 whose Retry-After is `seconds` (1); None leaves the header out
        slow_import        the import takes `seconds` (3600), so that later writes overtake it
        cancelled_import   it ends as cancelled, after applying `rows` (0)
        dropped_rows       it completes without `emails`, and counts them as done
        slow_subscribe     the subscribe shows after `seconds` (600)
        dropped_consent    a subscribe or unsubscribe is accepted, and loses `emails`, or else all
        """
        if kind == "rate_limited":
            seconds = args.pop("seconds", 1)
            headers = {} if seconds is None else {"Retry-After": str(seconds)}
            body = Refusal("Request was throttled.", 429).body
            kind, args = "status", {"status": 429, "headers": headers, "body": body} | args
        self.faults.add(kind, times, match, after, **args)

    def exhaust(self, route: str = "GET /profiles", seconds: float = 60) -> None:
        """Another app of the merchant's uses up a route's quota, which comes back in `seconds`."""
        if route not in ROUTES:
            raise ValueError(f"Unknown route {route!r}. Choose from {sorted(ROUTES)}.")
        exhaust(self.state.windows, route, self.state.now() + seconds)

    def account_id(self) -> str:
        return self.state.account_id

    # What the merchant does

    def create_list(self, name: str = "Customers", double_opt_in: bool = True) -> str:
        """Each list has a flow that welcomes whoever joins it."""
        state = self._settled()
        made = MailingList(next(state.numbers), name, double_opt_in, state.now())
        state.lists[made.id] = made
        return made.id

    def delete_list(self, list_id: str) -> None:
        state = self._settled()
        for number in list(state.known_list(list_id).members):
            self._save("merchant", left(state.profiles[number], list_id))
        del state.lists[list_id]

    def add_profile(self, email: str, attributes: Json | None = None, list_ids: Sequence[str] = ()) -> str:
        """Create or edit a profile without touching its consent, and return its id."""
        state = self._settled()
        row = {"type": "profile", "attributes": {"email": email} | (attributes or {})}
        profile = edited(state, parse_edit(row, "/data"))
        for list_id in list_ids:
            profile = state.joined(profile, state.known_list(list_id).id, starts_flow=False)
        self._save("merchant", profile)
        return profile.id

    def remove_from_list(self, email: str, list_id: str) -> None:
        self._save("merchant", left(self._profile(email), list_id))

    def suppress(self, email: str) -> None:
        self._save("merchant", suppressed(self.state, self._profile(email), "USER_SUPPRESSED"))

    def delete_profile(self, email: str) -> None:
        self.state.delete(Origin("merchant", self.state.now()), self._profile(email))

    def merge_profiles(self, source: str, into: str) -> None:
        """The source profile and its id vanish. The other gains its lists and the values that it lacked."""
        gone, kept = self._profile(source), self._profile(into)
        self.delete_profile(source)
        parts: Json = {
            name: {**getattr(gone, name), **getattr(kept, name)}
            for name in ("fields", "location", "properties", "lists")
        }
        self._save("merchant", replace(kept, **parts))

    # What its people do

    def subscribe(self, email: str, list_id: str | None = None) -> None:
        """The person signs up through a form, and confirms."""
        state = self._settled()
        profile = state.find("email", email) or state.blank(email.lower())
        self._save("person", subscribed(state, profile, Subscription(email, list_id), "FORM"))

    def confirm(self, email: str) -> None:
        """The person clicks the link in a double opt-in mail."""
        self.subscribe(email, self._settled().unconfirmed.pop(email))

    def unsubscribe(self, email: str, list_id: str | None = None) -> None:
        """The person opts out of everything, or of one list that they are on."""
        self._save("person", unsubscribed(self.state, self._profile(email), list_id))

    def complain(self, email: str) -> None:
        self._save("person", suppressed(self.state, self._profile(email), "SPAM_COMPLAINT"))

    def bounce(self, email: str) -> None:
        self._save("person", suppressed(self.state, self._profile(email), "HARD_BOUNCE"))

    # What the account holds

    def profile(self, email: str) -> Json | None:
        """Its attributes as the API shows them, plus `id`, `lists` and `mailable` (not suppressed)."""
        profile = self._settled().find("email", email)
        return copy.deepcopy(profile.dump()) if profile else None

    def _select(self, list_id: str | None) -> list[Profile]:
        state = self._settled()
        numbers = state.profiles if list_id is None else state.known_list(list_id).members
        return [state.profiles[number] for number in numbers]

    def profiles(self, list_id: str | None = None, offset: int = 0, limit: int | None = None) -> list[Json]:
        return copy.deepcopy([profile.dump() for profile in self._select(list_id)[offset:][:limit]])

    def count_profiles(self, list_id: str | None = None, subscribed_only: bool = False) -> int:
        return sum(not subscribed_only or p.marketing.consent == "SUBSCRIBED" for p in self._select(list_id))

    def members(self, list_id: str, mailable_only: bool = False) -> list[str]:
        """The list's addresses, sorted. Someone who never subscribed is mailable, as in Klaviyo."""
        return sorted(
            profile.fields["email"]
            for profile in self._select(list_id)
            if "email" in profile.fields
            and not (mailable_only and profile.marketing.suppressions)
            and not (mailable_only and list_id in profile.marketing.list_suppressions)
        )

    # What happened to it

    def confirmations(self) -> list[Json]:
        """`email`, `list_id` and `time` of each double opt-in mail."""
        return copy.deepcopy(self._settled().confirmations)

    def flows(self) -> list[Json]:
        """`email`, `list_id` and `time` of each "Added to list" flow that started."""
        return copy.deepcopy(self._settled().flows)

    def writes(self, after: int = 0, limit: int | None = None, api_only: bool = False) -> list[Json]:
        """Every write that landed with a sequence above `after`, also those that changed nothing.

        `route` is "METHOD /template" for the API's writes, and otherwise "merchant" or "person".
        """
        found = [
            (sequence, write)
            for sequence, write in enumerate(self._settled().writes[after:], after + 1)
            if not api_only or "/" in write.origin.route
        ]
        return [_entry(sequence, write) for sequence, write in found[:limit]]

    def calls(self) -> Json:
        """Calls in `total` and by `routes`, those that were `writes`, and those that a quota `throttled`."""
        routes = self.state.routes
        writes = sum(count for route, count in routes.items() if not route.startswith("GET"))
        counts = {"total": routes.total(), "writes": writes, "throttled": self.state.throttled}
        return counts | {"routes": dict(routes)}

    def clear_records(self) -> None:
        """Forget the writes, requests, calls, confirmations and flows so far."""
        state = self._settled()
        state.throttled = 0
        for record in (state.writes, state.requests, state.routes, state.confirmations, state.flows):
            record.clear()
