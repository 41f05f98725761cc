"""Reads a pushed body. A batch is taken whole or refused whole."""

import json
import math
import re
from collections.abc import Iterator
from contextlib import suppress
from datetime import datetime
from decimal import Decimal

import orjson

from app.contract import HookRefused, Json
from app.contract.store import Entry

MAX_BODY_BYTES = 8 * 1024 * 1024
MAX_RECORDS = 10_000
MAX_RECORD_BYTES = 256 * 1024
MAX_DEPTH = 8
_UNSTORABLE = re.compile("[\x00\ud800-\udfff]")
# Not orjson: it rounds huge integers, and cannot say which record holds a lone surrogate.
_DECODER = json.JSONDecoder(parse_int=lambda digits: int(digits[:30]))
_OPENING = re.compile(r'\s*\{\s*"records"\s*:\s*\[\s*')
_SEPARATOR = re.compile(r"\s*+(?:,\s*+(?!\])|(?=\]))")
_CLOSING = re.compile(r"\]\s*\}\s*")
# The last leaves room for a record whose every character is spelt as an escape.
_LOOKS = (4096, 64 * 1024, 8 * MAX_RECORD_BYTES)
_LONGEST_TOKEN = 16
_ONLY_RECORDS = 'The body must be {"records": [...]} and nothing else'
_TOO_LARGE = f"is larger than {MAX_RECORD_BYTES:,} bytes"


class _Unusable(Exception):
    pass


def parse(body: bytes) -> Iterator[Entry]:
    """One record at a time, since parsed JSON can take 25 times the memory of its text."""
    if len(body) > MAX_BODY_BYTES:
        raise _refusal(f"The body is larger than {MAX_BODY_BYTES:,} bytes, so send smaller batches", 413)
    try:
        yield from _entries(body.decode(json.detect_encoding(body), "surrogatepass"))
    except json.JSONDecodeError as error:
        raise _refusal(f"The body is not valid JSON at line {error.lineno}, column {error.colno}") from None
    except UnicodeDecodeError:
        raise _refusal("The body is not UTF-8") from None
    except RecursionError:
        raise _refusal(f"The body is nested more than {MAX_DEPTH} levels deep") from None


def _entries(text: str) -> Iterator[Entry]:
    if not (opening := _OPENING.match(text)):
        with suppress(_Unusable):
            _value_at(text, len(text) - len(text.lstrip()))
        raise _refusal(_ONLY_RECORDS)
    at, position = opening.end(), 0
    while not text.startswith("]", at):
        if position == MAX_RECORDS:
            raise _refusal(f"The batch has more than {MAX_RECORDS:,} records, so send smaller ones")
        try:
            record, at = _value_at(text, at)
            yield _entry(record)
        except _Unusable as cause:
            raise _refusal(f"records[{position}] {cause}") from None
        if not (separator := _SEPARATOR.match(text, at)):
            raise json.JSONDecodeError("", text, at)
        at, position = separator.end(), position + 1
    if not _CLOSING.fullmatch(text, at):
        raise _refusal(_ONLY_RECORDS)


def _value_at(text: str, at: int) -> tuple[Json, int]:
    """The value and where it ends. It looks at ever more text, and never at more than a record may have."""
    for size in _LOOKS:
        try:
            value, length = _DECODER.raw_decode(text[at : at + size])
            return value, at + length
        except json.JSONDecodeError as error:
            cut_off = error.msg.startswith("Unterminated") or error.pos > size - _LONGEST_TOKEN
            if not cut_off or at + size >= len(text):
                raise json.JSONDecodeError("", text, at + error.pos) from None
    raise _Unusable(_TOO_LARGE)


def _refusal(cause: str, status: int = 422) -> HookRefused:
    return HookRefused(status, f"{cause}. Nothing of this batch was stored.")


def _entry(record: Json) -> Entry:
    if not isinstance(record, dict):
        raise _Unusable("is not an object")
    _check(record, 1)
    if len(orjson.dumps(record)) > MAX_RECORD_BYTES:
        raise _Unusable(_TOO_LARGE)
    deleted = record.pop("_deleted", None)
    if not isinstance(deleted, bool | None):
        raise _Unusable("has a _deleted that is neither true nor false")
    version = _version(record.pop("_version", None))
    return Entry(record, version, bool(deleted))


def _check(value: Json, depth: int) -> None:
    if isinstance(value, str):
        if _UNSTORABLE.search(value):
            raise _Unusable("holds a NUL character or half of a surrogate pair")
    elif isinstance(value, int):
        if not -(2**63) <= value < 2**63:
            raise _Unusable("holds an integer beyond 64 bits, which must be sent as a string")
    elif isinstance(value, float):
        if not math.isfinite(value):
            raise _Unusable("holds a number that is not finite")
    elif value is not None:
        if depth > MAX_DEPTH:
            raise _Unusable(f"is nested more than {MAX_DEPTH} levels deep")
        for item in (*value, *value.values()) if isinstance(value, dict) else value:
            _check(item, depth + 1)


def _version(value: Json) -> Decimal | None:
    """A timestamp counts as its Unix seconds."""
    if value is None:
        return None
    if type(value) in (int, float):
        return Decimal(str(value))
    with suppress(TypeError, ValueError):
        moment = datetime.fromisoformat(value)
        if moment.tzinfo:
            seconds = int(moment.replace(microsecond=0).timestamp())
            return seconds + Decimal(moment.microsecond).scaleb(-6)
    raise _Unusable("has a _version that is neither a number nor an ISO 8601 timestamp with a time zone")
