"""Reading back what Klaviyo accepted, until it shows or is overdue."""

from collections.abc import Sequence

import msgspec
from msgspec import Struct

from app.connectors.klaviyo.joining import needs_subscribing
from app.connectors.klaviyo.leaving import has_left
from app.connectors.klaviyo.reading import PAGE, Profile, Reader
from app.connectors.klaviyo.shaping import IDENTIFIERS
from app.connectors.klaviyo.writing import unfinished
from app.contract import DELIVERED, IN_DOUBT, Outcome
from app.kit.audience import Block, Change, Unlist, Upsert
from app.kit.http import settle

# Seconds after which a write that does not show is sent again. Subscribes have taken over 40.
_BLOCK_OVERDUE, _SUBSCRIBE_OVERDUE, _IMPORT_OVERDUE = 30, 600, 6 * 3600
# For this long it is checked often, and a large batch only by its last page.
_USUAL_SECONDS = 60
_LIKELY_SECONDS = 15
_REMEMBERED_SECONDS = 86400
_LEFT_THE_LIST = "They unsubscribed from this list in Klaviyo, so they were not put back on it."


class Accepted(Struct):
    """The handle of a call's pending changes."""

    # By Klaviyo's clock.
    since: float
    imports: list[str] = []
    # `Joiner.repeats`.
    repeats: int = 0

    def pending(self, now: float, changes: int) -> Outcome:
        """Many are not looked at before they are likely to show: each look takes from the same quota."""
        age = now - self.since
        seconds = 2.0 if age < _USUAL_SECONDS and not self.imports else 30.0
        if changes > PAGE:
            seconds = max(seconds, _LIKELY_SECONDS - age)
        return Outcome("pending", handle=msgspec.to_builtins(self), check_in=seconds)


def mark_delivered(upsert: Upsert, profile: Profile, list_id: str) -> None:
    upsert.blocked_after = profile.contact(True).blocked
    notes = [_LEFT_THE_LIST] if list_id in profile.list_suppressions else []
    notes += [
        f"{name} was left out: another profile in Klaviyo has it."
        for name in IDENTIFIERS
        if upsert.data.get(name) not in (None, profile.values.get(name))
    ]
    upsert.outcome = Outcome("delivered", " ".join(notes)) if notes else DELIVERED


async def repeats_list(reader: Reader) -> bool:
    """Whether subscribing a subscriber puts them on the list. It is assumed until it is seen to fail."""
    failed_at = await reader.client.link.state.load()
    return not failed_at or reader.client.clock.time() - failed_at > _REMEMBERED_SECONDS


async def confirm(reader: Reader, accepted: Accepted, changes: Sequence[Change]) -> None:
    client = reader.client
    age = client.time() - accepted.since
    settle(changes, accepted.pending(client.time(), len(changes)))
    if accepted.imports:
        # The rest of these writes is still to be sent, once the import can no longer overtake it.
        if age > _IMPORT_OVERDUE or not await unfinished(client, accepted.imports):
            settle(changes, IN_DOUBT)
        return
    leaving = [change for change in changes if isinstance(change, Block | Unlist)]
    contacts = await reader.contacts([change.address for change in leaving])
    for change in leaving:
        if has_left(change, contacts.get(change.address)):
            change.outcome = DELIVERED
        elif age > _BLOCK_OVERDUE:
            change.outcome = IN_DOUBT
    upserts = [change for change in changes if isinstance(change, Upsert)]
    if len(upserts) > PAGE and age < _USUAL_SECONDS:
        last = await reader.listed_profiles([upsert.address for upsert in upserts[-PAGE:]])
        if not any(profile.subscribed_at for profile in last.values()):
            return
    unlisted = await _confirm_upserts(reader, accepted, upserts)
    if age > _SUBSCRIBE_OVERDUE and 0 < accepted.repeats <= unlisted:
        await client.link.state.save(client.clock.time())


async def _confirm_upserts(reader: Reader, accepted: Accepted, upserts: Sequence[Upsert]) -> int:
    """Returns how many are subscribed and not on the list."""
    listed = await reader.listed_profiles([upsert.address for upsert in upserts])
    others = await reader.profiles([upsert.address for upsert in upserts if upsert.address not in listed])
    age = reader.client.time() - accepted.since
    for upsert in upserts:
        profile = listed.get(upsert.address) or others.get(upsert.address)
        if profile is None:
            upsert.outcome = IN_DOUBT
            continue
        in_place = upsert.address in listed or reader.list_id in profile.list_suppressions
        if upsert.block and not profile.suppressions:
            patience = _BLOCK_OVERDUE
        elif needs_subscribing(upsert, profile):
            opted_out = any(time.timestamp() >= int(accepted.since) for time in profile.suppressions.values())
            patience = 0 if opted_out else _SUBSCRIBE_OVERDUE
        elif in_place:
            mark_delivered(upsert, profile, reader.list_id)
            continue
        else:
            patience = _SUBSCRIBE_OVERDUE if accepted.repeats and not profile.suppressions else 0
        if not patience or age > patience:
            upsert.outcome = IN_DOUBT
    return sum(bool(profile.subscribed_at and not profile.suppressions) for profile in others.values())
