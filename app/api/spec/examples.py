"""Request bodies for the OpenAPI document, by operation id and then by title."""

from typing import Any

SOURCE_ID = "6f1c1f0e-5d0b-4a57-9d55-0c8f3a1b2c3d"
DESTINATION_ID = "0b7e4c52-91a3-4f6e-8a10-7d2e5f4a6b8c"

_SIGNING_SECRET = "whsec_" + "ZXhhbXBs" * 4
_PERSON = {"A person": {"email": "someone@example.com"}}
_RULE = {
    "source": {"connection_id": SOURCE_ID, "stream": "customers"},
    "destination": {"connection_id": DESTINATION_ID, "object": "contacts", "list_id": 7},
    "filter": "orders_count > 0",
    "mapping": {"email": "email", "FIRSTNAME": "first_name"},
}
_NEW_FILE = {"id": "5a0c2e7d-3b1f-4c8e-9f60-1d2e3f4a5b6c", "body": {"kind": "csv", "name": "File"}}
_SETUP = {"A new connection": {"connections": [_NEW_FILE]}}


def _connection(kind: str, name: str, config: dict[str, Any], **secret: Any) -> dict[str, Any]:
    return {name: {"kind": kind, "name": name, "config": config, "secret": secret}}


BODIES: dict[str, dict[str, Any]] = {
    "create_workspace": {"A tenant": {"name": "Acme", "quotas": {"syncs": 20}}},
    "update_workspace": {"Rename": {"name": "Acme Europe"}, "Suspend": {"suspended": True}},
    "create_api_key": {"For a deployment script": {"name": "Deploys", "role": "editor"}},
    "create_browser_key": {"To read for ten minutes": {"role": "viewer", "ttl_seconds": 600}},
    "create_channel": {
        "Webhook": {"kind": "webhook", "url": "https://example.com/alerts"},
        "Email": {"kind": "email", "to": ["ops@example.com"], "events": ["alert.opened"]},
    },
    "claim_install": {"From the claim page": {"claim": "the page's claim parameter", "name": "Shop"}},
    "update_channel": {"Turn off": {"enabled": False}},
    "create_connection": _connection("shopify", "Shop", {"shop": "acme"}, access_token="shpat_example")
    | _connection("brevo", "Brevo", {}, api_key="xkeysib-example")
    | _connection(
        "postgres",
        "Warehouse",
        {"host": "db.example.com", "database": "shop", "user": "reader"},
        password="...",
    )
    | _connection("csv", "File", {})
    | _connection("push", "Pushed records", {}, signing_secret=_SIGNING_SECRET)
    | _connection("http", "Endpoint", {"url": "https://example.com/records"}, signing_secret=_SIGNING_SECRET),
    "update_connection": {
        "Rename": {"name": "Old shop"},
        "New token": {"secret": {"access_token": "shpat_new"}},
    },
    "list_fields": {"A shop's customers": {"end": "source", "options": {"stream": "customers"}}},
    "upload_file": {"Two columns": "id,email\n1,someone@example.com\n"},
    "start_install": {"A shop": {"kind": "shopify", "name": "Shop", "config": {"shop": "acme"}}},
    "receive_hook": {"Pushed records": {"records": [{"id": 1, "email": "someone@example.com"}]}},
    "receive_shopify_hook": {"A customer changed": {"id": 706405506930370}},
    "create_sync": {
        "Buyers to a list": {"name": "Buyers", "rule": _RULE, "schedule": {"every_seconds": 900}},
    },
    "update_sync": {
        "New rule": {"rule": _RULE},
        "Monday mornings": {"schedule": {"cron": "0 9 * * 1", "timezone": "Europe/Rome"}},
    },
    "preview_proposal": {"Before saving": {"name": "Buyers", "rule": _RULE}},
    "plan_setup": _SETUP,
    "plan_new_workspace": _SETUP,
    "publish_sync": {"The preview's digest": {"digest": "9f" * 32}},
    "apply_sync": {"A previewed rule": {"name": "Buyers", "rule": _RULE, "digest": "9f" * 32}},
    "start_run": {"Try five records": {"kind": "test", "limit": 5}, "All history": {"from_start": True}},
    "look_up_record": _PERSON | {"By id": {"id": "42"}},
    "resend_records": {"All that were rejected": {"state": "rejected"}, "By id": {"ids": ["42"]}},
    "get_consent_history": _PERSON,
    "pause_sync": {"All but opt-outs": {}, "Opt-outs too": {"everything": True}},
    "erase_person": _PERSON,
    "lift_erasure": _PERSON,
    "disclose_person": _PERSON,
    "resume_syncs": {"Try it first": {"error_code": "destination_unavailable", "dry_run": True}},
}
