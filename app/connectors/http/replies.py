"""What an endpoint's reply says."""

from collections.abc import Sequence

from app.contract import Outcome, Retry, Write
from app.kit.http import Reply


def rejections(reply: Reply, writes: Sequence[Write]) -> dict[str, Outcome]:
    """What a 2xx lists under `rejected`, by delivery key. A list that we cannot follow confirms nothing."""
    body = reply.json
    if not isinstance(body, dict):
        if b'"rejected"' in reply.response.content:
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
        found[key] = reply.quote(named).rejection("The endpoint rejected the record")
    return found


def _not_understood() -> Retry:
    return Retry(
        "destination_unavailable",
        "The endpoint answered with a `rejected` that does not name records of the batch, so none of them "
        "counts as delivered and all will be sent again. Make it a list of each record's `key` or `id`.",
    )
