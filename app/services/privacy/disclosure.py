"""What a workspace holds on one person, for the owner who has to tell them."""

from dataclasses import dataclass
from datetime import datetime
from typing import Any
from uuid import UUID, uuid4

import orjson

from app.core.crypto import Vault
from app.db.database import Sql, jsonb, plain
from app.db.erased import email_hasher
from app.engine.connections import StoredConnection, open_link
from app.runtime import Runtime
from app.services import audit
from app.services.audit import WEBHOOK, Actor
from app.services.privacy import find_person
from app.services.running import consents
from app.services.running.records import Entry, Filters, open_ledger
from app.services.vendor_errors import calling_vendor

# Twice the 30 days that a shop has to answer.
KEPT_DAYS = 60

_REQUEST = """
WITH request AS (
    INSERT INTO disclosure_requests (id, workspace_id, connection_id, email_hash, email)
    VALUES ($1, $2, $3, $4, $5)
)
INSERT INTO audit_log (workspace_id, action, subject_id, actor, details)
VALUES ($2, 'disclosure.requested', $1, $6, $7)
"""


@dataclass(frozen=True, slots=True)
class InSync:
    sync_id: UUID
    name: str
    destination_id: UUID
    records: list[Entry]
    pending_writes: list[Any]


@dataclass(frozen=True, slots=True)
class StoredRecord:
    connection_id: UUID
    fields: dict[str, Any]


@dataclass(frozen=True, slots=True)
class Report:
    emails: list[str]
    erased_at: datetime | None
    syncs: list[InSync]
    stored_records: list[StoredRecord]
    consent_history: list[dict[str, Any]]


async def request(sql: Sql, vault: Vault, connection: StoredConnection, email: str) -> None:
    """In the transaction that stores the webhook."""
    await sql.execute(
        _REQUEST,
        uuid4(),
        connection.workspace_id,
        connection.id,
        email_hasher(vault)(email),
        vault.seal_json(email),
        WEBHOOK,
        jsonb({"connection_id": str(connection.id)}),
    )


async def report(rt: Runtime, actor: Actor, email: str) -> Report:
    workspace_id = actor.workspace_id
    vault = await rt.vault(workspace_id)
    async with rt.db.session() as session, session.begin():
        sql = await plain(session)
        found = await find_person.find(sql, vault, workspace_id, email)
        payloads = [
            (row["ledger_id"], orjson.loads(write.body))
            async for row, steps in find_person.reservations(sql, vault, workspace_id)
            for goal, write in steps
            if write and write.op == "upsert" and found.person.owns(goal, write)
        ]
        erased_at = await sql.fetchval(
            "SELECT created_at FROM erasures WHERE workspace_id = $1 AND email_hash = $2",
            workspace_id,
            email_hasher(vault)(email),
        )
        audit.record(session, actor, "person.disclosed", None, records=len(found.rows))

    syncs = []
    for sync, ledger_ids in found.by_sync():
        records = []
        if rows := [row for row in found.rows.values() if row["ledger_id"] in ledger_ids]:
            records = await (await open_ledger(rt, actor, sync["id"], Filters())).entries(rows)
        pending = [payload for ledger_id, payload in payloads if ledger_id in ledger_ids]
        if records or pending:
            syncs.append(InSync(sync["id"], sync["name"], sync["destination_id"], records, pending))
    emails = sorted(found.person.emails)
    async with calling_vendor():
        stored = [
            StoredRecord(connection.id, fields)
            for connection, connector in await find_person.connections(rt, workspace_id)
            if connector.disclose
            for address in emails
            for fields in await connector.disclose(await open_link(rt, connection), address)
        ]
    return Report(emails, erased_at, syncs, stored, await consents.history(rt, workspace_id, emails))
