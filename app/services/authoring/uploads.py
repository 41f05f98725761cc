"""Replacing a connection's file."""

from collections.abc import AsyncIterable
from uuid import UUID

from app.contract import Invalid, Upload, UploadOptions
from app.db.tables import Connection
from app.engine.connections import open_link
from app.runtime import Runtime
from app.services import audit
from app.services.audit import Actor
from app.services.authoring import connections
from app.services.problems import Problem, invalid
from app.services.tenancy.ownership import owned


async def upload(
    rt: Runtime, actor: Actor, connection_id: UUID, chunks: AsyncIterable[bytes], options: UploadOptions
) -> Upload:
    connection = await connections.get(rt, actor.workspace_id, connection_id)
    connector = connections.connector_of(rt, connection.kind)
    if connector.upload is None:
        raise Problem(409, "no_file", f"A {connection.kind} connection takes no file. Create a csv one.")
    link = await open_link(rt, connection)
    try:
        summary = await connector.upload(link, chunks, options)
    except Invalid as fault:
        raise invalid(fault.field, fault.message, fault.code) from None
    except LookupError:
        # Raises the 404 if the connection was deleted under the upload.
        await connections.get(rt, actor.workspace_id, connection_id)
        raise
    account = await connector.identify(link)
    async with rt.db.session() as session, session.begin():
        connection = await owned(session, Connection, actor.workspace_id, connection_id, lock=True)
        connection.details = account.details
        audit.record(session, actor, "connection.file_replaced", connection_id, rows=summary.rows)
    return summary
