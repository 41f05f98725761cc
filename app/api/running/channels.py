from datetime import datetime
from typing import Annotated, Any, Literal
from uuid import UUID

from fastapi import APIRouter
from pydantic import Field, StringConstraints

from app.api.common.access import WORKSPACE, Editor, Rt, Viewer
from app.api.common.idempotency import IDEMPOTENT
from app.api.common.paging import Page, Paging, matching
from app.api.common.schemas import Input, Name, Output, unchanged
from app.db import tables
from app.db.outbox import ALERT_EVENTS, Event
from app.services.running import channels

router = APIRouter(prefix=WORKSPACE + "/channels", tags=["Channels"])

ChannelKind = Literal["webhook", "slack", "email"]
DeliveryState = Literal["pending", "delivered", "failed"]
Url = Annotated[str, StringConstraints(strip_whitespace=True, max_length=2000)]
Address = Annotated[str, StringConstraints(strip_whitespace=True, max_length=254)]
Recipients = Address | Annotated[list[Address], Field(max_length=10)]
Events = Annotated[list[Event], Field(min_length=1, max_length=20)]


class NewChannel(Input):
    kind: ChannelKind
    name: Name | None = None
    url: Url | None = None
    """For a webhook or Slack."""
    to: Recipients | None = None
    """For email: one address, or up to ten."""
    events: Events = Field(default=list(ALERT_EVENTS))


class ChannelChanges(Input):
    name: Name = unchanged()
    url: Url = unchanged()
    to: Recipients = unchanged()
    events: Events = unchanged()
    enabled: bool = unchanged()
    """Nothing is queued for a channel that is off, and what was queued waits."""


class Channel(Output):
    id: UUID
    kind: ChannelKind
    name: str
    hint: str
    """The URL's host, or the addresses in part. The whole is a secret."""
    events: list[Event]
    enabled: bool
    consecutive_failures: int
    last_error: str | None
    last_success_at: datetime | None
    created_at: datetime


class ChannelWithSecret(Channel):
    secret: str | None
    """A webhook's Standard Webhooks secret, shown this once."""


class Delivery(Output):
    id: UUID
    """The `webhook-id` of every attempt."""
    type: Literal[Event, "channel.test"]
    data: dict[str, Any]
    state: DeliveryState
    attempts: int
    last_error: str | None
    last_attempt_at: datetime | None
    next_attempt_at: datetime | None
    """At the earliest."""
    created_at: datetime


def delivery_view(row: tables.Delivery) -> Delivery:
    return Delivery(**row.model_dump(), next_attempt_at=row.available_at if row.state == "pending" else None)


async def delivery_log(rt: Rt, paging: Paging, channel_id: UUID, state: str | None) -> Page[Delivery]:
    async with rt.db.session() as session:
        query = matching(tables.Delivery, channel_id=channel_id, state=state)
        return await paging.page(session, query, delivery_view)


@router.post("", status_code=201, dependencies=[IDEMPOTENT])
async def create_channel(body: NewChannel, rt: Rt, actor: Editor) -> ChannelWithSecret:
    channel, secret = await channels.create(rt, actor, body.kind, body.name, body.events, body.url, body.to)
    return ChannelWithSecret(**dict(Channel.model_validate(channel)), secret=secret)


@router.get("")
async def list_channels(rt: Rt, actor: Viewer, paging: Paging) -> Page[Channel]:
    async with rt.db.session() as session:
        query = matching(tables.Channel, workspace_id=actor.workspace_id)
        return await paging.page(session, query, Channel.model_validate)


@router.get("/{channel_id}")
async def get_channel(channel_id: UUID, rt: Rt, actor: Viewer) -> Channel:
    return Channel.model_validate(await channels.get(rt, actor, channel_id))


@router.patch("/{channel_id}")
async def update_channel(channel_id: UUID, body: ChannelChanges, rt: Rt, actor: Editor) -> Channel:
    """Deliveries that wait for a retry are tried again at once."""
    changes = body.model_dump(exclude_unset=True)
    return Channel.model_validate(await channels.update(rt, actor, channel_id, changes))


@router.delete("/{channel_id}", status_code=204)
async def delete_channel(channel_id: UUID, rt: Rt, actor: Editor) -> None:
    """Its log and its unsent deliveries go with it."""
    await channels.delete(rt, actor, channel_id)


@router.post("/{channel_id}/rotate-secret")
async def rotate_channel_secret(channel_id: UUID, rt: Rt, actor: Editor) -> ChannelWithSecret:
    """Deliveries that the endpoint refuses until it has the new secret are retried."""
    channel, secret = await channels.rotate_secret(rt, actor, channel_id)
    return ChannelWithSecret(**dict(Channel.model_validate(channel)), secret=secret)


@router.post("/{channel_id}/test")
async def test_channel(channel_id: UUID, rt: Rt, actor: Editor) -> Delivery:
    """Sends a `channel.test` event now, once. Unless everyone got it, it is `failed`: see `last_error`."""
    return delivery_view(await channels.send_test(rt, await channels.get(rt, actor, channel_id)))


@router.get("/{channel_id}/deliveries")
async def list_deliveries(
    channel_id: UUID, rt: Rt, actor: Viewer, paging: Paging, state: DeliveryState | None = None
) -> Page[Delivery]:
    return await delivery_log(rt, paging, (await channels.get(rt, actor, channel_id)).id, state)
