"""Standard Webhooks signatures. Times are datetimes or Unix seconds."""

import base64
import hmac
import os
from collections.abc import Mapping
from datetime import UTC, datetime

from standardwebhooks import Webhook

TOLERANCE_SECONDS = 300
_PREFIX = "whsec_"


def new_secret() -> str:
    return _PREFIX + base64.b64encode(os.urandom(32)).decode()


def check_secret(secret: str) -> str:
    """Returns a secret that can sign, or raises ValueError. Call it where one is saved."""
    encoded = secret.removeprefix(_PREFIX).rstrip("=")
    try:
        key = base64.b64decode(encoded + "=" * (-len(encoded) % 4), validate=True)
    except ValueError:
        key = b""
    if len(key) < 16:
        raise ValueError("must be whsec_ followed by at least 16 random bytes in base64")
    return secret


def sign(secret: str, id: str, timestamp: datetime | float, body: bytes) -> dict[str, str]:
    seconds = int(_seconds(timestamp))
    return {
        "webhook-id": id,
        "webhook-timestamp": str(seconds),
        "webhook-signature": Webhook(secret).sign(id, datetime.fromtimestamp(seconds, UTC), body),
    }


def verify(secret: str, headers: Mapping[str, str], body: bytes, now: datetime | float) -> bool:
    # The library's own check reads the wall clock, so only its signing is used.
    given = {name.lower(): value for name, value in headers.items()}
    try:
        id, timestamp = given["webhook-id"], int(given["webhook-timestamp"])
        if not id or abs(_seconds(now) - timestamp) > TOLERANCE_SECONDS:
            return False
        expected = sign(secret, id, timestamp, body)["webhook-signature"].encode()
        return any(hmac.compare_digest(expected, one) for one in given["webhook-signature"].encode().split())
    except (KeyError, ValueError, OverflowError):
        return False


def _seconds(moment: datetime | float) -> float:
    return moment.timestamp() if isinstance(moment, datetime) else moment
