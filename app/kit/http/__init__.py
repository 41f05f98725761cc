"""Calls to a vendor's HTTP API: pacing, brief retries, writes in doubt, and faults that quote nothing."""

from app.kit.http.client import (
    UNAVAILABLE,
    Carried,
    HttpClient,
    Request,
    Stale,
    Unanswered,
    each,
    settle,
    unexpected,
)
from app.kit.http.replies import Quote, Reply

__all__ = [
    "UNAVAILABLE",
    "Carried",
    "HttpClient",
    "Quote",
    "Reply",
    "Request",
    "Stale",
    "Unanswered",
    "each",
    "settle",
    "unexpected",
]
