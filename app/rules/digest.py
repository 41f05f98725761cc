"""The digest that preview returns and publishing demands."""

from hashlib import sha256

import rfc8785

from app.contract import Json
from app.rules.rule import Rule


def digest(rule: Rule, source_identity: str, destination_identity: str) -> str:
    """Every run proves it again, so a change in what is hashed breaks every publication."""
    document: Json = {
        "rule": rule.model_dump(mode="json"),
        "source": source_identity,
        "destination": destination_identity,
    }
    return sha256(rfc8785.dumps(document)).hexdigest()
