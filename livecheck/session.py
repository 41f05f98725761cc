"""What the questions share: their answers, waiting for a vendor, and removing what they made."""

import secrets
from collections.abc import Awaitable, Callable
from dataclasses import dataclass, field
from typing import Any, TypeVar

import httpx

from app.core.clock import Clock

T = TypeVar("T")
Json = Any

# As long as Syncward's reads overlap, and as long as it waits for a batch of orders.
PATIENCE_SECONDS = 600
IN_TIME, TOO_LATE = "within 10 minutes", "not within 10 minutes"


class Failed(Exception):
    """A call went wrong. The message holds only our own words and a status."""


@dataclass(frozen=True)
class Answer:
    """All its text is our own words and numbers, never a vendor's, so a report can be passed on."""

    vendor: str
    question: str
    # What the sandbox does unless it is told otherwise.
    assumed: str
    found: str
    # What it means for Syncward if the two differ.
    effect: str

    @property
    def differs(self) -> bool:
        return self.found != self.assumed


@dataclass
class Session:
    http: httpx.AsyncClient
    clock: Clock
    answers: list[Answer] = field(default_factory=list)
    # How long things took, and what only a person can do.
    timings: list[str] = field(default_factory=list)
    steps: list[str] = field(default_factory=list)
    failures: list[str] = field(default_factory=list)
    # What could not be removed.
    left: list[str] = field(default_factory=list)
    # In the name of everything that this run makes.
    tag: str = field(default_factory=lambda: f"livecheck{secrets.token_hex(3)}")
    _removals: list[tuple[str, Callable[[], Awaitable[object]]]] = field(default_factory=list)

    def address(self, name: str) -> str:
        """Mail to example.com reaches nobody."""
        return f"{self.tag}-{name}@example.com"

    async def request(self, method: str, url: str, **arguments: Any) -> httpx.Response:
        try:
            return await self.http.request(method, url, **arguments)
        except httpx.HTTPError as error:
            raise Failed(f"The call got no answer ({type(error).__name__}).") from None

    async def until(self, what: str, look: Callable[[], Awaitable[T]]) -> T:
        """Its first answer that is not empty, or its last one. It asks about ten times at most."""
        start = self.clock.time()
        while not (found := await look()) and (waited := self.clock.time() - start) < PATIENCE_SECONDS:
            await self.clock.sleep(min(max(1, waited), PATIENCE_SECONDS - waited))
        seconds = self.clock.time() - start
        self.timings.append(f"{what}: {'after' if found else 'still not after'} {seconds:.0f} s")
        return found

    async def attempt(self, what: str, ask: Callable[[], Awaitable[None]]) -> None:
        """One question's failure does not stop the others."""
        try:
            await ask()
        except Failed as failure:
            self.failures.append(f"{what}: {failure}")
        except (LookupError, TypeError, ValueError) as error:
            self.failures.append(f"{what}: an answer had an unexpected shape ({type(error).__name__}).")

    def remove_later(self, what: str, remove: Callable[[], Awaitable[object]]) -> None:
        self._removals.append((what, remove))

    async def remove_all(self) -> None:
        while self._removals:
            what, remove = self._removals.pop()
            try:
                await remove()
            except Failed as failure:
                self.failures.append(f"Removing {what}: {failure}")
                self.left.append(what)


def yes_or_no(truth: object) -> str:
    return "yes" if truth else "no"
