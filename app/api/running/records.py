from dataclasses import asdict
from datetime import datetime
from typing import Annotated, Self
from uuid import UUID

from fastapi import APIRouter
from pydantic import Field, StrictInt, StringConstraints, model_validator

from app.api.common.access import WORKSPACE, Editor, Rt, Viewer
from app.api.common.idempotency import IDEMPOTENT
from app.api.common.paging import Page, Paging, encode_cursor
from app.api.common.schemas import Input, Output
from app.api.running.repairs import Repair
from app.engine.ledger.keys import LONGEST_ID
from app.services.running import records, repairs
from app.services.running.explain import explain
from app.services.running.records import State

router = APIRouter(prefix=WORKSPACE, tags=["Records"])

Email = Annotated[str, StringConstraints(strip_whitespace=True, max_length=320, pattern=r"^\S+@\S+$")]
RecordId = Annotated[str, StringConstraints(min_length=1, max_length=LONGEST_ID)] | StrictInt


class Record(Output):
    id: str | None
    """The source's id. Null only where a lookup by email found nothing."""
    state: State
    reason: str | None
    run_id: UUID | None
    """The run that last changed this entry."""
    updated_at: datetime | None
    at_destination: bool
    """We have written it, or may have, and have not taken it away."""


class ExplainedRecord(Record):
    explanation: str
    """In plain words, with what to do."""
    erased: bool
    recheck_at: datetime | None
    """When it is due to be fetched afresh, if it is."""
    others: list[Record]
    """Further records with the same email, up to 49."""
    repairs: list[Repair]
    """Why it was written again though it had not changed: the latest 50 times."""


class RecordQuery(Input):
    """Give one of the two."""

    id: RecordId | None = None
    email: Email | None = None

    @model_validator(mode="after")
    def _one(self) -> Self:
        if (self.id is None) == (self.email is None):
            raise ValueError("Give either id or email")
        return self


class Resend(Input):
    """Give one of the two."""

    ids: Annotated[list[RecordId], Field(min_length=1, max_length=10_000)] | None = None
    state: State | None = None

    @model_validator(mode="after")
    def _one(self) -> Self:
        if (self.ids is None) == (self.state is None):
            raise ValueError("Give either ids or state")
        if self.state == "unseen":
            raise ValueError("Unseen records are not known by state. Name them in ids, or start a run")
        return self


class Resent(Output):
    marked: int
    """How many records will be fetched afresh."""


@router.get("/syncs/{sync_id}/records")
async def list_records(
    sync_id: UUID,
    rt: Rt,
    actor: Viewer,
    paging: Paging,
    state: State | None = None,
    run_id: UUID | None = None,
) -> Page[Record]:
    """The most recently changed first. `run_id` keeps those that this run was the last to change."""
    after = paging.after(datetime, bytes)
    entries, last = await records.page(rt, actor, sync_id, state, run_id, paging.limit, after)
    return Page(
        items=[Record.model_validate(entry) for entry in entries],
        next_cursor=encode_cursor(last[0], last[1].hex()) if last else None,
    )


@router.post("/syncs/{sync_id}/records/lookup")
async def look_up_record(sync_id: UUID, body: RecordQuery, rt: Rt, actor: Viewer) -> ExplainedRecord:
    """Why a record is, or is not, at the destination. A POST keeps the email out of access logs."""
    found = await records.look_up(rt, actor, sync_id, None if body.id is None else str(body.id), body.email)
    repaired = await repairs.of_record(rt, actor, found.sync["ledger_id"], found.record.id)
    return ExplainedRecord(
        **asdict(found.record),
        explanation=explain(found),
        erased=found.erased,
        recheck_at=found.recheck_at,
        others=[Record.model_validate(entry) for entry in found.others],
        repairs=[Repair.model_validate(entry) for entry in repaired],
    )


@router.post("/syncs/{sync_id}/records/resend", status_code=202, dependencies=[IDEMPOTENT])
async def resend_records(sync_id: UUID, body: Resend, rt: Rt, actor: Editor) -> Resent:
    """Each is fetched afresh and written even if unchanged. Consent, filter and erasures still apply."""
    ids = [str(identifier) for identifier in body.ids or ()]
    return Resent(marked=await records.resend(rt, actor, sync_id, ids, body.state))
