"""All that is handed to a connector for one connection. It touches nothing else of ours."""

from contextlib import AbstractAsyncContextManager
from dataclasses import dataclass
from typing import Generic, Protocol, TypeVar

from app.contract.records import Json
from app.contract.store import Store
from app.core.clock import Clock
from app.core.outbound import Outbound
from app.core.settings import Settings
from app.core.shares import Share

ConfigT = TypeVar("ConfigT")
SecretT = TypeVar("SecretT")


@dataclass(frozen=True, slots=True)
class Quota:
    """A bucket of `burst` units that refills at `rate` a second, until `Pace.report` says otherwise."""

    name: str
    rate: float
    burst: float
    # Each workspace has its own. For an account that anyone can name without proving that it is theirs.
    private: bool = False
    # For a vendor that counts calls in windows: at most `burst` calls in any `burst / rate` seconds.
    # Each call counts as one, whatever its cost, and a report changes only the size and the rate.
    windowed: bool = False


class Pace(Protocol):
    """One account's quotas, shared by every sync and process that uses the account."""

    async def call(self, quota: Quota | None = None, cost: float = 1) -> None:
        """Await this before every call. It waits its turn, counts the call and proves the lease.

        It raises `Wait` where the turn is far off, and `Halt` where the run may not go on.
        """

    async def report(self, quota: Quota, available: float) -> None:
        """The other side stated the quota's size and rate, and how much is left."""

    async def hold_off(self, quota: Quota, seconds: float) -> None:
        """The other side asked for this long a pause. The next `call` obeys it."""


class State(Protocol):
    """What a connection remembers between runs, such as a token. Encrypted; a new secret empties it."""

    async def load(self) -> Json: ...

    async def save(self, value: Json) -> None: ...

    def lock(self) -> AbstractAsyncContextManager[None]:
        """Held by one task of one process at a time. A dead holder's lock runs out."""


@dataclass(frozen=True, slots=True)
class Link(Generic[ConfigT, SecretT]):
    config: ConfigT
    secret: SecretT
    # `Account.details` from the last live check. Empty during that check.
    details: dict[str, Json]
    pace: Pace
    state: State
    store: Store
    outbound: Outbound
    share: Share
    settings: Settings
    clock: Clock
