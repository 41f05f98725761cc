"""Where a workspace hears of its alerts. URLs, addresses and secrets are sealed and never shown again."""

from collections.abc import Sequence
from typing import Any
from uuid import UUID, uuid4

from email_validator import EmailNotValidError, validate_email

from app.core import signing
from app.core.guard import Refused, parse_url
from app.core.shares import Share
from app.db.database import jsonb, plain
from app.db.tables import Channel, Delivery
from app.runtime import Runtime
from app.services import audit
from app.services.audit import Actor
from app.services.problems import Problem, invalid, not_found
from app.services.tenancy.ownership import claim_quota, owned
from app.watch import operator
from app.watch.events import Event
from app.watch.mail import masked
from app.watch.notify import open_target, try_send

MAX_CHANNELS = 50
TESTS_A_MINUTE = 20

# What waited for a retry goes at once, since a change may be the cure.
_WAKE = """
WITH waiting AS (UPDATE deliveries SET available_at = clock() WHERE channel_id = $1 AND state = 'pending')
UPDATE channels SET busy_until = NULL WHERE id = $1 AND claim IS NULL
"""
_SHOW_TEST = """
UPDATE channels SET last_error = $2::text,
    last_success_at = CASE WHEN $2 IS NULL THEN clock() ELSE last_success_at END
WHERE id = $1
"""
_BEGIN_TEST = """
INSERT INTO deliveries (id, channel_id, type, data, state, attempts, last_attempt_at, last_error)
SELECT $1, id, 'channel.test', $3::jsonb, 'failed', 1, clock(), 'The test did not finish.'
FROM channels WHERE id = $2 FOR KEY SHARE
RETURNING number
"""
_RECENT_TESTS = """
SELECT count(*) FROM deliveries d JOIN channels c ON c.id = d.channel_id
WHERE c.workspace_id = $1 AND d.type = 'channel.test' AND d.created_at > clock() - interval '1 minute'
"""


def _address(given: str) -> str:
    try:
        found = validate_email(given, check_deliverability=False, allow_smtputf8=False, test_environment=True)
    except EmailNotValidError:
        found = None
    # Mail libraries decode "=?...?=" even in an address.
    if found is None or found.ascii_email is None or "=?" in found.ascii_email:
        raise invalid("to", "Each must be one plain email address, such as alerts@example.com.")
    return found.ascii_email


async def checked_target(
    rt: Runtime, kind: str, url: str | None, to: str | Sequence[str] | None
) -> tuple[dict[str, Any], str]:
    """What to seal, and as much of it as may be shown."""
    if kind == "email":
        if not to or url is not None:
            raise invalid("to", "An email channel needs `to`, and takes no `url`.")
        addresses = list(dict.fromkeys(map(_address, [to] if isinstance(to, str) else to)))
        if rt.settings.smtp_url is None:
            raise invalid(
                "kind",
                "This service cannot send mail. Use a webhook or Slack, or ask the operator to set "
                "SYNCWARD_SMTP_URL.",
                "mail_not_configured",
            )
        return {"to": addresses}, ", ".join(map(masked, addresses))
    if not url or to is not None:
        raise invalid("url", f"A {kind} channel needs `url`, and takes no `to`.")
    try:
        await rt.network.guard.check_url(url)
    except Refused as refusal:
        raise invalid("url", str(refusal)) from None
    return {"url": url}, parse_url(url).host


async def create(
    rt: Runtime,
    actor: Actor,
    kind: str,
    name: str | None,
    events: Sequence[str],
    url: str | None,
    to: str | Sequence[str] | None,
) -> tuple[Channel, str | None]:
    """The channel, and a webhook's signing secret."""
    target, hint = await checked_target(rt, kind, url, to)
    if kind == "webhook":
        target["secret"] = signing.new_secret()
    channel = Channel(
        workspace_id=actor.workspace_id,
        kind=kind,
        name=name or kind.capitalize(),
        events=list(dict.fromkeys(events)),
        target=(await rt.vault(actor.workspace_id)).seal_json(target),
        hint=hint,
    )
    async with rt.db.session() as session, session.begin():
        await claim_quota(session, actor.workspace_id, Channel)
        count = "SELECT count(*) FROM channels WHERE workspace_id = $1"
        if await (await plain(session)).fetchval(count, actor.workspace_id) >= MAX_CHANNELS:
            raise Problem(403, "quota_exceeded", f"A workspace can have {MAX_CHANNELS} channels. Remove one.")
        session.add(channel)
        audit.record(session, actor, "channel.created", channel.id, kind=kind)
        await session.flush()
        await session.refresh(channel)
    return channel, target.get("secret")


