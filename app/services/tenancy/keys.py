"""API keys. A key is shown once and stored only as its hash."""

import hmac
import secrets
from dataclasses import dataclass
from datetime import datetime, timedelta
from hashlib import sha256
from typing import Literal, get_args
from uuid import UUID

from sqlalchemy.orm import aliased
from sqlmodel import col, func, or_, select
from sqlmodel.ext.asyncio.session import AsyncSession

from app.db.tables import ApiKey, Workspace
from app.engine.ledger.upkeep.prune import delete_in_steps
from app.runtime import Runtime
from app.services import audit
from app.services.audit import Actor
from app.services.problems import Problem, invalid
from app.services.tenancy.ownership import claim_quota, owned

Role = Literal["viewer", "editor", "owner"]
OPERATOR = "operator"
UNKNOWN = "unauthorized"

_PREFIX = "swk_"
_SHOWN = len(_PREFIX) + 6
_LAST_USE_PRECISION = timedelta(minutes=1)
_RANKS: tuple[str, ...] = get_args(Role)
_Parent = aliased(ApiKey)


@dataclass(frozen=True, slots=True)
class Identity:
    """Whoever sent a request. The operator has no key."""

    key: ApiKey | None = None
    suspended: bool = False


def unauthorized(detail: str, code: str = UNKNOWN) -> Problem:
    return Problem(401, code, detail, headers={"WWW-Authenticate": "Bearer"})


def outranks(role: str, other: str) -> bool:
    return _RANKS.index(role) > _RANKS.index(other)


def hash_token(token: str) -> bytes:
    return sha256(token.encode()).digest()


async def authenticate(rt: Runtime, token: str) -> Identity:
    operator = rt.settings.admin_token
    if operator is not None and hmac.compare_digest(
        hash_token(token), hash_token(operator.get_secret_value())
    ):
        return Identity()
    query = (
        select(ApiKey, Workspace.suspended_at, _Parent.revoked_at)
        .join(Workspace, col(Workspace.id) == ApiKey.workspace_id)
        .outerjoin(_Parent, col(_Parent.id) == ApiKey.parent_id)
        .where(ApiKey.hash == hash_token(token))
    )
    async with rt.db.session() as session, session.begin():
        found = (await session.exec(query)).first()
        if found is None:
            raise unauthorized("This API key is not known. Check that it was copied whole.")
        key, suspended_at, parent_revoked_at = found
        now = rt.clock.now()
        if key.revoked_at or parent_revoked_at:
            raise unauthorized("This API key was revoked. Ask an owner for a new one.", "key_revoked")
        if key.expires_at is not None and key.expires_at <= now:
            raise unauthorized("This API key has expired. Ask an owner for a new one.", "key_expired")
        if key.last_used_at is None or now - key.last_used_at > _LAST_USE_PRECISION:
            key.last_used_at = now
    return Identity(key, suspended_at is not None)


def issue(
    session: AsyncSession, workspace_id: UUID, name: str, role: Role, expires_at: datetime | None = None
) -> tuple[ApiKey, str]:
    token = _PREFIX + secrets.token_hex(32)
    key = ApiKey(
        workspace_id=workspace_id,
        name=name,
        role=role,
        hash=hash_token(token),
        prefix=token[:_SHOWN],
        expires_at=expires_at,
    )
    session.add(key)
    return key, token


async def create(
    rt: Runtime, actor: Actor, name: str, role: Role, expires_at: datetime | None
) -> tuple[ApiKey, str]:
    if expires_at is not None and expires_at <= rt.clock.now():
        raise invalid("expires_at", "It is in the past. Give a later time, or null for a key that lasts.")
    unexpired = or_(col(ApiKey.expires_at).is_(None), col(ApiKey.expires_at) > func.clock())
    counted = (unexpired, col(ApiKey.revoked_at).is_(None), ~col(ApiKey.browser))
    async with rt.db.session() as session, session.begin():
        await claim_quota(session, actor.workspace_id, ApiKey, *counted)
        key, token = issue(session, actor.workspace_id, name, role, expires_at)
        audit.record(session, actor, "api_key.created", key.id, role=role, expires_at=expires_at)
    return key, token


async def mint(
    rt: Runtime, actor: Actor, parent: ApiKey | None, role: Role, seconds: int
) -> tuple[ApiKey, str]:
    """A browser's key: no stronger or longer-lived than its parent, and revoked with it."""
    expires_at = rt.clock.now() + timedelta(seconds=seconds)
    if parent and outranks(role, parent.role):
        raise Problem(403, "forbidden", f"A key with the role {parent.role} cannot mint a stronger one.")
    if parent and parent.expires_at:
        expires_at = min(expires_at, parent.expires_at)
    async with rt.db.session() as session, session.begin():
        key, token = issue(session, actor.workspace_id, f"{actor.name} (browser)", role, expires_at)
        key.browser, key.parent_id = True, parent.id if parent else None
    return key, token


async def prune(rt: Runtime) -> None:
    await delete_in_steps(rt.db.pool, "api_keys", "browser AND expires_at < clock() - interval '1 hour'")


async def revoke(rt: Runtime, actor: Actor, key_id: UUID) -> None:
    async with rt.db.session() as session, session.begin():
        key = await owned(session, ApiKey, actor.workspace_id, key_id, lock=True)
        if key.revoked_at is None:
            key.revoked_at = rt.clock.now()
            audit.record(session, actor, "api_key.revoked", key.id)
