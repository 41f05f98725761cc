"""The calls that change consent and list membership. Klaviyo only accepts them: a later read confirms."""

from collections.abc import Mapping, Sequence
from datetime import datetime

from app.connectors.klaviyo.client import job
from app.connectors.klaviyo.reading import Reader
from app.contract import Json
from app.kit.audience import Change
from app.kit.http import Quote, Reply, unexpected

SUBSCRIBE, UNSUBSCRIBE = "profile-subscription-bulk-create-job", "profile-subscription-bulk-delete-job"


def _row(address: str, **marketing: str) -> Json:
    subscriptions = {"email": {"marketing": marketing}}
    return {"type": "profile", "attributes": {"email": address, "subscriptions": subscriptions}}


def _chunks(changes: Sequence[Change], size: int) -> list[Sequence[Change]]:
    return [changes[start : start + size] for start in range(0, len(changes), size)]


async def subscribe(
    reader: Reader, dates: Mapping[Change, datetime], *, listing: bool
) -> dict[Change, Quote]:
    """Always as a historical import. That sends no double opt-in mail and starts no flow, and Klaviyo
    refuses it for anyone who unsubscribed after the date. Returns those that it refused."""

    def body(changes: Sequence[Change]) -> Json:
        rows = [
            _row(each.address, consent="SUBSCRIBED", consented_at=dates[each].isoformat()) for each in changes
        ]
        made = job(SUBSCRIBE, rows, historical_import=True, custom_source="Syncward")
        if listing:
            made["data"]["relationships"] = {"list": {"data": {"type": "list", "id": reader.list_id}}}
        return made

    refused: dict[Change, Quote] = {}
    for chunk in _chunks(list(dates), 1000):
        reply, left_out = await reader.client.send_rows("POST", f"/{SUBSCRIBE}s", chunk, body, promptly=True)
        await _require(reader, reply, "subscribe profiles")
        refused |= left_out
    return refused


async def unsubscribe(reader: Reader, changes: Sequence[Change]) -> dict[Change, Quote]:
    """From all email marketing. With a list, Klaviyo would do that only to those who are not on it."""

    def body(chunk: Sequence[Change]) -> Json:
        return job(UNSUBSCRIBE, [_row(change.address, consent="UNSUBSCRIBED") for change in chunk])

    refused: dict[Change, Quote] = {}
    for chunk in _chunks(changes, 100):
        reply, left_out = await reader.client.send_rows("POST", f"/{UNSUBSCRIBE}s", chunk, body)
        if reply and not reply.ok:
            raise unexpected("unsubscribe profiles", reply)
        refused |= left_out
    return refused


async def change_list(reader: Reader, method: str, ids: Mapping[Change, str]) -> None:
    """POST adds, which starts the list's flows, and DELETE removes. An id that has vanished is left out."""

    def body(chunk: Sequence[Change]) -> Json:
        return {"data": [{"type": "profile", "id": ids[change]} for change in chunk]}

    path = f"/lists/{reader.list_id}/relationships/profiles"
    for chunk in _chunks(list(ids), 1000):
        reply, _ = await reader.client.send_rows(method, path, chunk, body)
        await _require(reader, reply, "change the list")


async def _require(reader: Reader, reply: Reply | None, what: str) -> None:
    if reply and not reply.ok:
        await reader.require_list()
        raise unexpected(what, reply)