async def get(rt: Runtime, actor: Actor, channel_id: UUID) -> Channel:
    async with rt.db.session() as session:
        return await owned(session, Channel, actor.workspace_id, channel_id)


async def of_the_operator(rt: Runtime) -> list[Channel]:
    await operator.register_channels(rt)
    query = "SELECT * FROM channels WHERE workspace_id IS NULL AND kind = ANY($1) ORDER BY kind"
    return [Channel(**row) for row in await rt.db.pool.fetch(query, list(operator.targets(rt.settings)))]


async def operator_channel(rt: Runtime, kind: str) -> Channel:
    for channel in await of_the_operator(rt):
        if channel.kind == kind:
            return channel
    raise not_found("channel in the operator's settings")


async def update(rt: Runtime, actor: Actor, channel_id: UUID, changes: dict[str, Any]) -> Channel:
    """`changes` holds any of `name`, `events`, `enabled`, `url` and `to`. A new URL keeps the secret."""
    vault = await rt.vault(actor.workspace_id)
    values = {name: value for name, value in changes.items() if name not in ("url", "to")}
    moved: dict[str, Any] = {}
    if changes.keys() & {"url", "to"}:
        kind = (await get(rt, actor, channel_id)).kind
        moved, values["hint"] = await checked_target(rt, kind, changes.get("url"), changes.get("to"))
    async with rt.db.session() as session, session.begin():
        channel = await owned(session, Channel, actor.workspace_id, channel_id, lock=True)
        assert channel.target is not None
        if moved:
            values["target"] = vault.seal_json(vault.open_json(channel.target) | moved)
        channel.sqlmodel_update(values)
        await (await plain(session)).execute(_WAKE, channel_id)
        audit.record(session, actor, "channel.updated", channel_id, fields=sorted(changes))
    return channel


async def rotate_secret(rt: Runtime, actor: Actor, channel_id: UUID) -> tuple[Channel, str]:
    vault = await rt.vault(actor.workspace_id)
    secret = signing.new_secret()
    async with rt.db.session() as session, session.begin():
        channel = await owned(session, Channel, actor.workspace_id, channel_id, lock=True)
        if channel.kind != "webhook" or channel.target is None:
            raise Problem(409, "not_a_webhook", "Only a webhook channel has a signing secret.")
        channel.target = vault.seal_json(vault.open_json(channel.target) | {"secret": secret})
        audit.record(session, actor, "channel.secret_rotated", channel_id)
    return channel, secret


async def delete(rt: Runtime, actor: Actor, channel_id: UUID) -> None:
    async with rt.db.session() as session, session.begin():
        await session.delete(await owned(session, Channel, actor.workspace_id, channel_id, lock=True))
        audit.record(session, actor, "channel.deleted", channel_id)


async def send_test(rt: Runtime, channel: Channel) -> Delivery:
    """One attempt, made now and logged like any other."""
    pool = rt.db.pool
    if await pool.fetchval(_RECENT_TESTS, channel.workspace_id) >= TESTS_A_MINUTE:
        detail = f"A workspace can send {TESTS_A_MINUTE} tests a minute. Nothing was sent; try again shortly."
        raise Problem(429, "rate_limited", detail, headers={"Retry-After": "60"})
    data = {
        "workspace_id": channel.workspace_id and str(channel.workspace_id),
        "channel_id": str(channel.id),
        "message": "This is a test. Alerts will arrive here in the same way.",
    }
    event = Event(uuid4(), "channel.test", rt.clock.now(), data)
    target = await open_target(rt, channel.workspace_id, channel.kind, channel.target)
    number = await pool.fetchval(_BEGIN_TEST, event.id, channel.id, jsonb(data))
    failure = await try_send(rt, Share(channel.workspace_id), target, event) if number else None
    row = await pool.fetchrow(
        "UPDATE deliveries SET state = $2, last_error = $3 WHERE number = $1 RETURNING *",
        number,
        "failed" if failure else "delivered",
        failure and str(failure),
    )
    await pool.execute(_SHOW_TEST, channel.id, failure and str(failure))
    if row is None:
        raise not_found("channel")
    return Delivery(**row)
