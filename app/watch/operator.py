"""The operator's channels. The settings hold their targets, and a row for each holds its queue."""

from base64 import b64encode
from hashlib import sha256

from app.core.settings import Settings
from app.db.outbox import ALERT_EVENTS
from app.runtime import Runtime
from app.watch.transports import Target

_REGISTER = """
INSERT INTO channels (kind, name, events)
SELECT kind, 'Operator', $2 FROM unnest($1::text[]) AS kind
WHERE kind NOT IN (SELECT kind FROM channels WHERE workspace_id IS NULL)
ON CONFLICT DO NOTHING
"""


def _signing_secret(settings: Settings) -> str:
    if settings.operator_webhook_secret:
        return settings.operator_webhook_secret
    assert settings.admin_token is not None
    return "whsec_" + b64encode(sha256(settings.admin_token.get_secret_value().encode()).digest()).decode()


def targets(settings: Settings) -> dict[str, Target]:
    """By kind."""
    found = {}
    if url := settings.operator_webhook_url:
        found["webhook"] = Target("webhook", url=url, secret=_signing_secret(settings), trusted=True)
    if url := settings.operator_slack_url:
        found["slack"] = Target("slack", url=url, trusted=True)
    if to := settings.operator_email:
        found["email"] = Target("email", to=[address.strip() for address in to.split(",")], trusted=True)
    return found


async def register_channels(rt: Runtime) -> None:
    if kinds := list(targets(rt.settings)):
        await rt.db.pool.execute(_REGISTER, kinds, ALERT_EVENTS)
