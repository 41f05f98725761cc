"""Which server, key and workspace a command works with, and finding things there by name."""

import os
import re
from collections.abc import Sequence
from dataclasses import dataclass
from difflib import get_close_matches
from functools import cached_property
from pathlib import Path
from uuid import UUID

import httpx
from platformdirs import user_data_path

from app.cli.choices import Choices, nameable
from app.cli.failure import Failure
from app.client import Api, Json, Refused, is_loopback

DEFAULT_URL = "http://127.0.0.1:8000"


def setting(name: str) -> str:
    return os.environ.get(f"SYNCWARD_{name}", "").strip()


def _server_url() -> str:
    given = setting("URL") or DEFAULT_URL
    try:
        url = httpx.URL(given)
        usable = url.scheme in ("http", "https") and url.host and (url.port or 0) < 65536
        if usable and not (url.userinfo or url.query or url.fragment):
            return given
    except (httpx.InvalidURL, ValueError):
        pass
    raise Failure("invalid_url", f"SYNCWARD_URL must look like {DEFAULT_URL}, with no user or query.")


def _operator_token() -> str:
    path = Path(setting("DATA_DIR") or user_data_path("syncward")).expanduser() / "admin_token"
    try:
        return setting("ADMIN_TOKEN") or path.read_text(errors="replace").strip()
    except OSError as error:
        raise Failure(
            "no_key",
            f"There is no key. Set SYNCWARD_API_KEY, or SYNCWARD_DATA_DIR as for `syncward serve` "
            f"({path}: {error.strerror}).",
        ) from None


def key_for(url: str) -> str:
    """The operator's token is picked up unasked, so it never leaves this machine."""
    if not setting("API_KEY") and not is_loopback(url):
        raise Failure("no_key", "Set SYNCWARD_API_KEY. The operator's token is sent only to a loopback URL.")
    key = setting("API_KEY") or _operator_token()
    if not re.fullmatch("[ -~]+", key):
        raise Failure("no_key", "The key is empty or holds a character that no key has. Copy it again.")
    return key


def open_api() -> Api:
    url = _server_url()
    return Api.at(url, key_for(url))


def pick(what: str, wanted: str, choices: Sequence[Json]) -> Json:
    """By id, or else by exact name. It never guesses."""
    found = [one for one in choices if one["id"] == wanted.lower()]
    found = found or [one for one in choices if one["name"] == wanted]
    if len(found) > 1:
        ids = ", ".join(one["id"] for one in found)
        raise Failure("ambiguous_name", f"{len(found)} {what}s are named `{wanted}`. Use an id: {ids}.")
    if not found:
        nearest = get_close_matches(wanted, [one["name"] for one in choices], n=1)
        hint = "".join(f" The nearest is `{name}`." for name in nearest)
        raise Failure("not_found", f"There is no {what} `{wanted}`.{hint}")
    return found[0]


@dataclass
class Session:
    root: Api
    chosen: str | None

    @cached_property
    def _own_workspace(self) -> str | None:
        own: str | None = self.root.get("/v1/me")["workspace_id"]
        return own

    @property
    def is_operator(self) -> bool:
        return not self._own_workspace

    @property
    def sees_all(self) -> bool:
        """The operator, with no workspace chosen."""
        return not (self.chosen or self._own_workspace)

    def workspaces(self) -> list[Json]:
        if self._own_workspace:
            return [self.root.get(f"/v1/workspaces/{self._own_workspace}")]
        return list(self.root.items("/v1/workspaces"))

    @cached_property
    def api(self) -> Api:
        if self.chosen:
            return self.root.workspace(pick("workspace", self.chosen, self.workspaces())["id"])
        if self._own_workspace:
            return self.root.workspace(self._own_workspace)
        match self.workspaces():
            case [only]:
                return self.root.workspace(only["id"])
            case []:
                advice = "There is no workspace yet. Make one with `syncward workspaces create NAME`."
            case _:
                advice = "There are several workspaces. Name one of `syncward workspaces` with --workspace."
        raise Failure("workspace_required", advice)

    @cached_property
    def connections(self) -> list[Json]:
        return list(self.api.items("/connections"))

    @cached_property
    def nameable(self) -> dict[str, list[str]]:
        return nameable(self.root.get("/v1/connectors")["items"])

    @cached_property
    def choices(self) -> Choices:
        return Choices(self.api, self.nameable)

    def by_id(self, collection: str, wanted: str) -> Json | None:
        try:
            identifier = UUID(wanted)
        except ValueError:
            return None
        try:
            found: Json = self.api.get(f"/{collection}/{identifier}")
        except Refused as error:
            if error.code != "not_found":
                raise
            return None
        return found

    def sync(self, wanted: str) -> Json:
        return (
            self.by_id("syncs", wanted)
            or self.sync_named(wanted)
            or pick("sync", wanted, list(self.api.items("/syncs")))
        )

    def sync_named(self, name: str) -> Json | None:
        found = list(self.api.items("/syncs", name=name))
        return pick("sync", name, found) if found else None
