"""Asks the server what a folder would change in one workspace."""

import json
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field

from app.cli.choices import Choices
from app.cli.failure import Failure
from app.cli.files import syncfile
from app.cli.files.folder import KINDS, Errors, Item, Wanted
from app.cli.session import pick
from app.client import Api, Json
from app.kit.chunks import chunked

# The server takes 200 items of a kind and 1 MiB, and a request for syncs also holds their connections.
_MOST_ITEMS, _MOST_BYTES = 100, 400_000


@dataclass
class WorkspacePlan:
    wanted: Wanted
    root: Api
    # None if it does not exist yet.
    workspace: Json | None
    nameable: Mapping[str, list[str]]
    # What the workspace has and the folder does not, by kind.
    extra: dict[str, list[Json]] = field(default_factory=dict)

    @property
    def name(self) -> str:
        return self.wanted.name or (self.workspace or {})["name"]

    @property
    def api(self) -> Api:
        return self.root.workspace(self.workspace["id"]) if self.workspace else self.root

    @property
    def settings(self) -> Json:
        """What would change of the workspace itself. A quota that the folder leaves out is unset."""
        stored = self.workspace or {"name": None, "quotas": {}}
        settings: Json = {"name": self.name}
        if self.wanted.quotas is not None:
            settings["quotas"] = dict.fromkeys(stored["quotas"]) | self.wanted.quotas
        return {key: value for key, value in settings.items() if stored[key] != value}

    def doing(self, kind: str, *actions: str) -> list[Item]:
        return [item for item in self.wanted.of(kind) if item.step.get("action") in actions]

    def make(self, errors: Errors) -> None:
        stored = {kind: list(self.api.items(f"/{kind}")) if self.workspace else [] for kind in KINDS}
        self._check_quotas(errors)
        for kind in KINDS:
            self._match(kind, stored[kind], errors)
        declared = {item.id: item for item in self.wanted.of("connections")}
        connections = [item.body | {"id": id, "kind": item.body.get("kind")} for id, item in declared.items()]
        connections += self.extra["connections"]
        syncs = self._with_connections(connections, errors)
        for group in _groups(list(declared.values())):
            self._ask(errors, connections=group, catalogs=self._catalogs_needed(syncs, connections))
        for group in _groups(self.wanted.of("channels")):
            self._ask(errors, channels=group)
        self._ask_about_syncs(self._with_lists(syncs, connections, errors), errors)
        used = {end for item in syncs for end in _connection_ids(item)}
        self.extra["connections"] = [one for one in self.extra["connections"] if one["id"] not in used]

    def preview_again(self, errors: Errors) -> None:
        """Once new connections have their real ids, which a digest covers."""
        real = {item.new_id: item.id for item in self.wanted.of("connections")}
        syncs = [
            item for item in self.doing("syncs", "create", "publish") if self._needs_real_ids(item, real)
        ]
        for item in syncs:
            for side in syncfile.SIDES:
                end = item.body["rule"][side]
                item.body["rule"][side] = end | {
                    "connection_id": real.get(end["connection_id"], end["connection_id"])
                }
        self._ask_about_syncs(syncs, errors, saved=True)

    def _needs_real_ids(self, sync: Item, real: Mapping[str, str]) -> bool:
        return any(id in real for id in _connection_ids(sync))

    def _check_quotas(self, errors: Errors) -> None:
        for name, most in (self.wanted.quotas or {}).items():
            message = None
            if name not in (*KINDS, "api_keys") or not (most is None or (type(most) is int and most >= 0)):
                message = f"A quota is a whole number for {', '.join(KINDS)} or api_keys."
            elif most is not None and len(self.wanted.of(name)) > most:
                message = f"The folder has {len(self.wanted.of(name))}, which is more."
            if message and self.wanted.file:
                errors.add(self.wanted.file.locate(f"quotas.{name}", message), self.name)

    def _match(self, kind: str, stored: Sequence[Json], errors: Errors) -> None:
        by_name = defaultdict(list)
        for one in stored:
            by_name[one["name"]].append(one)
        items = self.wanted.of(kind)
        claimed = {item.name for item in items}
        for item in items:
            name = item.name if item.name in by_name or item.was in claimed else item.was
            found = by_name.pop(name, [])
            if len(found) > 1:
                message = (
                    f"The workspace has {len(found)} {kind} named `{name}`. Rename or delete all but one."
                )
                errors.add(item.file.locate("name", message), self.name)
            item.stored = found[0] if found else None
        self.extra[kind] = [one for rest in by_name.values() for one in rest]

    def _with_connections(self, connections: Sequence[Json], errors: Errors) -> list[Item]:
        syncs = []
        for item in self.wanted.of("syncs"):
            with errors.caught(self.name):
                item.body = syncfile.with_connection_ids(item.file, item.body, connections)
                syncs.append(item)
        return syncs

    def _catalogs_needed(self, syncs: Sequence[Item], connections: Sequence[Json]) -> dict[str, set[str]]:
        needed: defaultdict[str, set[str]] = defaultdict(set)
        for item in syncs:
            if connection := syncfile.destination_of(item.body, connections):
                options = self.nameable.get(str(connection["kind"]), ())
                needed[connection["id"]] |= {
                    f"{one}s" for one in options if one in item.body["rule"]["destination"]
                }
        return needed

    def _with_lists(self, syncs: Sequence[Item], connections: Sequence[Json], errors: Errors) -> list[Item]:
        """Leaves out those whose connection failed its check."""
        declared = self.wanted.of("connections")
        known = {(one.id, name): items for one in declared for name, items in one.step["catalogs"].items()}
        failed = {one.id for one in declared if one.step["errors"]}
        choices, ready = Choices(self.api, self.nameable, known), []
        for item in syncs:
            if failed.isdisjoint(_connection_ids(item)):
                with errors.caught(self.name):
                    item.body = syncfile.with_list_ids(item.file, item.body, connections, choices)
                    ready.append(item)
        return ready

    def _ask_about_syncs(self, syncs: list[Item], errors: Errors, *, saved: bool = False) -> None:
        unsaved = [] if saved else self.doing("connections", "create", "update")
        while syncs:
            for group in _groups(syncs):
                used = {id for item in group for id in _connection_ids(item)}
                self._ask(errors, syncs=group, connections=[one for one in unsaved if one.id in used])
            syncs = [item for item in syncs if item.step["action"] == "later"]

    def _ask(
        self, errors: Errors, catalogs: Mapping[str, set[str]] | None = None, **items: list[Item]
    ) -> None:
        body = {kind: [{"id": item.id, "body": item.body} for item in group] for kind, group in items.items()}
        for one in body["connections"] if catalogs else ():
            one["catalogs"] = sorted((catalogs or {}).get(str(one["id"]), ()))
        steps = self.api.send("POST", "/setup/plan" if self.workspace else "/v1/admin/setup/plan", body)[
            "steps"
        ]
        for item in (item for group in items.values() for item in group):
            item.step = steps[item.id]
            blockers = [one for one in item.step["warnings"] if one["blocking"]]
            for cause in (*item.step["errors"], *blockers):
                line = item.file.locate(cause["field"] or "", cause["message"])
                errors.add(line, self.name, unavailable=item.step["unavailable"])


def find_workspace(wanted: Wanted, workspaces: Sequence[Json], *, may_create: bool) -> Json | None:
    for name in filter(None, (wanted.name, wanted.was)):
        if found := [one for one in workspaces if one["name"] == name]:
            return pick("workspace", name, found)
    if not may_create:
        message = f"This key is not for a workspace named `{wanted.name}`, and only the operator creates one."
        raise Failure("not_found", message)
    return None


def _connection_ids(sync: Item) -> list[str]:
    ends = (sync.body["rule"].get(side) for side in syncfile.SIDES)
    return [str(end.get("connection_id")) for end in ends if isinstance(end, dict)]


def _groups(items: Sequence[Item]) -> Iterator[list[Item]]:
    return chunked(items, lambda item: len(json.dumps(item.body)), _MOST_BYTES, _MOST_ITEMS)
