"""What a 2xx confirms. Only the parts that say so are parsed, so a huge reply takes little memory."""

import re
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from typing import TypeVar

import orjson
from msgspec import DecodeError, Raw, Struct, json

from app.contract import Json, Outcome, Retry, Write
from app.core.shares import Share
from app.kit.http import UNAVAILABLE, Reply
from app.kit.http.replies import too_many_values

T = TypeVar("T")

_SMALL_REPLY_BYTES = 16 * 1024
_ABSENT = Raw(b"null")
_EMPTY = re.compile(rb'null|false|0|""|\[\s*\]|\{\s*\}')
_FAILURE = re.compile(rb'"(?:ok|success)"\s*:\s*false')


class _Verdict(Struct):
    ok: Raw = _ABSENT
    success: Raw = _ABSENT
    rejected: Raw = _ABSENT


async def read(share: Share, reply: Reply, work: Callable[[], T]) -> T:
    """Does `work` on a reply, off the event loop unless the reply is small."""
    return work() if len(reply.response.content) <= _SMALL_REPLY_BYTES else await share.off_loop(work)


def says_failed(reply: Reply) -> bool:
    """A 207, or a top-level `ok` or `success` of false."""
    return _says_failed(reply, _verdict(reply))


def rejections(reply: Reply, writes: Sequence[Write]) -> dict[str, Outcome]:
    """What a 2xx lists under `rejected`, by delivery key. It raises where the reply confirms nothing."""
    verdict = _verdict(reply)
    if verdict is None and b'"rejected"' in reply.response.content:
        raise _not_understood()
    if verdict is None or _EMPTY.fullmatch(verdict.rejected):
        if _says_failed(reply, verdict):
            raise Retry(
                UNAVAILABLE,
                f"The endpoint answered HTTP {reply.status} and reported a failure without saying which "
                "records failed, so none of them counts as delivered and all will be sent again. "
                "Have it list them under `rejected`.",
            )
        return {}
    by_id = {write.id: write.key for write in writes}
    by_key = {write.key: write.key for write in writes}
    found = {}
    for entry in _entries(verdict.rejected):
        named = entry if isinstance(entry, dict) else {"key": entry, "id": entry}
        key = by_key.get(str(named.get("key"))) or by_id.get(str(named.get("id", "")))
        if key is None:
            raise _not_understood()
        if key not in found:
            found[key] = reply.quote(named).rejection("The endpoint rejected the record")
    return found


def _verdict(reply: Reply) -> _Verdict | None:
    """None where the body is not a JSON object."""
    with suppress(DecodeError, RecursionError):
        return json.decode(reply.response.content.removeprefix(b"\xef\xbb\xbf"), type=_Verdict)
    return None


def _says_failed(reply: Reply, verdict: _Verdict | None) -> bool:
    if reply.status == 207:
        return True
    if verdict is None:
        # JSON that is cut short or malformed, or a list with a result for each record.
        return bool(_FAILURE.search(reply.response.content))
    return Raw(b"false") in (verdict.ok, verdict.success)


def _entries(rejected: Raw) -> Iterator[Json]:
    if too_many_values(bytes(rejected)):
        raise _not_understood()
    try:
        for entry in json.decode(rejected, type=list[Raw]):
            yield orjson.loads(bytes(entry).decode(errors="replace"))
    except (DecodeError, orjson.JSONDecodeError):
        raise _not_understood() from None


def _not_understood() -> Retry:
    return Retry(
        UNAVAILABLE,
        "The endpoint answered with a `rejected` that does not name records of the batch, so none of them "
        "counts as delivered and all will be sent again. Make it a list of each record's `key` or `id`.",
    )
