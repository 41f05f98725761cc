"""Connecting by the vendor's approval page (OAuth) instead of by pasting a secret."""

import secrets
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from datetime import datetime, timedelta
from urllib.parse import urlencode, urlsplit

from sqlmodel import col, select

from app.contract import HookRefused, Install, Json, Model, Stop
from app.db.tables import ApiKey, Connection, PendingInstall, Workspace
from app.engine.connections import OpenInstallation
from app.runtime import Runtime
from app.services.audit import Actor
from app.services.authoring import connections, installations
from app.services.intake.webhooks import refusal
from app.services.problems import Problem, invalid, parse
from app.services.tenancy import keys
from app.services.vendor_errors import calling_vendor

CALLBACK_PATH = "/v1/installs/callback"
_LIFETIME = timedelta(minutes=15)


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
    _install_of(rt, kind)
    checked = parse(rt.connectors[kind].config, config, "config")
    if return_url and _origin(return_url) not in (_origin(_public_url(rt)), *rt.settings.cors_origins):
        raise invalid("return_url", "Its origin must be this server's, or one in SYNCWARD_CORS_ORIGINS.")
    pending = PendingInstall(
        workspace_id=actor.workspace_id, key_id=actor.key_id, kind=kind, name=name, return_url=return_url
    )
    return await _ask_for_approval(rt, pending, checked), pending.expires_at


async def start_for_vendor(rt: Runtime, kind: str, query: Mapping[str, str]) -> str:
    """The vendor has sent someone to install or open the app. Returns where they approve it."""
    return await _ask_for_approval(rt, PendingInstall(kind=kind, name=""), _signed_account(rt, kind, query))


def _public_url(rt: Runtime) -> str:
    if rt.settings.public_url is None:
        detail = "The vendor has no address to come back to. Ask the operator to set SYNCWARD_PUBLIC_URL."
        raise Problem(409, "install_unavailable", detail)
    return rt.settings.public_url


@contextmanager
def _as_problems() -> Iterator[None]:
    try:
        yield
    except HookRefused as refused:
        raise refusal(refused) from None
    except Stop as fault:
        raise Problem(409, "install_unavailable", fault.message) from None


def _signed_account(rt: Runtime, kind: str, query: Mapping[str, str]) -> Model:
    with _as_problems():
        return _install_of(rt, kind).verify_query(rt.settings, rt.clock, query)


async def _ask_for_approval(rt: Runtime, pending: PendingInstall, config: Model) -> str:
    state = secrets.token_urlsafe(32)
    with _as_problems():
        url = _install_of(rt, pending.kind).start(rt.settings, config, _public_url(rt) + CALLBACK_PATH, state)
    pending.state_hash, pending.config = keys.hash_token(state), config.model_dump(mode="json")
    pending.expires_at = rt.clock.now() + _LIFETIME
    async with rt.db.session() as session, session.begin():
        session.add(pending)
    return url


async def take(rt: Runtime, state: str) -> PendingInstall:
    """A state works once, whatever comes of it."""
    async with rt.db.session() as session, session.begin():
        pending = await session.get(PendingInstall, keys.hash_token(state), with_for_update=True)
        if pending is None or pending.expires_at <= rt.clock.now():
            detail = "This link was used already, has expired or is not ours. Start the installation again."
            raise Problem(401, "invalid_state", detail)
        await session.delete(pending)
    return pending


async def _starter(rt: Runtime, pending: PendingInstall) -> Actor:
    """A short-lived key may expire during the approval. A revocation or a suspension ends the install."""
    assert pending.workspace_id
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
    """For an install that a workspace started."""
    actor = await _starter(rt, pending)
    installation = await _renew(rt, pending, query, None)
    return await _connect(rt, actor, installation, pending.kind, pending.name, pending.config)


async def finish_unclaimed(rt: Runtime, pending: PendingInstall, query: Mapping[str, str]) -> str:
    """For an install that the vendor started. Returns the page on which a workspace's member claims it."""
    token = secrets.token_urlsafe(32)
    await _renew(rt, pending, query, keys.hash_token(token))
    page = rt.settings.claim_url or f"{_public_url(rt)}/console/#/claim"
    return f"{page}{'&' if '?' in page else '?'}{urlencode(pending.config | {'claim': token})}"


async def claim(rt: Runtime, actor: Actor, token: str, name: str) -> Connection:
    async with installations.claiming(rt, keys.hash_token(token)) as (installation, kind, config):
        return await _connect(rt, actor, installation, kind, name, config)


async def _renew(
    rt: Runtime, pending: PendingInstall, query: Mapping[str, str], claim_hash: bytes | None
) -> OpenInstallation:
    config = _signed_account(rt, pending.kind, query)
    if config.model_dump(mode="json") != pending.config:
        raise Problem(401, "invalid_signature", "The app was approved for another account. Start again.")
    with _as_problems():
        async with calling_vendor():
            return await installations.renew(rt, rt.connectors[pending.kind], config, query, claim_hash)


async def _connect(
    rt: Runtime, actor: Actor, installation: OpenInstallation, kind: str, name: str, config: Json
) -> Connection:
    """A workspace's existing connection to the account gets the new secret, so its publications hold."""
    same = select(Connection).filter_by(workspace_id=actor.workspace_id, kind=kind, config=config)
    async with rt.db.session() as session:
        existing = (await session.exec(same.order_by(col(Connection.created_at)))).first()
    if existing:
        return await connections.update(
            rt, actor, existing.id, secret=installation.secret, installation=installation
        )
    return await connections.create(rt, actor, kind, name, config, installation.secret, installation)
