"""Each route with its quota and its scopes, as Klaviyo's OpenAPI file gives them."""

from collections.abc import Callable
from dataclasses import dataclass

from app.sandbox.klaviyo import imports, lists, profiles, subscriptions
from app.sandbox.klaviyo.limits import LARGE, MEDIUM, SMALL, TINY, Tier
from app.sandbox.klaviyo.state import State
from app.sandbox.klaviyo.wire import Call
from app.sandbox.wire import Answer


@dataclass(frozen=True)
class Route:
    answer: Callable[[State, Call], Answer]
    tier: Tier
    scopes: tuple[str, ...]


def _read_accounts(state: State, call: Call) -> Answer:
    attributes = {
        "test_account": state.config.test_account,
        "contact_information": {
            "default_sender_name": "Sandbox Company",
            "default_sender_email": "owner@example.com",
            "organization_name": "Sandbox Company",
            "street_address": {"city": "Example"},
        },
        "timezone": "UTC",
        "preferred_currency": "USD",
        "public_api_key": state.account_id,
        "locale": "en-US",
    }
    links = call.link(f"accounts/{state.account_id}")
    account = {"type": "account", "id": state.account_id, "attributes": attributes, "links": links}
    return 200, {"data": [account], "links": {"self": str(call.url), "next": None, "prev": None}}


_READ, _WRITE = ("lists:read", "profiles:read"), ("lists:write", "profiles:write")
_CONSENT = (*_WRITE, "subscriptions:write")

ROUTES = {
    "GET /accounts": Route(_read_accounts, TINY, ("accounts:read",)),
    "GET /lists": Route(lists.read_lists, LARGE, ("lists:read",)),
    "GET /lists/{id}": Route(lists.read_list, LARGE, ("lists:read",)),
    "GET /lists/{id}/profiles": Route(lists.read_members, LARGE, _READ),
    "GET /lists/{id}/relationships/profiles": Route(lists.read_member_ids, LARGE, _READ),
    "POST /lists/{id}/relationships/profiles": Route(lists.add_members, MEDIUM, _WRITE),
    "DELETE /lists/{id}/relationships/profiles": Route(lists.remove_members, MEDIUM, _WRITE),
    "GET /profiles": Route(profiles.read_profiles, LARGE, ("profiles:read",)),
    "GET /profiles/{id}": Route(profiles.read_profile, LARGE, ("profiles:read",)),
    "PATCH /profiles/{id}": Route(profiles.update_profile, LARGE, ("profiles:write",)),
    "POST /profile-import": Route(profiles.upsert_profile, LARGE, ("profiles:write",)),
    "POST /profile-bulk-import-jobs": Route(imports.start_import, MEDIUM, _WRITE),
    "GET /profile-bulk-import-jobs": Route(imports.read_imports, MEDIUM, _READ),
    "GET /profile-bulk-import-jobs/{id}": Route(imports.read_import, MEDIUM, _READ),
    "GET /profile-bulk-import-jobs/{id}/import-errors": Route(
        imports.read_import_errors, MEDIUM, ("profiles:read",)
    ),
    "POST /profile-subscription-bulk-create-jobs": Route(subscriptions.subscribe_profiles, LARGE, _CONSENT),
    "POST /profile-subscription-bulk-delete-jobs": Route(subscriptions.unsubscribe_profiles, LARGE, _CONSENT),
    "POST /data-privacy-deletion-jobs": Route(profiles.request_deletion, SMALL, ("data-privacy:write",)),
}
