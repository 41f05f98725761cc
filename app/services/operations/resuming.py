"""The operator resumes the syncs that one outage paused."""

from collections.abc import Sequence
from uuid import UUID

from app.db.database import plain
from app.runtime import Runtime
from app.services import audit
from app.services.audit import Actor
from app.services.tenancy import keys
from app.watch import alerts, resume
from app.watch.resume import Pause


async def resume_all(rt: Runtime, pauses: Sequence[Pause]) -> list[UUID]:
    """Each in its own transaction, so a request that is cut short can simply be repeated."""
    resumed = []
    for pause in pauses:
        async with rt.db.session() as session, session.begin():
            if await resume.lift(await plain(session), rt.settings, pause):
                operator = Actor(pause.workspace_id, keys.OPERATOR)
                audit.record(session, operator, "sync.resumed", pause.sync_id, version=pause.version)
                resumed.append(pause.sync_id)
    await alerts.review(rt, resumed)
    return resumed
