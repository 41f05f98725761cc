"""Members, and the events that say who took them off a newsletter."""

from collections import defaultdict
from collections.abc import AsyncIterator, Collection, Mapping, Sequence
from dataclasses import dataclass, field
from datetime import datetime
from typing import Any

from app.connectors.ghost import shaping
from app.connectors.ghost.client import PAGE, Client, listing
from app.contract import Channel, Contact, Stop
from app.kit.audience import url_sized
from app.kit.http import UNAVAILABLE

# On a member from our import until their newsletter is set. Without it they would look unsubscribed.
BEING_ADDED = "Being added by Syncward"
_MOST_EVENT_PAGES = 500
# On a member whom we made, and kept from one newsletter. Without it they would look unsubscribed from all.
_KEPT_OFF = "Kept by Syncward from newsletter "
_EVENTS = "type:newsletter_event"


def kept_off(newsletter_id: str) -> str:
    return _KEPT_OFF + newsletter_id


@dataclass(frozen=True, slots=True)
class Event:
    # Ids grow with time.
    id: str
    newsletter_id: str
    subscribed: bool
    # `member`, `admin`, `import`, or `api` for us and for any other integration.
    source: str
    at: datetime


@dataclass(slots=True)
class Member:
    id: str
    address: str
    texts: dict[str, str]
    labels: list[str]
    newsletters: set[str]
    # Since when Ghost mails them nothing, after a bounce or a complaint.
    suppressed_at: datetime | None
    # Oldest first. Read only where the newsletter is missing or they are `BEING_ADDED`.
    events: list[Event] = field(default_factory=list)

    def last_event(self, newsletter_id: str) -> Event | None:
        return next((e for e in reversed(self.events) if e.newsletter_id == newsletter_id), None)

    def lost_to_import(self) -> set[str]:
        """Our import unsubscribes a member who appeared after we looked, or whom it reaches late."""
        last = {event.newsletter_id: event for event in self.events} if BEING_ADDED in self.labels else {}
        return {name for name, event in last.items() if event.source == "import" and not event.subscribed}

    def removed_by_api(self, newsletter_id: str) -> datetime | None:
        event = None if newsletter_id in self.newsletters else self.last_event(newsletter_id)
        return event.at if event and event.source == "api" and not event.subscribed else None

    def opt_outs(self, newsletter_id: str) -> list[datetime]:
        """What keeps the newsletter from them and cannot be our doing."""
        times = [self.suppressed_at] if self.suppressed_at else []
        if newsletter_id in self.newsletters | self.lost_to_import() or self.removed_by_api(newsletter_id):
            return times
        if event := self.last_event(newsletter_id):
            # Unsubscribing in bulk leaves no event, so the last one may be the subscription.
            return [*times, event.at]
        return times

    def contact(self, newsletter_id: str) -> Contact:
        made_by_us = any(label == BEING_ADDED or label.startswith(_KEPT_OFF) for label in self.labels)
        kept = kept_off(newsletter_id) in self.labels and not self.last_event(newsletter_id)
        made_unsubscribed = newsletter_id not in self.newsletters and (
            kept or not (self.newsletters or self.events or made_by_us)
        )
        blocked = made_unsubscribed or self.opt_outs(newsletter_id) or self.removed_by_api(newsletter_id)
        values = shaping.filled_values(self.texts | {"labels": self.labels})
        return Contact(
            newsletter_id in self.newsletters, Channel.EMAIL if blocked else Channel.NONE, values, self
        )


def parse_member(member: Mapping[str, Any]) -> Member:
    suppression, suppressed_at = member.get("email_suppression") or {}, None
    if suppression.get("suppressed"):
        suppressed_at = datetime.fromisoformat(
            (suppression.get("info") or {}).get("timestamp") or member["created_at"]
        )
    return Member(
        member["id"],
        member["email"].lower(),
        {name: member.get(name) or "" for name in shaping.TEXTS},
        [label["name"] for label in member["labels"]],
        {newsletter["id"] for newsletter in member["newsletters"]},
        suppressed_at,
    )


async def _event_page(client: Client, condition: str, limit: int) -> list[dict[str, Any]]:
    body = await client.read(
        "/members/events/", "show events", {"filter": condition, "limit": limit}, "events"
    )
    return [event["data"] for event in body["events"]]


async def newest_event(client: Client) -> str:
    return next((event["id"] for event in await _event_page(client, _EVENTS, 1)), "0")


async def events_of(client: Client, member_ids: Sequence[str], after: str = "0") -> dict[str, list[Event]]:
    """Oldest first. The feed ignores `page`, so a full page is followed by asking for older ids."""
    found: dict[str, list[Event]] = defaultdict(list)
    for start in range(0, len(member_ids), PAGE):
        condition, older = f"{_EVENTS}+data.member_id:{listing(member_ids[start : start + PAGE])}", ""
        for _ in range(_MOST_EVENT_PAGES):
            page = await _event_page(client, f"{condition}+id:>'{after}'{older}", PAGE)
            for data in page:
                at = datetime.fromisoformat(data["created_at"])
                event = Event(data["id"], data["newsletter_id"], bool(data["subscribed"]), data["source"], at)
                found[data["member_id"]].append(event)
            if len(page) < PAGE:
                break
            older = f"+id:<'{min(data['id'] for data in page)}'"
        else:
            raise Stop(UNAVAILABLE, "Ghost shows more newsletter events for these members than can be read.")
    return {member_id: sorted(events, key=lambda event: event.id) for member_id, events in found.items()}


async def members(client: Client, newsletter_id: str, condition: str | None) -> AsyncIterator[list[Member]]:
    async for page in client.pages("members", condition):
        found = list(map(parse_member, page))
        unclear = [m for m in found if newsletter_id not in m.newsletters or BEING_ADDED in m.labels]
        events = await events_of(client, [member.id for member in unclear])
        for member in unclear:
            member.events = events.get(member.id, [])
        yield found


async def by_address(client: Client, newsletter_id: str, addresses: Collection[str]) -> dict[str, Member]:
    """Ghost matches without accents, so this can hold members who were not asked for."""
    found: dict[str, Member] = {}
    for chunk in url_sized(addresses, PAGE - 1):
        async for page in members(client, newsletter_id, f"email:{listing(chunk)}"):
            found |= {member.address: member for member in page}
    return found
