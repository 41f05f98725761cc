"""Undoing what our write of a member's newsletters overwrote.

Ghost replaces the whole set and has no conditional write, so a change that the reader or another sync makes
between our read and our write is lost. The events show it: their change, and then ours the other way. Who is
about to be written is stored first, so that the check is made after a crash or a late write too.
"""

from collections.abc import AsyncIterator, Mapping, Sequence
from contextlib import asynccontextmanager

import msgspec
from msgspec import Struct

from app.connectors.ghost import reading
from app.connectors.ghost.client import Client, listing
from app.connectors.ghost.reading import Event
from app.contract import Retry
from app.kit.http import UNAVAILABLE, unexpected

# An unanswered write is taken to have landed by then, or never to land.
_LANDED_AFTER_SECONDS = 3600
_ROUNDS = 4


class Flip(Struct):
    """A sync's giving or taking of its own newsletter."""

    subscribed: bool
    # The newest event before the member was read for it.
    after: str


class Watch(Struct):
    """A member for whom a write is under way, or was never answered."""

    # The newest event before the first such write's read, and the time of the last.
    after: str
    at: float
    # By newsletter, the latest since then. A stale write would undo these too.
    flips: dict[str, Flip] = {}


def _overwritten(events: Sequence[Event], watch: Watch, own: str, *, late: bool) -> dict[str, bool]:
    """By newsletter: whether the member should have it, where a write by the API has since changed that."""
    owed = {}
    for name in {event.newsletter_id for event in events}:
        flip = watch.flips.get(name)
        after = flip.after if flip else watch.after
        since = [event for event in events if event.newsletter_id == name and event.id > after]
        if not since or since[-1].source != "api":
            continue
        if chosen := [event for event in since if event.source in ("member", "admin")]:
            wanted = chosen[-1].subscribed
            # The source's no stands over a subscription, and later on any removal may have been one.
            if wanted and (late or name == own or (flip and not flip.subscribed)):
                continue
        elif flip and any(event.subscribed == flip.subscribed for event in since):
            wanted = flip.subscribed
        else:
            continue
        if wanted != since[-1].subscribed:
            owed[name] = wanted
    return owed


class Overwrites:
    """Use it under `Link.state.lock()`. The state is a `Watch` by member id."""

    def __init__(self, client: Client, newsletter_id: str) -> None:
        self._client = client
        self._newsletter_id = newsletter_id
        self._state = client.link.state

    async def watched(self) -> dict[str, Watch]:
        return msgspec.convert(await self._state.load() or {}, dict[str, Watch])

    async def _save(self, watches: Mapping[str, Watch]) -> None:
        await self._state.save(msgspec.to_builtins(watches))

    async def catch_up(self) -> bool:
        """Check the members whose write was never answered or checked. Returns whether any was changed."""
        changed = await self._restore(await self.watched(), late=True)
        watches, oldest = await self.watched(), self._client.clock.time() - _LANDED_AFTER_SECONDS
        if (kept := {key: watch for key, watch in watches.items() if watch.at > oldest}) != watches:
            await self._save(kept)
        return changed

    @asynccontextmanager
    async def watching(self, subscribing: Mapping[str, bool], after: str) -> AsyncIterator[set[str]]:
        """`subscribing` says by member id whether the write leaves them with the newsletter.

        Add to the set those whose write was answered.
        """
        earlier, now, answered = await self.watched(), self._client.clock.time(), set[str]()
        mine = {}
        for key, subscribed in subscribing.items():
            watch = earlier.get(key, Watch(after, now))
            mine[key] = Watch(watch.after, now, watch.flips | {self._newsletter_id: Flip(subscribed, after)})
        await self._save(earlier | mine)
        yield answered
        # The lock lapses if Ghost is slow, so another sync may have written meanwhile.
        latest = await self.watched()
        checked = {key: Watch(after, now, latest.get(key, watch).flips) for key, watch in mine.items()}
        await self._restore(checked, late=False)
        done = answered - earlier.keys()
        await self._save(
            {k: each for k, each in (await self.watched()).items() if k not in done or each != mine[k]}
        )

    async def _restore(self, watches: Mapping[str, Watch], *, late: bool) -> bool:
        """Restoring is a write of the same kind, so it is checked in turn."""
        for rounds in range(_ROUNDS):
            oldest = min((watch.after for watch in watches.values()), default="0")
            restored = {}
            for key, events in (await reading.events_of(self._client, list(watches), oldest)).items():
                owed = _overwritten(events, watches[key], self._newsletter_id, late=late)
                if owed and await self._put_back(key, owed):
                    restored[key] = watches[key]
            if not (watches := restored):
                return rounds > 0
        raise Retry(UNAVAILABLE, "A member's newsletters keep changing in Ghost. They will be checked again.")

    async def _put_back(self, member_id: str, choices: Mapping[str, bool]) -> bool:
        params = {"filter": f"id:{listing([member_id])}"}
        for data in (await self._client.read("/members/", "show a member", params, "members"))["members"]:
            held = reading.parse_member(data).newsletters
            wanted = {name for name in held | choices.keys() if choices.get(name, True)}
            if wanted != held:
                body = {"members": [{"newsletters": [{"id": name} for name in sorted(wanted)]}]}
                reply = await self._client.call("PUT", f"/members/{member_id}/", body)
                if not reply.ok and reply.status != 404:
                    raise unexpected("restore a member's own choice", reply)
                return True
        return False
