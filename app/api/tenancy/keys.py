from datetime import datetime
from typing import Annotated, Literal
from uuid import UUID

from fastapi import APIRouter, Depends
from pydantic import Field

from app.api.common.access import WORKSPACE, Caller, Owner, OwnerEvenIfSuspended, Rt, Viewer
from app.api.common.idempotency import IDEMPOTENT
from app.api.common.paging import Page, Paging, matching
from app.api.common.schemas import Input, Moment, Name, Output
from app.db import tables
from app.services.problems import Problem
from app.services.tenancy import keys
from app.services.tenancy.keys import Role

router = APIRouter(tags=["API keys"])


class NewApiKey(Input):
    name: Name
    role: Role = "viewer"
    expires_at: Moment | None = None


class NewBrowserKey(Input):
    role: Role = "viewer"
    """At most that of the key which asks."""
    ttl_seconds: Annotated[int, Field(ge=1, le=3600)] = 900
    """Cut short if the key which asks expires sooner."""


class ApiKey(Output):
    id: UUID
    name: str
    role: Role
    prefix: str
    """The key's first characters."""
    browser: bool
    parent_id: UUID | None
    """The key that minted this one, and that it dies with."""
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


async def _not_from_a_browser(_: Viewer, caller: Caller) -> None:
    if caller.key and caller.key.browser:
        raise Problem(403, "forbidden", "A browser's key cannot make keys. Use the key that minted it.")


_MAKES_KEYS = [Depends(_not_from_a_browser), IDEMPOTENT]


@router.post(WORKSPACE + "/browser-keys", status_code=201, dependencies=_MAKES_KEYS)
async def create_browser_key(
    rt: Rt, actor: Viewer, caller: Caller, body: NewBrowserKey | None = None
) -> CreatedApiKey:
    """A short-lived key for your backend to hand to a page. It dies with the key that asks."""
    body = body or NewBrowserKey()
    key, token = await keys.mint(rt, actor, caller.key, body.role, body.ttl_seconds)
    return CreatedApiKey(**dict(ApiKey.model_validate(key)), key=token)


@router.post(WORKSPACE + "/api-keys", status_code=201, dependencies=_MAKES_KEYS)
async def create_api_key(body: NewApiKey, rt: Rt, actor: Owner) -> CreatedApiKey:
    key, token = await keys.create(rt, actor, body.name, body.role, body.expires_at)
    return CreatedApiKey(**dict(ApiKey.model_validate(key)), key=token)


@router.get(WORKSPACE + "/api-keys")
async def list_api_keys(rt: Rt, actor: Owner, paging: Paging, browser: bool = False) -> Page[ApiKey]:
    query = matching(tables.ApiKey, workspace_id=actor.workspace_id, browser=browser)
    async with rt.db.session() as session:
        return await paging.page(session, query, ApiKey.model_validate)


@router.delete(WORKSPACE + "/api-keys/{key_id}", status_code=204)
async def revoke_api_key(key_id: UUID, rt: Rt, actor: OwnerEvenIfSuspended) -> None:
    """The key and those that it minted stop working at once. It stays in the list."""
    await keys.revoke(rt, actor, key_id)
