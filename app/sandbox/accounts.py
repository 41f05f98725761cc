"""What Brevo and Klaviyo share: accounts that are found by an API key."""

import copy
from collections import Counter
from collections.abc import Callable, Collection
from typing import Any, Generic, TypeVar

from app.sandbox.faults import Faults, Faulty
from app.sandbox.wire import Json, Origin, Windows


class AccountState:
    def __init__(self, now: Callable[[], float], own_faults: Collection[str]) -> None:
        self.faults = Faults(now, own_faults)
        self.windows = Windows()
        self.requests: list[Json] = []
        self.routes: Counter[str] = Counter()


StateT = TypeVar("StateT", bound=AccountState)


class KeyedAccount(Faulty, Generic[StateT]):
    """`keyring` has all of the vendor's accounts, under each of their keys."""

    def __init__(self, state: StateT, key: str, keyring: dict[str, Any]) -> None:
        self.state = state
        self.faults = state.faults
        self.revoked_keys: set[str] = set()
        self._keyring = keyring
        self.add_key(key)

    def _settled(self) -> StateT:
        self.faults.settle()
        return self.state

    def add_key(self, key: str) -> None:
        if self._keyring.setdefault(key, self) is not self:
            raise ValueError("That key belongs to another account.")
        self.revoked_keys.discard(key)

    def revoke_key(self, key: str) -> None:
        if self._keyring.get(key) is not self:
            raise ValueError("That key is not one of this account's.")
        self.revoked_keys.add(key)

    def requests(self) -> list[Json]:
        """With `record_requests` on: `method`, `path`, `query`, `body`, `status` and any `revision`."""
        return copy.deepcopy(self.state.requests)


def write_entry(sequence: int, time: float, origin: Origin, before: Json | None, after: Json | None) -> Json:
    subject = after or before or {}
    return {
        "sequence": sequence,
        "time": time,
        "received_at": origin.received_at,
        "route": origin.route,
        "id": subject["id"],
        "email": subject.get("email"),
        "before": before,
        "after": after,
    }
