"""Replacing a connection's file."""

from collections.abc import AsyncIterable
from uuid import UUID

from app.contract import Invalid, Upload, UploadOptions
from app.engine.connections import open_link
from app.runtime import Runtime
from app.services import audit
from app.services.audit import Actor
from app.services.authoring import connections
from app.services.problems import Problem, invalid


async def upload(
    rt: Runtime, actor: Actor, connection_id: UUID, chunks: AsyncIterable[bytes], options: UploadOptions
) -> Upload:
    connection = await connections.get(rt, actor.workspace_id, connection_id)
    take = connections.connector_of(rt, connection.kind).upload
    if take is None:
        raise Problem(409, "no_file", f"A {connection.kind} connection takes no file. Create a csv one.")
    try:
        summary = await take(await open_link(rt, connection), chunks, options)
    except Invalid as fault:
        raise invalid(fault.field, fault.message, fault.code) from None
    except LookupError:
        # Raises the 404 if the connection was deleted under the upload.
        await connections.get(rt, actor.workspace_id, connection_id)
        raise
    async with rt.db.session() as session, session.begin():
        audit.record(session, actor, "connection.file_replaced", connection_id, rows=summary.rows)
    return summary
