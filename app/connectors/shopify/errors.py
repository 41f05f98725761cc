"""Shopify's refusals, each as the fault that a merchant can act on."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from app.contract import Fault, Json, Retry, Stop
from app.core.redact import scrub

UNREADABLE = "source_unreadable"
INVALID = "connection_invalid"
_KEPT = "Nothing is lost."

_LASTING = {
    401: (
        INVALID,
        "Shopify refused the access token. Check that the app is still installed, "
        "and give the connection a new secret.",
    ),
    402: (UNREADABLE, "The shop is frozen, usually for an unpaid bill. Settle it in the Shopify admin."),
    403: (
        INVALID,
        "Shopify forbids this app's calls. Check that its IP allow-list has this server's address, "
        "and that a public app uses expiring tokens.",
    ),
    404: (INVALID, "Shopify knows no shop of this name. Check the connection's shop."),
    423: (UNREADABLE, "Shopify has locked the shop. Ask Shopify's support to unlock it."),
}


class Hiccup(Retry):
    """Worth asking again at once, and then for less."""

    def __init__(self, cause: str) -> None:
        super().__init__(UNREADABLE, f"{cause} {_KEPT}")


class TooCostly(Hiccup):
    """Only a smaller page can pass."""


class CursorRefused(Retry):
    def __init__(self) -> None:
        super().__init__(UNREADABLE, f"Shopify refused a page cursor of its own. {_KEPT}")


class BadId(Retry):
    def __init__(self) -> None:
        super().__init__(UNREADABLE, f"Shopify refused a record's id as malformed. {_KEPT}")


def malformed() -> Hiccup:
    return Hiccup("Shopify's answer was incomplete, so none of it was used.")


@contextmanager
def well_formed() -> Iterator[None]:
    """Around code that takes an answer apart. The error that it replaces could quote personal data."""
    try:
        yield
    except (LookupError, TypeError, AttributeError, ValueError, ArithmeticError):
        raise malformed() from None


def filter_ignored() -> Retry:
    return Retry(UNREADABLE, f"Shopify ignored the search filter, so its answer was not used. {_KEPT}")


def of_status(status: int) -> Fault:
    if status in _LASTING:
        code, message = _LASTING[status]
        return Stop(code, f"{message} {_KEPT}")
    if status >= 500:
        return Hiccup(f"Shopify is unavailable (HTTP {status}).")
    return Retry(UNREADABLE, f"Shopify rejected the request (HTTP {status}). {_KEPT}")


def code_of(error: Json) -> str | None:
    code: str | None = (error.get("extensions") or {}).get("code")
    return code


def of_errors(errors: Sequence[Json]) -> Fault:
    """For the `errors` inside an HTTP 200."""
    codes = {code_of(error) for error in errors}
    said = str(errors[0].get("message"))
    if "ACCESS_DENIED" in codes:
        return _denied([error for error in errors if code_of(error) == "ACCESS_DENIED"])
    if "SHOP_INACTIVE" in codes:
        return Stop(UNREADABLE, f"Shopify has made the shop inactive. Ask Shopify's support why. {_KEPT}")
    if "MAX_COST_EXCEEDED" in codes:
        return TooCostly("Shopify finds even the smallest page too costly. Map fewer fields.")
    if codes & {"INTERNAL_SERVER_ERROR", "TIMEOUT"}:
        return Hiccup("Shopify had an internal error.")
    if "invalid cursor" in said.lower():
        return CursorRefused()
    if "invalid id" in said.lower() or "invalid global id" in said.lower():
        return BadId()
    return Retry(UNREADABLE, f"Shopify answered with an error: {scrub(said, 200).rstrip('.')}. {_KEPT}")


def _denied(errors: Sequence[Json]) -> Stop:
    paths = [error.get("path") or () for error in errors]
    names = {next((step for step in reversed(path) if isinstance(step, str)), "") for path in paths}
    if any("not approved" in str(error.get("message")) for error in errors):
        cause = (
            f"Shopify withheld protected customer data ({scrub(', '.join(sorted(names)), 200)}). "
            "Switch on the app's access to protected customer data, with the fields that the sync uses."
        )
    else:
        needs = {str(error["extensions"].get("requiredAccess") or error.get("message")) for error in errors}
        cause = (
            f"The app lacks access: {scrub(' '.join(sorted(needs)), 200).rstrip('.')}. Grant it in Shopify."
        )
    return Stop(UNREADABLE, f"{cause} Nothing of the incomplete page was sent. {_KEPT}")
