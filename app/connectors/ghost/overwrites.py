"""Undoing what our write of a member's newsletters overwrote.

Ghost replaces the whole set and has no conditional write, so a choice that the reader makes between our
read and our write is lost. The events show it: their change, and then ours the other way. Who is about to
be written is stored first, so that the check is made after a crash or a late write too.
"""

from collections.abc import AsyncIterator, Collection, Mapping, Sequence
from contextlib import asynccontextmanager

from app.connectors.ghost import reading
from app.connectors.ghost.client import Client, listing
from app.connectors.ghost.reading import Event
from app.contract import Retry
from app.kit.http import UNAVAILABLE, unexpected

# An unanswered write is taken to have landed by then, or never to land.
_LANDED_AFTER_SECONDS = 3600
_ROUNDS = 4


def _overwritten(events: Sequence[Event], *, opt_outs_only: bool) -> dict[str, bool]:
    """By newsletter: whether the member had chosen to get it."""
    last: dict[str, Event] = {}
    chosen: dict[str, Event] = {}
    for event in events:
        last[event.newsletter_id] = event
        if event.source in ("member", "admin"):
            chosen[event.newsletter_id] = event
    return {
        name: choice.subscribed
        for name, choice in chosen.items()
        if last[name].source == "api" and last[name].subscribed != choice.subscribed
        if not (opt_outs_only and choice.subscribed)
    }


class Overwrites:
    """Use it under `Link.state.lock()`. The state has, by member id, the newest event before our read of
    them, and when that was."""

    def __init__(self, client: Client, newsletter_id: str) -> None:
        self._client = client
        self._newsletter_id = newsletter_id
        self._state = client.link.state

    async def catch_up(self) -> None:
        """Check the members whose write was never answered, or never checked."""
        if watched := await self._state.load():
            await self._restore({member_id: after for member_id, (after, _) in watched.items()}, late=True)
            oldest = self._client.clock.time() - _LANDED_AFTER_SECONDS
            if (kept := {key: entry for key, entry in watched.items() if entry[1] > oldest}) != watched:
                await self._state.save(kept)

    @asynccontextmanager
    async def watching(
        self, member_ids: Collection[str], after: str, lifting: Collection[str]
    ) -> AsyncIterator[set[str]]:
        """Add to the set those whose write was answered. An opt-out of those in `lifting` is lifted on
        purpose, so an earlier watch must not put it back."""
        earlier = {
            key: entry for key, entry in (await self._state.load() or {}).items() if key not in lifting
        }
        now, answered = self._client.clock.time(), set[str]()
        entries = {key: (earlier[key][0] if key in earlier else after, now) for key in member_ids}
        await self._state.save(earlier | entries)
        yield answered
        await self._restore(dict.fromkeys(member_ids, after), late=False)
        await self._state.save(
            earlier | {key: entry for key, entry in entries.items() if key not in answered}
        )

    async def _restore(self, cursors: Mapping[str, str], *, late: bool) -> None:
        """Later on, a removal may be a no that another sync carried, so only opt-outs are put back.

        Restoring is a write of the same kind, so it is checked in turn.
        """
        client = self._client
        for _ in range(_ROUNDS):
            events = await reading.events_of(client, list(cursors), min(cursors.values(), default="0"))
            owed = {}
            for member_id, found in events.items():
                since = [event for event in found if event.id > cursors[member_id]]
                choices = _overwritten(since, opt_outs_only=late)
                if choices.get(self._newsletter_id):
                    # The write was ours to make: the source's no stands over a subscription.
                    del choices[self._newsletter_id]
                if choices:
                    owed[member_id] = choices
            restored = [member_id for member_id in owed if await self._put_back(member_id, owed[member_id])]
            if not (cursors := {member_id: cursors[member_id] for member_id in restored}):
                return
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
