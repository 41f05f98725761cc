from collections.abc import AsyncIterator
from contextlib import nullcontext
from datetime import datetime
from typing import Annotated, Any, Literal, Self
from uuid import UUID

from fastapi import APIRouter, Depends, Query, Request
from fastapi.responses import StreamingResponse
from pydantic import Field, StrictInt, StringConstraints, model_validator

from app.api.common.access import WORKSPACE, Caller, Editor, Rt, Viewer
from app.api.common.idempotency import IDEMPOTENT
from app.api.common.limits import Limiter
from app.api.common.paging import Page, Paging, encode_cursor
from app.api.common.schemas import Input, Output
from app.engine.ledger.keys import LONGEST_ID
from app.services.problems import Problem
from app.services.running import download, records, repairs
from app.services.running.explain import explain
from app.services.running.records import Filters, State
from app.services.running.repairs import Repair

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
    drift: Literal["missing", "different"] | None
    """What the last sweep found at the destination. A write clears it."""
    opted_out: bool
    """The address is blocked at the destination, and not by Syncward."""
    waiting: Literal["remove", "rename", "unblock", "unblock_sms"] | None
    """A change that waits for the mass-change guard, or for an approval."""
    email: str | None = None
    """Only with `emails=true`: the address under which it was written to an audience."""


class ExplainedRecord(Record):
    explanation: str
    """In plain words, with what to do."""
    mailable: bool | None
    """On this sync's list and not blocked, as far as is known. Null where the destination is no audience."""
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
    """Give one of the three."""

    ids: Annotated[list[RecordId], Field(min_length=1, max_length=10_000)] | None = None
    state: State | None = None
    drifted: bool = False
    """Those that the last sweep found missing or different."""

    @model_validator(mode="after")
    def _one(self) -> Self:
        if (self.ids is not None) + (self.state is not None) + self.drifted != 1:
            raise ValueError("Give either ids or state, or drifted")
        if self.state == "unseen":
            raise ValueError("Unseen records are not known by state. Name them in ids, or start a run")
        return self


class Resent(Output):
    marked: int
    """How many records will be fetched afresh."""


async def _wants_csv(request: Request, actor: Viewer, limits: Limiter) -> AsyncIterator[bool]:
    """The first type that the client names decides. A download counts as one of the workspace's streams."""
    wanted = request.headers.get("accept", "").split(",")[0].split(";")[0].strip().lower() == "text/csv"
    with limits.stream(actor.workspace_id) if wanted else nullcontext():
        yield wanted


async def _shows_emails(
    _: Viewer,
    caller: Caller,
    emails: Annotated[bool, Query(description="Give each record's `email`. Not for viewers")] = False,
) -> bool:
    if emails and caller.key and caller.key.role == "viewer":
        raise Problem(403, "forbidden", "Showing emails needs the role editor, and the key's role is viewer.")
    return emails


ShowsEmails = Annotated[bool, Depends(_shows_emails)]
_CSV = {"text/csv": {"schema": {"type": "string"}, "example": ",".join(download.COLUMNS)}}


@router.get("/syncs/{sync_id}/records", response_model=Page[Record], responses={200: {"content": _CSV}})
async def list_records(
    sync_id: UUID,
    rt: Rt,
    actor: Viewer,
    paging: Paging,
    as_csv: Annotated[bool, Depends(_wants_csv)],
    emails: ShowsEmails,
    state: State | None = None,
    run_id: Annotated[UUID | None, Query(description="This run was the last to change them")] = None,
    drifted: Annotated[bool | None, Query(description="Missing or different at the destination")] = None,
    opted_out: Annotated[bool | None, Query(description="Blocked there, and not by Syncward")] = None,
    waiting: Annotated[bool | None, Query(description="With a change that a hold counts")] = None,
) -> Any:
    """The most recently changed first. With `Accept: text/csv`, the whole list in no particular order."""
    ledger = await records.open_ledger(
        rt, actor, sync_id, Filters(state, run_id, drifted, opted_out, waiting), emails
    )
    if as_csv:
        headers = {"Content-Disposition": 'attachment; filename="records.csv"'}
        return StreamingResponse(download.as_csv(ledger), media_type="text/csv", headers=headers)
    entries, last = await ledger.page(paging.limit, paging.after(datetime, bytes))
    return Page(
        items=[Record.model_validate(entry) for entry in entries],
        next_cursor=encode_cursor(last[0], last[1].hex()) if last else None,
    )


@router.post("/syncs/{sync_id}/records/lookup")
async def look_up_record(
    sync_id: UUID, body: RecordQuery, rt: Rt, actor: Viewer, emails: ShowsEmails
) -> ExplainedRecord:
    """Why a record is, or is not, at the destination. A POST keeps the email out of access logs."""
    record_id = None if body.id is None else str(body.id)
    found = await records.look_up(rt, actor, sync_id, record_id, body.email, emails)
    return ExplainedRecord(
        **dict(Record.model_validate(found.record)),
        explanation=explain(found),
        mailable=found.mailable,
        erased=found.erased,
        recheck_at=found.recheck_at,
        others=[Record.model_validate(entry) for entry in found.others],
        repairs=await repairs.of_record(rt, actor, found.sync["ledger_id"], found.record.id),
    )


@router.post("/syncs/{sync_id}/records/resend", status_code=202, dependencies=[IDEMPOTENT])
async def resend_records(sync_id: UUID, body: Resend, rt: Rt, actor: Editor) -> Resent:
    """Each is fetched afresh and written even if unchanged. Consent, filter and erasures still apply."""
    ids = [str(identifier) for identifier in body.ids or ()]
    return Resent(marked=await records.resend(rt, actor, sync_id, ids, body.state, body.drifted))
