"""Blocking contacts and taking them off the list, by single calls and by bulk unlisting."""

from collections.abc import Sequence
from functools import partial

from app.connectors.brevo.contacts.calls import ListCalls, flags
from app.contract import DELIVERED, Channel
from app.kit.audience import Block, Unlist
from app.kit.http import each, settle

UNLIST_AT_ONCE = 150


async def retire(calls: ListCalls, blocks: Sequence[Block], unlists: Sequence[Unlist]) -> None:
    await each(blocks, partial(_change, calls))
    chunks = [unlists[start : start + UNLIST_AT_ONCE] for start in range(0, len(unlists), UNLIST_AT_ONCE)]
    await each(chunks, partial(_unlist, calls))


async def _change(calls: ListCalls, change: Block | Unlist) -> None:
    is_block = isinstance(change, Block)
    body = flags(change.channels if isinstance(change, Block) else Channel.NONE)
    if isinstance(change, Block) and change.create:
        reply = await calls.upsert(change, change.address, body)
    else:
        stays = isinstance(change, Block) and not change.unlist
        reply = await calls.update(
            change, change.address, body if stays else body | {"unlinkListIds": [calls.list_id]}
        )
    done = reply.ok or reply.status == 404
    change.outcome = DELIVERED if done else reply.rejection("withdrawal" if is_block else "removal")


async def _unlist(calls: ListCalls, changes: Sequence[Unlist]) -> None:
    emails = list(dict.fromkeys(change.address for change in changes))
    path = f"/contacts/lists/{calls.list_id}/contacts/remove"
    try:
        reply = await calls.client.call("POST", path, {"emails": emails}, carrying=changes)
    finally:
        calls.directory.forget(emails)
    # Brevo answers 400 when none of them was on the list, and lists such addresses as failures otherwise.
    if reply.ok or "already removed" in reply.message.lower():
        settle(changes, DELIVERED)
    else:
        await calls.require_list()
        await each(changes, partial(_change, calls))
