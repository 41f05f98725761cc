"""The registry. Every connector, ours too, is an entry point in the group `syncward.connectors`."""

from functools import cache
from importlib.metadata import entry_points

from app.contract import Connector
from app.core.settings import SettingsGroup


@cache
def registered() -> dict[str, Connector]:
    found: list[Connector] = [entry.load() for entry in entry_points(group="syncward.connectors")]
    return {connector.kind: connector for connector in sorted(found, key=lambda c: c.kind)}


def settings_groups() -> list[type[SettingsGroup]]:
    return [connector.settings for connector in registered().values() if connector.settings]
