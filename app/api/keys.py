from datetime import datetime
from typing import Literal
from uuid import UUID

from fastapi import APIRouter
from sqlmodel import select

from app.api.access import WORKSPACE, Caller, Owner, Rt
from app.api.paging import Page, Paging
from app.api.schemas import Input, Moment, Name, Output
from app.db import tables
from app.services import keys
from app.services.keys import Role

router = APIRouter(tags=["API keys"])


class NewApiKey(Input):
    name: Name
    role: Role = "viewer"
    expires_at: Moment | None = None


class ApiKey(Output):
    id: UUID
    name: str
    role: Role
    prefix: str
    """The key's first characters."""
    expires_at: datetime | None
    last_used_at: datetime | None
    """Right to the minute."""
    revoked_at: datetime | None
    created_at: datetime


class CreatedApiKey(ApiKey):
    key: str
    """Shown this once."""


class Me(Output):
    role: Literal[Role, "operator"]
    workspace_id: UUID | None
    key: ApiKey | None


@router.get("/v1/me")
async def get_me(caller: Caller) -> Me:
    """Whose key this is. The operator has no workspace and no key."""
    if caller.key is None:
        return Me(role="operator", workspace_id=None, key=None)
    key = ApiKey.model_validate(caller.key)
    return Me(role=key.role, workspace_id=caller.key.workspace_id, key=key)


@router.post(WORKSPACE + "/api-keys", status_code=201)
async def create_api_key(body: NewApiKey, rt: Rt, actor: Owner) -> CreatedApiKey:
    key, token = await keys.create(rt, actor, body.name, body.role, body.expires_at)
    return CreatedApiKey(**dict(ApiKey.model_validate(key)), key=token)


@router.get(WORKSPACE + "/api-keys")
async def list_api_keys(rt: Rt, actor: Owner, paging: Paging) -> Page[ApiKey]:
    query = select(tables.ApiKey).where(tables.ApiKey.workspace_id == actor.workspace_id)
    async with rt.db.session() as session:
        return await paging.page(session, query, ApiKey.model_validate)


@router.delete(WORKSPACE + "/api-keys/{key_id}", status_code=204)
async def revoke_api_key(key_id: UUID, rt: Rt, actor: Owner) -> None:
    """The key stops working at once, and stays in the list."""
    await keys.revoke(rt, actor, key_id)
