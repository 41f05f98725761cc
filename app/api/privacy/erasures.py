from datetime import datetime
from typing import Any
from uuid import UUID

from fastapi import APIRouter

from app.api.common.access import WORKSPACE, Owner, Rt
from app.api.common.paging import Page, Paging, matching
from app.api.common.schemas import Input, Output
from app.api.running.consents import ConsentEvent
from app.api.running.records import Email, Record
from app.db import tables
from app.services.intake import tasks
from app.services.privacy import disclosure, erasure, unlisting

router = APIRouter(prefix=WORKSPACE, tags=["Privacy"])


class Person(Input):
    email: Email


class HeldInSync(Output):
    sync_id: UUID
    name: str
    destination_id: UUID
    records: list[Record]
    pending_writes: list[dict[str, Any]]
    """Payloads that are kept until the destination confirms them."""


class Disclosure(Output):
    emails: list[str]
    erased_at: datetime | None
    syncs: list[HeldInSync]
    stored_records: list[disclosure.StoredRecord]
    """Rows of uploaded files, and pushed records, that have the address in any field."""
    consent_history: list[ConsentEvent]


class DisclosureRequest(Output):
    id: UUID
    connection_id: UUID
    email: str
    created_at: datetime


@router.post("/erasures")
async def erase_person(body: Person, rt: Rt, actor: Owner) -> erasure.ErasureReceipt:
    """Deletes all that is held on the person, unlists them, and keeps them out of syncs. Safe to repeat."""
    receipt = await erasure.erase(rt, actor, body.email)
    until = rt.clock.time() + unlisting.PATIENCE_SECONDS
    await tasks.run_due(rt, actor.workspace_id, unlisting.PATIENCE_SECONDS)
    if any(sync.delivered for sync in receipt.syncs):
        await unlisting.await_runs(rt, actor.workspace_id, body.email, until)
    return receipt


@router.post("/erasures/lift", status_code=204)
async def lift_erasure(body: Person, rt: Rt, actor: Owner) -> None:
    """Lets syncs send the person again, from their next change or the next sweep."""
    await erasure.lift(rt, actor, body.email)


@router.post("/disclosures")
async def disclose_person(body: Person, rt: Rt, actor: Owner) -> Disclosure:
    """What the workspace holds on the person."""
    return Disclosure.model_validate(await disclosure.report(rt, actor, body.email))


@router.get("/disclosures/requests")
async def list_disclosure_requests(rt: Rt, actor: Owner, paging: Paging) -> Page[DisclosureRequest]:
    """People who asked through a source's webhook, in the last 60 days."""
    vault = await rt.vault(actor.workspace_id)

    def view(row: tables.DisclosureRequest) -> DisclosureRequest:
        return DisclosureRequest.model_validate(dict(row) | {"email": vault.open_json(row.email)})

    async with rt.db.session() as session:
        query = matching(tables.DisclosureRequest, workspace_id=actor.workspace_id)
        return await paging.page(session, query, view)
