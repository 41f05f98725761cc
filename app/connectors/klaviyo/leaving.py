"""Unsubscribing profiles, and taking them off the list."""

from collections.abc import Sequence

from app.connectors.klaviyo import consent, shaping
from app.connectors.klaviyo.reading import Reader
from app.contract import Contact
from app.kit.audience import Block, Change, Unlist
from app.kit.http import each


async def block(reader: Reader, changes: Sequence[Change]) -> list[Change]:
    """Returns those that do not show yet. Unsubscribing may or may not create a missing profile."""
    refused = await consent.unsubscribe(reader, changes)
    profiles = await reader.profiles([change.address for change in changes])
    # No profile can have an address that Klaviyo refuses, so there is none to create.
    missing = [
        change
        for change in changes
        if change.address not in profiles and change not in refused
        if not isinstance(change, Block) or change.create
    ]

    async def create(change: Change) -> None:
        body = {"data": shaping.resource({"email": change.address})}
        await reader.client.call("POST", "/profile-import", body, carrying=[change])

    if missing:
        await each(missing, create, width=8)
        await consent.unsubscribe(reader, missing)
        profiles |= await reader.profiles([change.address for change in missing])
    late = [change for change in missing if change.address not in profiles]
    return late + [c for c in changes if c.address in profiles and not profiles[c.address].suppressions]


async def unlist(reader: Reader, changes: Sequence[Change]) -> list[Change]:
    """Returns those that are still on the list."""
    listed = await reader.listed_profiles([change.address for change in changes])
    ids = {change: listed[change.address].id for change in changes if change.address in listed}
    await consent.change_list(reader, "DELETE", ids)
    listed = await reader.listed_profiles([change.address for change in ids])
    return [change for change in ids if change.address in listed]


def has_left(change: Block | Unlist, contact: Contact | None) -> bool:
    if isinstance(change, Unlist):
        return not (contact and contact.listed)
    if contact is None:
        return not change.create
    return bool(contact.blocked) and not (change.unlist and contact.listed)
