"""Writes what the server has as a folder that `apply` takes. A secret becomes the name of a variable."""

import re
import unicodedata
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from app.cli.choices import Choices
from app.cli.failure import Failure
from app.cli.files import syncfile, yamlfile
from app.cli.files.folder import KINDS, WORKSPACE_FILE
from app.cli.files.variables import escaped
from app.cli.session import Session
from app.client import Json

_LONGEST_NAME = 60


def _slug(name: str) -> str:
    """A name can hold anything, and a file's name must stay inside its folder on every system."""
    plain = unicodedata.normalize("NFKD", name).encode("ascii", "ignore").decode().lower()
    return "-".join(re.findall("[a-z0-9]+", plain))[:_LONGEST_NAME] or "unnamed"


def _unused(name: str, taken: set[str], joiner: str) -> str:
    chosen, number = name, 1
    while chosen in taken:
        number += 1
        chosen = f"{name}{joiner}{number}"
    taken.add(chosen)
    return chosen


def _by_name(what: str, items: Sequence[Json]) -> list[Json]:
    for name, count in Counter(one["name"] for one in items).items():
        if count > 1:
            message = f"{count} {what} are named `{name}`, and a folder tells them apart by name. Rename one."
            raise Failure("ambiguous_name", message)
    return sorted(items, key=lambda one: one["name"])


@dataclass
class Export:
    session: Session
    files: dict[str, Json] = field(default_factory=dict)
    variables: set[str] = field(default_factory=set)
    _paths: set[str] = field(default_factory=set)

    def gather(self) -> None:
        if not self.session.sees_all:
            self._add(self.session.api.get(""), "", {})
            return
        for workspace in _by_name("workspaces", self.session.workspaces()):
            folder = _unused(f"workspaces/{_slug(workspace['name'])}", self._paths, "-")
            quotas = syncfile.without_nulls(workspace["quotas"])
            self._add(workspace, f"{folder}/", {"quotas": quotas} if quotas else {})

    def write(self, root: Path) -> None:
        try:
            for name, body in self.files.items():
                (root / name).parent.mkdir(parents=True, exist_ok=True)
                (root / name).write_text(yamlfile.dump(body), encoding="utf-8")
        except OSError as error:
            raise Failure("cannot_write", f"{error.filename}: {error.strerror}.") from None

    def _add(self, workspace: Json, prefix: str, settings: Json) -> None:
        self.files[prefix + WORKSPACE_FILE] = {"name": workspace["name"]} | settings
        for kind, body in self._bodies(workspace):
            path = _unused(f"{prefix}{kind}/{_slug(body['name'])}", self._paths, "-")
            self.files[f"{path}.yaml"] = body

    def _bodies(self, workspace: Json) -> Iterator[tuple[str, Json]]:
        api = self.session.root.workspace(workspace["id"])
        stored = {
            kind: _by_name(f"{kind} of `{workspace['name']}`", list(api.items(f"/{kind}"))) for kind in KINDS
        }
        secrets = {one["connection_id"]: one["fields"] for one in api.items("/setup/secrets")}
        for one in stored["connections"]:
            body = escaped(
                {"name": one["name"], "kind": one["kind"], "config": syncfile.without_nulls(one["config"])}
            )
            for *parents, last in secrets[one["id"]]:
                part = body.setdefault("secret", {})
                for parent in parents:
                    part = part.setdefault(parent, {})
                part[last] = self._variable(workspace["name"], one["name"], last)
            yield "connections", {key: value for key, value in body.items() if value}
        for one in stored["channels"]:
            target = "to" if one["kind"] == "email" else "url"
            body = escaped({key: one[key] for key in ("name", "kind", "events", "enabled")})
            yield "channels", body | {target: self._variable(workspace["name"], one["name"], target)}
        choices = Choices(api, self.session.nameable)
        for one in stored["syncs"]:
            yield "syncs", escaped(syncfile.of_sync(one, stored["connections"], choices))

    def _variable(self, *parts: str) -> str:
        name = "_".join(map(_slug, parts)).replace("-", "_").upper()
        return "${" + _unused(f"_{name}" if name[0].isdigit() else name, self.variables, "_") + "}"
