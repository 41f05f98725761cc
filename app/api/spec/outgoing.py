"""What Syncward posts to others, for the OpenAPI document's `webhooks`. These routes are never served."""

from datetime import datetime
from typing import Annotated, Any, Literal
from uuid import UUID

from fastapi import APIRouter, Depends, Header
from pydantic import BaseModel, create_model

from app.api.authoring.syncs import PauseReason
from app.api.running.alerts import AlertState
from app.api.running.runs import RunError, RunKind, RunStatus, Verdict
from app.watch.findings import Kind

router = APIRouter(tags=["Outgoing webhooks"], generate_unique_id_function=lambda route: route.name)


class EventData(BaseModel):
    workspace_id: UUID | None
    workspace_name: str | None
    sync_name: str | None


class AlertData(EventData):
    id: UUID
    kind: Literal[Kind, "disk_full"]
    state: AlertState
    message: str
    resolution: str | None
    sync_id: UUID | None
    run_id: UUID | None
    opened_at: datetime
    resolved_at: datetime | None


class RunData(EventData):
    run_id: UUID
    sync_id: UUID
    kind: RunKind
    version: int
    status: RunStatus
    read: Verdict | None
    counts: dict[str, int]
    error: RunError | None


class PublicationData(EventData):
    sync_id: UUID
    version: int
    digest: str


class PauseData(EventData):
    sync_id: UUID
    reason: PauseReason
    error: RunError | None


class BatchRecord(BaseModel):
    key: str
    id: str
    version: int
    op: Literal["upsert", "delete"]
    data: dict[str, Any] | None


class Batch(BaseModel):
    records: list[BatchRecord]


class Rejection(BaseModel):
    key: str | None = None
    id: str | int | None = None
    reason: str | None = None


class BatchReply(BaseModel):
    rejected: list[Rejection | str | int] = []


EVENTS: dict[str, tuple[Any, str]] = {
    "alert.opened": (AlertData, "An alert opened."),
    "alert.resolved": (AlertData, "An alert resolved."),
    "run.finished": (RunData, "A run ended."),
    "sync.published": (PublicationData, "A sync was published."),
    "sync.paused": (PauseData, "A sync was paused."),
    "sync.resumed": (PublicationData, "A paused sync runs again."),
    "channel.test": (dict[str, Any], "Someone tested the channel."),
}


def _signed(
    webhook_id: Annotated[str, Header(description="The same in every attempt")],
    webhook_timestamp: Annotated[str | None, Header(description="Unix seconds")] = None,
    webhook_signature: Annotated[str | None, Header(description="As Standard Webhooks defines it")] = None,
) -> None: ...


def _describe_event(name: str, data: Any, when: str) -> None:
    fields: dict[str, Any] = {"id": UUID, "type": Literal[name], "timestamp": datetime, "data": data}
    model = create_model(name.title().replace(".", "") + "Event", **fields)

    def event(body: model) -> None: ...  # type: ignore[valid-type]

    router.post(
        name,
        name="on_" + name.replace(".", "_"),
        description=f"{when} It is sent to webhook channels at least once.",
        response_description="Any 2xx. Anything else is retried for about three days",
        dependencies=[Depends(_signed)],
    )(event)


for _name, (_data, _when) in EVENTS.items():
    _describe_event(_name, _data, _when)


@router.post(
    "records",
    response_model=BatchReply,
    response_description="Any 2xx confirms the batch, less any records under `rejected`",
    dependencies=[Depends(_signed)],
)
def on_records(body: Batch) -> None:
    """A batch for an `http` destination. Drop a `key` that you have applied. Keep the highest `version`."""
