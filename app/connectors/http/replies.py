"""What an endpoint's reply says."""

from collections.abc import Sequence
from datetime import UTC, datetime
from email.utils import parsedate_to_datetime

import httpx
import orjson

from app.contract import Json, Outcome, Retry, Write
from app.core.redact import scrub

_LONGEST_PAUSE = 86400


def rejections(reply: httpx.Response, writes: Sequence[Write]) -> dict[str, Outcome]:
    """What a 2xx lists under `rejected`, by delivery key. A list that we cannot follow confirms nothing."""
    body = _parsed(reply)
    if not isinstance(body, dict):
        if b'"rejected"' in reply.content:
            raise _not_understood()
        return {}
    listed = body.get("rejected")
    if not listed:
        return {}
    if not isinstance(listed, list):
        raise _not_understood()
    by_id = {write.id: write.key for write in writes}
    by_key = {write.key: write.key for write in writes}
    found = {}
    for entry in listed:
        named = entry if isinstance(entry, dict) else {"key": entry, "id": entry}
        key = by_key.get(str(named.get("key"))) or by_id.get(str(named.get("id", "")))
        if key is None:
            raise _not_understood()
        found[key] = Outcome("rejected", f"The endpoint rejected the record{_cause(named)}")
    return found


def refusal(reply: httpx.Response) -> str:
    """Ends a sentence with the status, and with the endpoint's own words where it has any."""
    return f"(HTTP {reply.status_code}){_cause(_parsed(reply))}"


def retry_after(reply: httpx.Response, now: datetime) -> float | None:
    given = reply.headers.get("retry-after", "")
    try:
        seconds = float(given)
    except ValueError:
        until = _date(given)
        if until is None:
            return None
        # Measured on the endpoint's own clock where it shows it.
        seconds = (until - (_date(reply.headers.get("date", "")) or now)).total_seconds()
    return min(seconds, _LONGEST_PAUSE) if seconds > 0 else None


def _date(text: str) -> datetime | None:
    try:
        moment = parsedate_to_datetime(text)
    except (ValueError, OverflowError):
        return None
    return moment if moment.tzinfo else moment.replace(tzinfo=UTC)


def _parsed(reply: httpx.Response) -> Json:
    try:
        return orjson.loads(reply.content.decode("utf-8-sig", "replace"))
    except orjson.JSONDecodeError:
        return None


def _cause(body: Json) -> str:
    # Only a plain message is kept: other parts of an error body often echo the record.
    for name in ("reason", "error", "message", "detail") if isinstance(body, dict) else ():
        if isinstance(text := body.get(name), str) and text.strip():
            return f": {scrub(text, 300)}"
    return "."


def _not_understood() -> Retry:
    return Retry(
        "destination_unavailable",
        "The endpoint answered with a `rejected` that does not name records of the batch, so none of them "
        "counts as delivered and all will be sent again. Make it a list of each record's `key` or `id`.",
    )
