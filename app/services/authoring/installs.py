"""Connecting by the vendor's approval page (OAuth) instead of by pasting a secret."""

import hashlib
import secrets
from collections.abc import Mapping
from datetime import datetime, timedelta
from urllib.parse import urlsplit

from sqlmodel import col, select

from app.contract import HookRefused, Install, Json, Stop
from app.db.tables import ApiKey, Connection, PendingInstall, Workspace
from app.runtime import Runtime
from app.services.audit import Actor
from app.services.authoring import connections
from app.services.intake.webhooks import refusal
from app.services.problems import Problem, invalid, parse
from app.services.tenancy import keys
from app.services.vendor_errors import live

CALLBACK_PATH = "/v1/installs/callback"
_LIFETIME = timedelta(minutes=15)


def _hash(state: str) -> bytes:
    return hashlib.sha256(state.encode()).digest()


def _install_of(rt: Runtime, kind: str) -> Install:
    install = connections.connector_of(rt, kind).install
    if install is None:
        raise invalid("kind", "This connector has no install. Create the connection with its secret.")
    return install


def _origin(url: str) -> str | None:
    try:
        parts = urlsplit(url)
    except ValueError:
        return None
    return f"{parts.scheme}://{parts.netloc}"


async def start(
    rt: Runtime, actor: Actor, kind: str, name: str, config: Mapping[str, Json], return_url: str | None
) -> tuple[str, datetime]:
    """Where to send the browser, and until when that works."""
    install, settings = _install_of(rt, kind), rt.settings
    checked = parse(rt.connectors[kind].config, config, "config")
    if settings.public_url is None:
        detail = "The vendor has no address to come back to. Ask the operator to set SYNCWARD_PUBLIC_URL."
        raise Problem(409, "install_unavailable", detail)
    if return_url and _origin(return_url) not in (_origin(settings.public_url), *settings.cors_origins):
        raise invalid("return_url", "Its origin must be this server's, or one in SYNCWARD_CORS_ORIGINS.")
    state = secrets.token_urlsafe(32)
    try:
        url = install.start(settings, checked, settings.public_url + CALLBACK_PATH, state)
    except Stop as fault:
        raise Problem(409, "install_unavailable", fault.message) from None
    pending = PendingInstall(
        state_hash=_hash(state),
        workspace_id=actor.workspace_id,
        key_id=actor.key_id,
        kind=kind,
        name=name,
        config=checked.model_dump(mode="json"),
        return_url=return_url,
        expires_at=rt.clock.now() + _LIFETIME,
    )
    async with rt.db.session() as session, session.begin():
        session.add(pending)
    return url, pending.expires_at


async def take(rt: Runtime, state: str) -> PendingInstall:
    """A state works once, whatever comes of it."""
    async with rt.db.session() as session, session.begin():
        pending = await session.get(PendingInstall, _hash(state), with_for_update=True)
        if pending is None or pending.expires_at <= rt.clock.now():
            detail = "This link was used already, has expired or is not ours. Start the installation again."
            raise Problem(401, "invalid_state", detail)
        await session.delete(pending)
    return pending


async def _starter(rt: Runtime, pending: PendingInstall) -> Actor:
    """A short-lived key may expire during the approval. A revocation or a suspension ends the install."""
    if pending.key_id is None:
        return Actor(pending.workspace_id, keys.OPERATOR)
    async with rt.db.session() as session:
        key = await session.get(ApiKey, pending.key_id)
        workspace = await session.get(Workspace, pending.workspace_id)
    if key is None or key.revoked_at or workspace is None or workspace.suspended_at:
        detail = "The key that started this installation may no longer change the workspace. Start it again."
        raise Problem(401, "invalid_state", detail)
    return Actor(pending.workspace_id, key.name, key.id)


async def finish(rt: Runtime, pending: PendingInstall, query: Mapping[str, str]) -> Connection:
    """Installing again gives the existing connection its new secret, so its publications hold."""
    actor, install = await _starter(rt, pending), _install_of(rt, pending.kind)
    config = rt.connectors[pending.kind].config.model_validate(pending.config)
    try:
        async with live():
            secret = await install.finish(rt.settings, rt.outbound, rt.clock, config, query)
    except HookRefused as refused:
        raise refusal(refused) from None
    same = select(Connection).filter_by(
        workspace_id=actor.workspace_id, kind=pending.kind, config=pending.config
    )
    async with rt.db.session() as session:
        existing = (await session.exec(same.order_by(col(Connection.created_at)))).first()
    if existing:
        return await connections.update(rt, actor, existing.id, secret=secret)
    return await connections.create(rt, actor, pending.kind, pending.name, pending.config, secret)
