"""One system's entry in the registry."""

from collections.abc import AsyncIterable, Awaitable, Callable, Mapping
from dataclasses import dataclass, field
from typing import Any

from pydantic import BaseModel, ConfigDict, SecretStr
from pydantic_core import to_jsonable_python

from app.contract.destination import Destination
from app.contract.link import Link
from app.contract.records import Json
from app.contract.source import Source
from app.contract.upload import Upload, UploadOptions
from app.core.clock import Clock
from app.core.outbound import Outbound
from app.core.settings import Settings, SettingsGroup


class Model(BaseModel):
    """A connection's `config` or `secret`. Its JSON Schema is what a frontend draws its form from."""

    model_config = ConfigDict(extra="forbid", frozen=True, hide_input_in_errors=True)

    def revealed(self) -> Json:
        """As JSON, for storing. `model_dump` would give a `SecretStr` as asterisks."""
        return to_jsonable_python(_revealed(self.model_dump()))


def _revealed(value: object) -> object:
    if isinstance(value, dict):
        return {name: _revealed(item) for name, item in value.items()}
    if isinstance(value, list | tuple):
        return [_revealed(item) for item in value]
    return value.get_secret_value() if isinstance(value, SecretStr) else value


class Options(Model):
    """A rule's `source` or `destination`, less `connection_id`."""

    def place(self) -> Json:
        """The options that say which records these are, or where they go. Another place starts afresh."""
        return self.model_dump(mode="json")


@dataclass(frozen=True, slots=True)
class Account:
    # Stays the same for every secret of one account. It is part of a publication's digest.
    identity: str
    # For people. Like `details` (a currency, the granted scopes) it is stored and shown in the clear.
    label: str
    details: dict[str, Json] = field(default_factory=dict)


@dataclass(frozen=True, slots=True)
class Hook:
    """An incoming webhook. Header names are in lower case."""

    headers: Mapping[str, str]
    body: bytes


class HookRefused(Exception):
    """401 for a bad signature, 422 for a signed body that cannot be used."""

    def __init__(self, status: int, message: str) -> None:
        super().__init__(message)
        self.status = status


@dataclass(frozen=True, slots=True)
class Notice:
    """What a verified webhook asks of us. An empty one is acknowledged and ignored."""

    # The sender's id for this delivery. A second one with the same id is dropped.
    id: str | None = None
    # (place, record id): fetch it afresh, in every sync whose source options have that `place()`.
    changed: tuple[tuple[Json, str], ...] = ()
    # Emails to erase, and emails whose owners asked what we hold on them.
    erase: tuple[str, ...] = ()
    disclose: tuple[str, ...] = ()
    # (place, record id): these records are the erased person's, under whichever address they were written.
    theirs: tuple[tuple[Json, str], ...] = ()
    # Access may have been taken away; all that came through this connection is to be forgotten.
    revoked: bool = False
    forget: bool = False
    # New data was stored: run the syncs that read this connection soon.
    wake: bool = False


@dataclass(frozen=True, slots=True)
class Install:
    """Getting a connection's secret by sending its owner to the vendor for approval (OAuth)."""

    # (settings, config, redirect URI, state): where to send the browser. `Stop` if the operator has no app.
    start: Callable[[Settings, Any, str, str], str]
    # Verifies the callback's query and returns the secret, or raises `HookRefused` or a `Fault`.
    # The caller has checked `query["state"]`, and passes the config that it was issued for.
    finish: Callable[[Settings, Outbound, Clock, Any, Mapping[str, str]], Awaitable[dict[str, Json]]]
    # The config of the account that a query signed by the vendor names, or `HookRefused`. The vendor sends
    # one with the callback, and when it starts an install itself.
    verify_query: Callable[[Settings, Clock, Mapping[str, str]], Model]
    # The same for a webhook to the one address that the app has for all accounts.
    verify_hook: Callable[[Settings, Hook], Model]
    # Whether installing the app again on its account makes this secret useless.
    ends_on_reinstall: Callable[[Any], bool]


@dataclass(frozen=True, slots=True)
class Connector:
    kind: str
    title: str
    config: type[Model]
    secret: type[Model]
    # The live check. It raises a `Fault` that names the cause.
    identify: Callable[[Link[Any, Any]], Awaitable[Account]]
    # The operator's settings for this vendor. `link.settings.of(...)` gives their values.
    settings: type[SettingsGroup] | None = None
    source_options: type[Options] | None = None
    # The third argument names the fields that the rule uses. None means all of them.
    source: Callable[[Link[Any, Any], Any, frozenset[str] | None], Source] | None = None
    # Whether an id names the same record in every sync that reads one account and `place()`, at any time.
    # An erasure follows such ids from sync to sync. Two queries, or two files, may each have their own id 1.
    shares_ids: bool = False
    destination_options: type[Options] | None = None
    destination: Callable[[Link[Any, Any], Any], Destination] | None = None
    receive: Callable[[Link[Any, Any], Hook], Awaitable[Notice]] | None = None
    # Replaces the connection's file, or raises `Invalid` and changes nothing.
    upload: Callable[[Link[Any, Any], AsyncIterable[bytes], UploadOptions], Awaitable[Upload]] | None = None
    # Removes all that `Link.store` holds on this email address, and returns how many records that was.
    erase: Callable[[Link[Any, Any], str], Awaitable[int]] | None = None
    # The records that `erase` would remove, by field.
    disclose: Callable[[Link[Any, Any], str], Awaitable[list[dict[str, Json]]]] | None = None
    install: Install | None = None
    # What a check that a person asks for adds to `Account.details`: `checked`, and perhaps a `warning`.
    examine: Callable[[Link[Any, Any]], Awaitable[dict[str, Json]]] | None = None
    # (config, secret): who would be sent the secret. An edit that changes it must give the secret again.
    # Without it, every change of the config must.
    recipient: Callable[[Any, Any], object] | None = None
    # Choices in the account that a frontend offers, by name (`lists`, `attributes`).
    catalogs: Mapping[str, Callable[[Link[Any, Any]], Awaitable[list[dict[str, Json]]]]] = field(
        default_factory=dict
    )
