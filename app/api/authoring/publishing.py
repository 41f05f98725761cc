from collections import Counter
from datetime import datetime
from typing import Annotated, Any, Literal, Self
from uuid import UUID

from fastapi import APIRouter, Path, Query, Response
from pydantic import Field

from app.api.authoring.syncs import IfMatch, NewSync, Sync, reply
from app.api.common.access import WORKSPACE, Editor, Rt, Viewer
from app.api.common.paging import Page, Paging, matching
from app.api.common.schemas import Input, Output
from app.contract import Finding, ShownRequest
from app.db import tables
from app.engine.ledger.leftovers import Choice
from app.rules.rule import Rule
from app.services.authoring import preview, publishing, versions
from app.services.tenancy.ownership import owned

router = APIRouter(prefix=WORKSPACE + "/syncs/{sync_id}", tags=["Publishing"])

VersionNumber = Annotated[int, Path(ge=1, lt=2**31)]


class SampleRecord(Output):
    id: str
    email: str | None
    """The address that the destination would get, or else the source's."""
    outcome: Literal["delivered", "filtered", "refused", "rejected", "withdrawn", "removed"]
    reason: str | None
    payload: dict[str, Any] | None
    shortened: bool
    """The payload is large, so its values are shown cut."""


class PreviewCounts(Output):
    """Of the sample, apart from `total`."""

    total: int | None
    """How many records the source has, where it can say."""
    read: int
    delivered: int = 0
    filtered: int = 0
    refused: int = 0
    rejected: int = 0
    withdrawn: int = 0
    removed: int = 0


class Preview(Output):
    digest: str
    publishable: bool
    """False if any warning is `blocking`."""
    rule: Rule
    """As it would be published, with its default mapping."""
    sample: list[SampleRecord]
    requests: list[ShownRequest]
    """For a rule with a `request`: the sample's calls, then the first record's delete. Secrets are hidden."""
    counts: PreviewCounts
    warnings: list[Finding]
    history: bool
    """The source has events, such as orders. Those that exist already are sent only by a manual run."""

    @classmethod
    def of(cls, report: preview.Report) -> Self:
        sample = [
            SampleRecord(
                id=shown.id,
                email=next(iter(shown.emails), None),
                outcome=shown.outcome,
                reason=shown.reason,
                payload=shown.payload,
                shortened=shown.shortened,
            )
            for shown in report.sample
        ]
        outcomes: Counter[str] = Counter(record.outcome for record in sample)
        return cls(
            digest=report.digest,
            publishable=not any(finding.blocking for finding in report.findings),
            rule=report.rule,
            sample=sample,
            requests=report.requests,
            counts=PreviewCounts(total=report.total, read=len(sample), **outcomes),
            warnings=report.findings,
            history=report.history,
        )


Leftovers = Annotated[
    Choice | None,
    Field(
        description="What becomes of the records that a former key, source or list delivered. By default "
        "they are removed, except at a former URL or account."
    ),
]


class Pause(Input):
    everything: bool = False
    """Stop opt-outs too. It also works on a sync that is already paused, or in draft after an edit."""


class Publication(Input):
    digest: str = Field(max_length=200)
    """From the preview."""
    leftovers: Leftovers = None


class Application(NewSync):
    digest: str = Field(max_length=200)
    """From a preview of this rule."""
    leftovers: Leftovers = None


class PublishedSync(Sync):
    warnings: list[Finding]


class Version(Output):
    number: int
    digest: str
    rule: Rule
    """With its defaults filled in."""
    events: bool
    """Its source's records are events, such as orders, whose history is sent only when a person asks."""
    audience: bool
    """Its destination is a marketing audience, so consent applies."""
    created_at: datetime


class Diff(Output):
    changes: list[versions.Change]


@router.post("/preview", responses={424: {}})
async def preview_sync(sync_id: UUID, rt: Rt, actor: Editor) -> Preview:
    """Plans the source's first records as a run would, and writes nothing."""
    return Preview.of(await preview.preview(rt, actor.workspace_id, sync_id))


@router.post("/publish", responses={424: {}})
async def publish_sync(
    sync_id: UUID, body: Publication, rt: Rt, actor: Editor, response: Response
) -> PublishedSync:
    """Also resumes a paused sync. It is a 409 unless the digest was previewed and is current."""
    sync, warnings = await publishing.publish(rt, actor, sync_id, body.digest, body.leftovers)
    return PublishedSync(**dict(await reply(rt, response, sync)), warnings=warnings)


@router.post("/apply", responses={412: {}, 424: {}})
async def apply_sync(
    sync_id: UUID, body: Application, rt: Rt, actor: Editor, expected: IfMatch, response: Response
) -> PublishedSync:
    """Replaces the sync's name, rule, schedule and policy and publishes it, or changes nothing."""
    given = {name: getattr(body, name) for name in NewSync.model_fields}
    sync, warnings = await publishing.apply(rt, actor, sync_id, given, body.digest, expected, body.leftovers)
    return PublishedSync(**dict(await reply(rt, response, sync)), warnings=warnings)


@router.post("/pause")
async def pause_sync(
    sync_id: UUID, rt: Rt, actor: Editor, response: Response, body: Pause | None = None
) -> Sync:
    """It writes nothing but opt-outs until it is published again."""
    sync = await publishing.pause(rt, actor, sync_id, everything=bool(body and body.everything))
    return await reply(rt, response, sync)


@router.get("/versions")
async def list_versions(sync_id: UUID, rt: Rt, actor: Viewer, paging: Paging) -> Page[Version]:
    query = matching(tables.Version, sync_id=sync_id)
    async with rt.db.session() as session:
        await owned(session, tables.Sync, actor.workspace_id, sync_id)
        return await paging.page(session, query, Version.model_validate, tables.Version.number)


@router.get("/versions/{number}")
async def get_version(sync_id: UUID, number: VersionNumber, rt: Rt, actor: Viewer) -> Version:
    async with rt.db.session() as session:
        return Version.model_validate(await versions.get(session, actor.workspace_id, sync_id, number))


@router.post("/versions/{number}/restore", responses={412: {}})
async def restore_version(
    sync_id: UUID, number: VersionNumber, rt: Rt, actor: Editor, expected: IfMatch, response: Response
) -> Sync:
    """Saves that version's rule as the draft, to be previewed and published."""
    return await reply(rt, response, await versions.restore(rt, actor, sync_id, number, expected))


@router.get("/diff")
async def diff_versions(
    sync_id: UUID,
    rt: Rt,
    actor: Viewer,
    old: Annotated[int | None, Query(alias="from", ge=1, lt=2**31, description="Default: the latest")] = None,
    new: Annotated[int | None, Query(alias="to", ge=1, lt=2**31, description="Default: the draft")] = None,
) -> Diff:
    async with rt.db.session() as session:
        return Diff(changes=await versions.diff(session, actor.workspace_id, sync_id, old, new))
