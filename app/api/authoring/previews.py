from uuid import UUID

from fastapi import APIRouter

from app.api.authoring.publishing import Preview
from app.api.authoring.syncs import NewSync
from app.api.common.access import WORKSPACE, Editor, Rt
from app.engine.queue.schedule import Schedule
from app.services.authoring import preview, syncs, versions

router = APIRouter(prefix=WORKSPACE + "/previews", tags=["Publishing"])


class Proposal(NewSync):
    sync_id: UUID | None = None
    """The sync that it would replace."""


class ProposalPreview(Preview):
    schedule: Schedule | None
    """As it would be saved."""
    changes: list[versions.Change]
    """From the name, rule, schedule and policy of `sync_id`. Empty without one."""


@router.post("", responses={424: {}})
async def preview_proposal(body: Proposal, rt: Rt, actor: Editor) -> ProposalPreview:
    """Previews a sync without saving it. To publish the digest, apply it to a sync."""
    proposed = await syncs.unsaved(rt, actor, body.name, body.rule, body.schedule, body.policy)
    changes = await versions.diff_unsaved(rt, body.sync_id, proposed) if body.sync_id else []
    proposed.id = body.sync_id or proposed.id
    _, report = await preview.preview_unsaved(rt, proposed)
    return ProposalPreview(**dict(Preview.of(report)), schedule=body.schedule, changes=changes)
