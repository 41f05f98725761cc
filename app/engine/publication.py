"""A publication, and the source and destination that it names."""

from dataclasses import dataclass
from datetime import datetime
from functools import lru_cache
from typing import Any
from uuid import UUID

from app.contract import Destination, Json, Source
from app.db.tables import Version
from app.engine.connections import Permit, StoredConnection, load_connections, open_link
from app.engine.stop_reasons import other_account
from app.rules.program import Program
from app.rules.rule import Rule
from app.runtime import Runtime

_PUBLICATION = """
SELECT s.workspace_id, s.ledger_id, s.began_at, s.restored_at, v.number,
    v.rule::text, v.destination_schema,
    v.source_identity, v.destination_identity, v.destination_place, v.source_id, v.destination_id
FROM syncs s JOIN versions v ON v.sync_id = s.id AND v.number = coalesce($2, s.version)
WHERE s.id = $1
"""


@dataclass(frozen=True)
class Publication:
    sync_id: UUID
    workspace_id: UUID
    ledger_id: int
    began_at: datetime | None
    restored_at: datetime | None
    # The rule as it is stored, which its compiled form is cached by.
    stored_rule: str
    schema: Json
    destination_place: Json
    source: StoredConnection
    destination: StoredConnection

    @property
    def rule(self) -> Rule:
        return _parsed(self.stored_rule)

    def program(self, has_consent: bool) -> Program:
        return _compiled(self.stored_rule, has_consent)


@lru_cache(maxsize=256)
def _parsed(stored: str) -> Rule:
    return Rule.model_validate_json(stored)


@lru_cache(maxsize=256)
def _compiled(stored: str, has_consent: bool) -> Program:
    return Program(_parsed(stored), has_consent=has_consent)


def consent_edits(current: Version | None, new: Version) -> dict[str, int]:
    """`Version.consent_edits` for a numbered version that follows `current`."""
    if current is None:
        return {}
    before, after = _consent_parts(current), _consent_parts(new)
    return current.consent_edits | {name: new.number for name in after if before[name] != after[name]}


def _consent_parts(version: Version) -> dict[str, Any]:
    rule = version.rule
    source = Rule.model_validate(rule).source.options
    return {
        "consent": rule.get("consent"),
        "sms_consent": rule.get("sms_consent"),
        "source": (version.source_identity, source),
        "address": (rule.get("mapping") or {}).get("email"),
    }


async def load_publication(rt: Runtime, sync_id: UUID, version: int | None = None) -> Publication:
    """Raises `Forbidden` unless both connections still point at the accounts that were published."""
    row = await rt.db.pool.fetchrow(_PUBLICATION, sync_id, version)
    if row is None:
        raise LookupError("The sync was deleted, or was never published.")
    connections = await load_connections(rt, row["source_id"], row["destination_id"])
    for end in ("source", "destination"):
        connection = connections.get(row[f"{end}_id"])
        if connection is None or connection.identity != row[f"{end}_identity"]:
            raise other_account(end)
    return Publication(
        sync_id,
        row["workspace_id"],
        row["ledger_id"],
        row["began_at"],
        row["restored_at"],
        row["rule"],
        row["destination_schema"],
        row["destination_place"],
        connections[row["source_id"]],
        connections[row["destination_id"]],
    )


async def open_source(
    rt: Runtime,
    connection: StoredConnection,
    options: dict[str, Any],
    fields: frozenset[str] | None,
    permit: Permit | None = None,
) -> Source:
    connector = rt.connectors[connection.kind]
    assert connector.source and connector.source_options
    link = await open_link(rt, connection, permit)
    return connector.source(link, connector.source_options.model_validate(options), fields)


async def open_destination(
    rt: Runtime, connection: StoredConnection, options: dict[str, Any], permit: Permit | None = None
) -> Destination:
    connector = rt.connectors[connection.kind]
    assert connector.destination and connector.destination_options
    link = await open_link(rt, connection, permit)
    return connector.destination(link, connector.destination_options.model_validate(options))


async def open_ends(
    rt: Runtime, publication: Publication, may_read: Permit | None = None, may_write: Permit | None = None
) -> tuple[Source, Destination]:
    rule = publication.rule
    source = await open_source(
        rt, publication.source, rule.source.options, publication.program(False).fields, may_read
    )
    destination = await open_destination(rt, publication.destination, rule.destination.options, may_write)
    destination.schema = publication.schema
    return source, destination
