"""Shopify's refusals, each as the fault that a merchant can act on.

Shopify's own words may quote a record, so no message repeats them. Only names from the lists here are shown.
"""

import re
from collections.abc import Collection, Iterator, Sequence
from contextlib import contextmanager

from app.contract import Fault, Json, Retry, Stop

UNREADABLE = "source_unreadable"
INVALID = "connection_invalid"
_KEPT = "Nothing is lost."

_CODES = ("BAD_REQUEST", "undefinedField", "argumentLiteralsIncompatible", "variableMismatch")
_SCOPES = ("read_customers", "read_orders", "read_all_orders", "read_products")
# Each protected field, by the name under which an app asks for it.
_PROTECTED = {
    **dict.fromkeys(("email", "emailAddress", "defaultEmailAddress"), "email"),
    **dict.fromkeys(("phone", "phoneNumber", "defaultPhoneNumber", "smsMarketingConsent"), "phone"),
    **dict.fromkeys(("firstName", "lastName"), "name"),
    **dict.fromkeys(("address1", "address2", "zip"), "address"),
}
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


class FilterIgnored(Retry):
    def __init__(self) -> None:
        super().__init__(
            UNREADABLE, f"Shopify ignored the search filter, so its answer was not used. {_KEPT}"
        )


class Denied(Stop):
    """The app may not read something that the query asked for."""

    def __init__(self, errors: Sequence[Json]) -> None:
        super().__init__(
            UNREADABLE, f"{_why_denied(errors)} Nothing of the incomplete page was sent. {_KEPT}"
        )
        self._paths = [_path(error) for error in errors]

    def only_under(self, field: str) -> bool:
        return all(field in path for path in self._paths)


def malformed() -> Hiccup:
    return Hiccup("Shopify's answer was incomplete, so none of it was used.")


@contextmanager
def well_formed() -> Iterator[None]:
    """Around code that takes an answer apart. The error that it replaces could quote personal data."""
    try:
        yield
    except (LookupError, TypeError, AttributeError, ValueError, ArithmeticError):
        raise malformed() from None


def firewall() -> Retry:
    return Retry(
        UNREADABLE,
        "A firewall or proxy in front of Shopify blocked the request (HTTP 403, with a web page). "
        f"If it lasts, have this server's address allowed there and in the app's IP allow-list. {_KEPT}",
    )


def of_status(status: int) -> Fault:
    if status in _LASTING:
        code, message = _LASTING[status]
        return Stop(code, f"{message} {_KEPT}")
    if status >= 500:
        return Hiccup(f"Shopify is unavailable (HTTP {status}).")
    return Retry(UNREADABLE, f"Shopify rejected the request (HTTP {status}). {_KEPT}")


def code_of(error: Json) -> str:
    return str(_extension(error, "code"))


def is_hidden_order(error: Json) -> bool:
    """A customer's last order is too old for this app to see. Shopify may say so, or just give null."""
    return (
        _path(error)[-1:] == ["lastOrder"] and not _unapproved(error) and "read_orders" not in _scopes(error)
    )


def of_errors(errors: Sequence[Json]) -> Fault:
    """For the `errors` inside an HTTP 200."""
    codes = {code_of(error) for error in errors}
    said = _said(errors[0])
    if denials := [error for error in errors if _is_denial(error)]:
        return Denied(denials)
    if "SHOP_INACTIVE" in codes:
        return Stop(UNREADABLE, f"Shopify has made the shop inactive. Ask Shopify's support why. {_KEPT}")
    if "MAX_COST_EXCEEDED" in codes:
        return TooCostly("Shopify finds even the smallest page too costly. Map fewer fields.")
    if codes & {"INTERNAL_SERVER_ERROR", "TIMEOUT"}:
        return Hiccup("Shopify had an internal error.")
    if "invalid cursor" in said:
        return CursorRefused()
    if "invalid id" in said or "invalid global id" in said:
        return BadId()
    return Retry(UNREADABLE, f"Shopify answered with an error{_named(codes.intersection(_CODES))}. {_KEPT}")


def _extension(error: Json, name: str) -> Json:
    extensions = error.get("extensions")
    return extensions.get(name) if isinstance(extensions, dict) else None


def _said(error: Json) -> str:
    return str(error.get("message")).lower()


def _path(error: Json) -> list[str]:
    path = error.get("path")
    return [step for step in path if isinstance(step, str)] if isinstance(path, list) else []


def _unapproved(error: Json) -> bool:
    return "not approved to" in _said(error)


def _is_denial(error: Json) -> bool:
    """A refusal does not always come with its code."""
    return code_of(error) == "ACCESS_DENIED" or _unapproved(error) or _said(error).startswith("access denied")


def _scopes(error: Json) -> set[str]:
    return set(re.findall(r"\w+", f"{_said(error)} {_extension(error, 'requiredAccess')}")).intersection(
        _SCOPES
    )


def _named(names: Collection[str]) -> str:
    return f" ({', '.join(sorted(names))})" if names else ""


def _why_denied(errors: Sequence[Json]) -> str:
    if any(map(_unapproved, errors)):
        fields = {_PROTECTED[step] for error in errors for step in _path(error) if step in _PROTECTED}
        return (
            f"Shopify withheld protected customer data{_named(fields)}. "
            "Switch on the app's access to protected customer data, with the fields that the sync uses."
        )
    scopes = {scope for error in errors for scope in _scopes(error)}
    return f"The app lacks a scope that the sync needs{_named(scopes)}. Grant it in Shopify."
