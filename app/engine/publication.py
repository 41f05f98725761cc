"""A publication, and the source and destination that it names."""

from dataclasses import dataclass
from datetime import date, datetime
from functools import lru_cache
from hashlib import sha256
from typing import Any
from uuid import UUID

from app.contract import Destination, Json, Source, to_json
from app.db.database import Sql, jsonb
from app.db.tables import Version
from app.engine.connections import Permit, StoredConnection, load_connections, open_link
from app.engine.stop_reasons import other_account
from app.rules.program import Program
from app.rules.rule import Rule
from app.runtime import Runtime

_PLACES = ("source_identity", "source_place", "destination_identity", "destination_place")
# A run that succeeded has acted on what happened before it began, unless it took longer than this.
_CONSENT_NEWS_SINCE = "s.last_success_at - interval '1 hour'"
# $3 is a draft's version, which is not stored. With other places than the published, it has an empty ledger.
_PUBLICATION = f"""
SELECT s.workspace_id, s.restored_at, s.policy, v.number, v.rule::text, v.destination_schema, v.field_types,
    v.consent_edits, v.source_identity, v.destination_identity, v.destination_place, v.source_id,
    v.destination_id, CASE WHEN same THEN s.ledger_id ELSE 0 END AS ledger_id,
    CASE WHEN same THEN s.began_at END AS began_at,
    coalesce(s.last_success_at < v.created_at, true) OR (
        v.audience AND s.last_sweep_at IS NULL AND NOT EXISTS (
            SELECT FROM runs WHERE sync_id = s.id AND status IN ('succeeded', 'partial')
                AND kind IN ('scheduled', 'manual') AND record_limit IS NULL
        )
    ) AS first_load,
    EXISTS (SELECT FROM waiting_changes WHERE sync_id = s.id) AS changes_wait,
    NOT same OR EXISTS (SELECT FROM former_ledgers WHERE sync_id = s.id) AS has_leftovers,
    since, v.audience AND (
        EXISTS (SELECT FROM blocks b WHERE workspace_id = s.workspace_id AND ours AND b.since > lately.since)
        OR EXISTS (SELECT FROM noes WHERE workspace_id = s.workspace_id AND answered_at > lately.since)
    ) AS consent_news
FROM syncs s, LATERAL (
    SELECT * FROM versions WHERE $3::jsonb IS NULL AND sync_id = s.id AND number = coalesce($2, s.version)
    UNION ALL SELECT * FROM jsonb_populate_record(NULL::versions, $3) WHERE $3 IS NOT NULL
) v, LATERAL (
    SELECT $3 IS NULL OR EXISTS (
        SELECT FROM versions c WHERE c.sync_id = s.id AND c.number = s.version
            AND {" AND ".join(f"c.{name} = coalesce(v.{name}, c.{name})" for name in _PLACES)}
    ) AS same, coalesce({_CONSENT_NEWS_SINCE}, s.created_at) AS since
) lately
WHERE s.id = $1
"""
_AS_STORED = (
    "workspace_id",
    "number",
    "ledger_id",
    "began_at",
    "restored_at",
    "policy",
    "field_types",
    "consent_edits",
    "destination_place",
    "first_load",
    "changes_wait",
    "has_leftovers",
    "consent_news",
)
_PIN_TYPES = "UPDATE versions SET field_types = $3 WHERE sync_id = $1 AND number = $2 AND field_types IS NULL"


@dataclass(frozen=True)
class Publication:
    sync_id: UUID
    workspace_id: UUID
    number: int
    ledger_id: int
    began_at: datetime | None
    restored_at: datetime | None
    policy: dict[str, Any]
    # The rule as it is stored, which its compiled form is cached by.
    stored_rule: str
    schema: Json
    # None for a version that was published before types were pinned. Its first run pins them.
    field_types: dict[str, str] | None
    consent_edits: dict[str, int]
    destination_place: Json
    source: StoredConnection
    destination: StoredConnection
    # No run of this version has succeeded, or the sync has only been tried out. So whoever it adds was
    # not just now subscribing.
    first_load: bool
    # Earlier runs left changes that the guard has to count.
    changes_wait: bool
    # The sync has former ledgers, or publishing this draft would give it one.
    has_leftovers: bool
    # A no was answered or a block made since then, so some record's yes may count now.
    consent_news: bool
    consent_news_since: datetime

    @property
    def rule(self) -> Rule:
        return _parsed(self.stored_rule)

    def program(self, has_consent: bool, today: date | None = None) -> Program:
        return _compiled(self.stored_rule, has_consent, today)

    def account(self, block_scope: str) -> str:
        """What a block at the destination covers."""
        return f"{self.destination.kind}/{self.destination.identity}/{block_scope}"

    @property
    def source_rows(self) -> str:
        """The same for two syncs whose consent expressions speak for the same rows."""
        rule = self.rule
        return sha256(to_json([self.source.identity, rule.source.options, rule.consent])).hexdigest()[:32]


@lru_cache(maxsize=256)
def _parsed(stored: str) -> Rule:
    return Rule.model_validate_json(stored)


@lru_cache(maxsize=256)
def _compiled(stored: str, has_consent: bool, today: date | None) -> Program:
    return Program(_parsed(stored), has_consent=has_consent, today=today)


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


async def load_publication(
    rt: Runtime, sync_id: UUID, version: int | None = None, draft: Json = None
) -> Publication:
    """Raises `Forbidden` unless both connections still point at the accounts that were published."""
    row = await rt.db.by_key.fetchrow(_PUBLICATION, sync_id, version, jsonb(draft))
    if row is None:
        raise LookupError("The sync was deleted, or was never published.")
    connections = await load_connections(rt, row["source_id"], row["destination_id"])
    for end in ("source", "destination"):
        connection = connections.get(row[f"{end}_id"])
        if connection is None or connection.identity != row[f"{end}_identity"]:
            raise other_account(end)
    return Publication(
        sync_id=sync_id,
        stored_rule=row["rule"],
        schema=row["destination_schema"],
        source=connections[row["source_id"]],
        destination=connections[row["destination_id"]],
        consent_news_since=row["since"],
        **{name: row[name] for name in _AS_STORED},
    )


async def pin_types(sql: Sql, publication: Publication, types: dict[str, str]) -> None:
    await sql.execute(_PIN_TYPES, publication.sync_id, publication.number, jsonb(types))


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
