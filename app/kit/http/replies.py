"""A vendor's reply. Its error text may echo a record, so it is only handed out as a `Quote`."""

from collections.abc import Collection
from dataclasses import dataclass, field, replace
from datetime import UTC, datetime
from email.utils import parsedate_to_datetime
from functools import cached_property
from typing import Any, Self

import httpx
import orjson

from app.contract import Json, Outcome
from app.core.redact import scrub

_LONGEST_PAUSE = 86400
# A larger error is not parsed, since that would stall the event loop.
_LONGEST_ERROR = 1024 * 1024
# Parsed, each takes about 60 bytes, however short its text.
_MOST_VALUES = 2_000_000
_MESSAGE_KEYS = ("reason", "error", "detail", "context", "message", "title")


@dataclass(frozen=True, slots=True)
class Quote:
    """A vendor's own words. They can be searched with `in`, but formatting them gives only `summary`.

    So a quote that is put into a fault or a log shows no record's values. `rejection` alone spells it out.
    """

    _words: str = field(repr=False)
    summary: str

    def __str__(self) -> str:
        return self.summary

    def __contains__(self, text: str) -> bool:
        return text in self._words

    def lower(self) -> Self:
        return replace(self, _words=self._words.lower())

    def rejection(self, opening: str) -> Outcome:
        """Rejects one record. Its reason is stored encrypted and is erased with the person."""
        return Outcome("rejected", f"{opening}: {scrub(self._words, 300).rstrip('.') or self.summary}.")


@dataclass(frozen=True)
class Reply:
    response: httpx.Response = field(repr=False)
    vendor: str
    # The vendor's documented error codes. Any other is unknown text, and is not shown.
    error_codes: Collection[str] = field(default=(), repr=False)

    @property
    def status(self) -> int:
        return self.response.status_code

    @property
    def ok(self) -> bool:
        return self.response.is_success

    @property
    def headers(self) -> httpx.Headers:
        return self.response.headers

    @cached_property
    def json(self) -> Json:
        """None where the body is not JSON, or would take too much memory."""
        if too_many_values(self.response.content):
            return None
        try:
            return orjson.loads(self.response.content.decode("utf-8-sig", "replace"))
        except orjson.JSONDecodeError:
            return None

    @property
    def body(self) -> dict[str, Any]:
        """Empty where the body is not a JSON object."""
        return self.json if isinstance(self.json, dict) else {}

    @property
    def is_web_page(self) -> bool:
        """An API answers in JSON, so a web page comes from something in front of it."""
        html = "html" in self.headers.get("content-type", "") or self.response.content.lstrip()[:1] == b"<"
        return html and self.json is None

    @property
    def message(self) -> Quote:
        """What the reply says went wrong: the first of its `errors`, or its body."""
        if len(self.response.content) > _LONGEST_ERROR:
            return self.quote(None)
        errors = self.body.get("errors")
        return self.quote(errors[0] if errors and isinstance(errors, list) else self.body)

    def quote(self, error: Json) -> Quote:
        """One error object of this reply. Only its message is kept: the other parts often echo the record."""
        parts = error if isinstance(error, dict) else {"message": error}
        if isinstance(parts.get("error"), dict):
            parts = parts["error"]
        words = next((text for key in _MESSAGE_KEYS if (text := _text(parts.get(key)))), "")
        codes = [code for key in ("code", "type", "error") if (code := _text(parts.get(key)))]
        known = [code for code in codes if code in self.error_codes]
        return Quote(words, ", ".join([f"HTTP {self.status}", *known[:1]]))

    def rejection(self, what: str) -> Outcome:
        return self.message.rejection(f"{self.vendor} refused the {what}")

    @property
    def date(self) -> datetime | None:
        """The vendor's clock when it answered."""
        return _date(self.headers.get("date", ""))

    def retry_after(self, now: datetime) -> float | None:
        """The pause that `Retry-After` asks for, in seconds, and at most a day."""
        given = self.headers.get("retry-after", "")
        try:
            seconds = float(given)
        except ValueError:
            until = _date(given)
            if until is None:
                return None
            seconds = (until - (self.date or now)).total_seconds()
        return min(seconds, _LONGEST_PAUSE) if seconds > 0 else None


def too_many_values(content: bytes) -> bool:
    return len(content) > _MOST_VALUES and sum(map(content.count, (b",", b"[", b"{"))) > _MOST_VALUES


def _text(value: Json) -> str:
    return value.strip() if isinstance(value, str) else ""


def _date(text: str) -> datetime | None:
    try:
        moment = parsedate_to_datetime(text)
    except (ValueError, OverflowError):
        return None
    return moment if moment.tzinfo else moment.replace(tzinfo=UTC)
