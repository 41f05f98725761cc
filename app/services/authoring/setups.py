"""What a whole set-up would change in a workspace. All of it is checked, and none of it is saved."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal, Self
from uuid import UUID, uuid4

from sqlmodel import col, select

from app.contract import Finding, Json
from app.db.store import DatabaseStore
from app.db.tables import Channel, Connection, Sync, Version
from app.rules.rule import Rule
from app.runtime import Runtime
from app.services.authoring import connections, drafts, preview, syncs
from app.services.authoring.drafts import Ends
from app.services.authoring.versions import Change, changes_between
from app.services.problems import invalid, parse
from app.services.running import channels

# `wait`: a connection that it needs is wrong or has no file yet. `later`: time ran out, so ask again.
Action = Literal["none", "create", "update", "publish", "wait", "later"]

_HIDDEN = "(hidden)"
_SPENT_BY_USE = "refresh_token"
# A request stops taking up previews after this long, so that it ends before a client gives up.
_PREVIEW_SECONDS = 60


@dataclass(frozen=True, slots=True)
class PlannedChange:
    action: Action
    changes: list[Change] = field(default_factory=list)
    warnings: list[Finding] = field(default_factory=list)
    # Of a sync that would be published.
    digest: str | None = None
    catalogs: dict[str, list[dict[str, Json]]] = field(default_factory=dict)


@dataclass
class Rehearsal:
    """Takes connections first, since syncs are previewed through them as they would be."""

    rt: Runtime
    workspace_id: UUID
    # By the id that rules use. None for one that failed its check.
    connections: dict[UUID, Connection | None]
    channels: dict[UUID, Channel]
    syncs: dict[UUID, Sync]
    # The accounts that each sync was last published for.
    accounts: dict[UUID, tuple[str, str]]
    deadline: float

    @classmethod
    async def begin(cls, rt: Runtime, workspace_id: UUID, sync_ids: Sequence[UUID]) -> Self:
        ours = (col(Sync.workspace_id) == workspace_id, col(Sync.id).in_(sync_ids))
        published = select(Version.sync_id, Version.source_identity, Version.destination_identity).where(
            Version.sync_id == Sync.id, Version.number == Sync.version, *ours
        )
        async with rt.db.session() as session:
            stored = await session.exec(select(Connection).filter_by(workspace_id=workspace_id))
            alerting = await session.exec(select(Channel).filter_by(workspace_id=workspace_id))
            return cls(
                rt,
                workspace_id,
                {one.id: one for one in stored},
                {one.id: one for one in alerting},
                {one.id: one for one in await session.exec(select(Sync).where(*ours))},
                {id: (source, destination) for id, source, destination in await session.exec(published)},
                rt.clock.time() + _PREVIEW_SECONDS,
            )

    async def connection(
        self,
        id: UUID,
        kind: str,
        name: str,
        config: Mapping[str, Json],
        secret: Mapping[str, Json] | None,
        catalogs: Sequence[str],
    ) -> PlannedChange:
        """An `id` that the workspace does not have stands for a new connection. No `secret` keeps it."""
        rt, stored = self.rt, self.connections.get(id)
        self.connections[id] = None
        if stored and stored.kind != kind:
            raise invalid("kind", f"It is a {stored.kind} connection, and a kind cannot change.")
        connector = connections.connector_of(rt, kind)
        config = parse(connector.config, config, "config").model_dump(mode="json")
        changes = []
        if stored is None:
            # Under an id of our own, since the caller's could be another workspace's.
            proposed = Connection(id=uuid4(), workspace_id=self.workspace_id, kind=kind, name=name)
        else:
            proposed = Connection(**stored.model_dump())
            kept = connector.config.model_validate(stored.config).model_dump(mode="json")
            changes = changes_between({"config": kept}, {"config": config})
            if changes and secret is None:
                secret = await connections.stored_secret(rt, stored, config)
            vault = await rt.vault(self.workspace_id)
            opened = connector.secret.model_validate(vault.open_json(stored.secret))
            if secret is not None and parse(connector.secret, secret, "secret") != opened:
                changes.append(Change("secret", _HIDDEN, _HIDDEN))
        if stored is None or changes:
            if secret and secret.get(_SPENT_BY_USE):
                message = "Checking it could use it up. Connect by an install, and leave `secret` out."
                raise invalid(f"secret.{_SPENT_BY_USE}", message)
            checked = await connections.checked_columns(rt, proposed, config, secret or {}, None)
            proposed.sqlmodel_update(checked)
        warnings = []
        if stored and stored.identity != proposed.identity:
            message = (
                f"It would lead to another account, {proposed.label}. Its syncs in this set-up are published "
                "for that account, and any others stop."
            )
            warnings.append(Finding("other_account", message))
        listed = {one: await connections.catalog(rt, proposed, one) for one in dict.fromkeys(catalogs)}
        self.connections[id] = proposed
        changes += changes_between({"name": proposed.name}, {"name": name})
        return PlannedChange(_action(stored, changes), changes, warnings, catalogs=listed)

    async def channel(self, id: UUID, kind: str, given: Mapping[str, Any]) -> PlannedChange:
        """`given` has `name`, `events`, `enabled`, `url` and `to`. Without the last two, they stay."""
        stored = self.channels.get(id)
        if stored and stored.kind != kind:
            raise invalid("kind", f"It is a {stored.kind} channel, and a kind cannot change.")
        target: dict[str, Any] = {}
        if stored is None or given["url"] or given["to"]:
            target, _ = await channels.checked_target(self.rt, kind, given["url"], given["to"])
        if stored is None:
            return PlannedChange("create")
        assert stored.target is not None
        changes = changes_between(
            {"name": stored.name, "enabled": stored.enabled, "events": sorted(stored.events)},
            {"name": given["name"], "enabled": given["enabled"], "events": sorted(set(given["events"]))},
        )
        opened = (await self.rt.vault(self.workspace_id)).open_json(stored.target)
        changes += [Change(name, _HIDDEN, _HIDDEN) for name, value in target.items() if opened[name] != value]
        return PlannedChange(_action(stored, changes), changes)

    async def sync(self, id: UUID, given: Mapping[str, Any]) -> PlannedChange:
        """`given` is as for `syncs.create`. Only a sync that would be published is previewed."""
        rule: Rule = given["rule"]
        source, destination = self._end(rule, "source"), self._end(rule, "destination")
        if source is None or destination is None:
            return PlannedChange("wait")
        ends, stored = Ends(source, destination), self.syncs.get(id)
        proposed = syncs.unchecked(
            self.rt, self.workspace_id, **{**given, "rule": drafts.normalised(self.rt, rule, ends)}
        )
        changes = []
        if stored:
            proposed.id = id
            before = stored.model_dump(include=syncs.PARTS)
            changes = changes_between(before, proposed.model_dump(include=syncs.PARTS))
            same_accounts = self.accounts.get(id) == (source.identity, destination.identity)
            same_rule = not any(change.path.startswith("rule") for change in changes)
            if stored.state != "draft" and same_accounts and same_rule:
                return PlannedChange(_action(stored, changes), changes)
        if await self._lacks_its_file(source):
            message = f"`{source.name}` has no file yet. Upload one, and apply the set-up again."
            return PlannedChange("wait", warnings=[Finding("no_file", message, "rule.source")])
        if self.rt.clock.time() > self.deadline:
            return PlannedChange("later")
        report = await preview.preview_through(self.rt, proposed, ends)
        return PlannedChange("publish" if stored else "create", changes, report.findings, report.digest)

    def _end(self, rule: Rule, side: str) -> Connection | None:
        connection_id = getattr(rule, side).connection_id
        if connection_id not in self.connections:
            raise invalid(f"rule.{side}.connection_id", "There is no such connection in this workspace.")
        return self.connections[connection_id]

    async def _lacks_its_file(self, source: Connection) -> bool:
        if not self.rt.connectors[source.kind].upload:
            return False
        vault = await self.rt.vault(self.workspace_id)
        return await DatabaseStore(self.rt.db, vault, self.workspace_id, source.id).files.find() is None


def _action(stored: object, changes: Sequence[Change]) -> Action:
    return "create" if stored is None else "update" if changes else "none"


async def secret_fields(rt: Runtime, connection: Connection) -> list[list[str]]:
    """Where the connection's secret has a value, such as ["headers", "Authorization"]."""

    def paths(value: Json) -> list[list[str]]:
        if isinstance(value, dict):
            return [[name, *rest] for name, part in value.items() for rest in paths(part)]
        return [[]] if value else []

    secret = (await rt.vault(connection.workspace_id)).open_json(connection.secret)
    # An install got it from the vendor, so nobody could give it again.
    return [] if connection.installation_id or secret.get(_SPENT_BY_USE) else paths(secret)
