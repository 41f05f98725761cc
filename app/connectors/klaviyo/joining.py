"""Subscribing profiles whose values are written, and putting them on the list."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from datetime import UTC, datetime, timedelta

from app.connectors.klaviyo import consent
from app.connectors.klaviyo.reading import Profile, Reader
from app.contract import IN_DOUBT, Channel
from app.kit.audience import Change, Upsert
from app.kit.http import Quote, Stale

_SECOND = timedelta(seconds=1)
# Subscribing lifts whatever suppression there is, so it must rest on a read this recent, in seconds.
_FRESH = 10
_TRIES = 3
_NEVER_LIFTED = {"HARD_BOUNCE", "INVALID_EMAIL"}


def can_subscribe(upsert: Upsert, profile: Profile) -> bool:
    """Whether subscribing would lift nothing but what the upsert is to lift."""
    if upsert.block or profile.list_suppressions or _NEVER_LIFTED & profile.suppressions.keys():
        return False
    return not profile.suppressions or Channel.EMAIL in upsert.unblock


def needs_subscribing(upsert: Upsert, profile: Profile) -> bool:
    return can_subscribe(upsert, profile) and bool(profile.suppressions or not profile.subscribed_at)


def _consent_date(upsert: Upsert, profile: Profile) -> datetime:
    """The true date, unless Klaviyo would refuse it. Never after the read, so that a later opt-out wins."""
    if profile.subscribed_at and not profile.suppressions:
        return profile.subscribed_at - _SECOND
    read = datetime.fromtimestamp(profile.read_at, UTC) - 2 * _SECOND
    date = min(upsert.consent_at or read, read, profile.subscribed_at or read).replace(microsecond=0)
    unsubscribed = profile.suppressions.get("UNSUBSCRIBE")
    return max(date, unsubscribed + _SECOND) if unsubscribed else date


@dataclass
class Joiner:
    reader: Reader
    profiles: dict[str, Profile]
    # List profiles by subscribing them, which unlike adding them starts no flow.
    quietly: bool
    # Do that also for those who are subscribed already. `repeats` counts them.
    repeating: bool
    repeats: int = 0
    # Those that lacked nothing, and those that must now be read back. The rest are rejected or in doubt.
    complete: list[Upsert] = field(default_factory=list)
    sent: list[Upsert] = field(default_factory=list)

    async def join(self, upserts: Sequence[Upsert]) -> None:
        refused: dict[Change, Quote] = {}
        for attempt in range(_TRIES):
            oldest = self.reader.client.time() - _FRESH
            stale = [u.address for u in upserts if attempt or self.profiles[u.address].read_at < oldest]
            for address in stale:
                self.profiles.pop(address, None)
            self.profiles |= await self.reader.profiles(stale)
            upserts = self._still_as_decided(upserts)
            try:
                refused = await self._send(upserts)
            except Stale:
                continue
            if not (upserts := [upsert for upsert in upserts if upsert in refused]):
                return
        for upsert in upserts:
            words = refused.get(upsert)
            upsert.outcome = words.rejection("Klaviyo would not subscribe the profile") if words else IN_DOUBT

    def _still_as_decided(self, upserts: Sequence[Upsert]) -> list[Upsert]:
        """An upsert may lift only the block that the policy saw."""
        kept = []
        for upsert in upserts:
            profile, seen = (
                self.profiles.get(upsert.address),
                upsert.found and upsert.found.native.suppressions,
            )
            if profile and not (upsert.unblock and profile.suppressions and profile.suppressions != seen):
                kept.append(upsert)
            else:
                upsert.outcome = IN_DOUBT
        return kept

    async def _send(self, upserts: Sequence[Upsert]) -> dict[Change, Quote]:
        """Returns those whose subscription Klaviyo refused."""
        client, profiles = self.reader.client, self.profiles
        subscribing = {upsert for upsert in upserts if needs_subscribing(upsert, profiles[upsert.address])}
        others = [u for u in upserts if not (self.quietly and u in subscribing)]
        listed = await self.reader.listed_ids([upsert.address for upsert in others])
        adding: dict[Change, str] = {}
        for upsert in others:
            profile = profiles[upsert.address]
            if profile.id in listed or self.reader.list_id in profile.list_suppressions:
                continue
            if self.quietly and self.repeating and can_subscribe(upsert, profile):
                subscribing.add(upsert)
                self.repeats += 1
            elif profile.suppressions or not upsert.block:
                adding[upsert] = profile.id

        dates: dict[Change, datetime] = {
            upsert: _consent_date(upsert, profiles[upsert.address])
            for upsert in upserts
            if upsert in subscribing
        }
        # The date must be in the past, and one that follows an unsubscribe may not be yet.
        if dates and (early := max(dates.values()).timestamp() + 1 - client.time()) > 0:
            await client.clock.sleep(min(early, _FRESH))
        refused = await consent.subscribe(self.reader, dates, listing=self.quietly)
        await consent.change_list(
            self.reader, "POST", {u: id for u, id in adding.items() if u not in refused}
        )
        for upsert in upserts:
            if upsert not in refused:
                awaited = upsert in dates or upsert in adding or upsert.block
                (self.sent if awaited else self.complete).append(upsert)
        return refused
