"""Every resource, by its module in this package, in the order of the OpenAPI document."""

from importlib import import_module

from fastapi import APIRouter

_RESOURCES = (
    "workspaces",
    "keys",
    "alerts",
    "channels",
    "audit",
    "connectors",
    "connections",
    "files",
    "syncs",
    "publishing",
    "previews",
    "runs",
    "progress",
    "records",
    "repairs",
    "hooks",
    "installs",
    "erasures",
    "health",
    "admin",
    "probes",
    "metrics",
    "docs",
)

ROUTERS: list[APIRouter] = [import_module(f"app.api.{name}").router for name in _RESOURCES]
