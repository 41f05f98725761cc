"""Every resource, by its module in this package, in the order of the OpenAPI document."""

from importlib import import_module

from fastapi import APIRouter

_RESOURCES = (
    "tenancy.workspaces",
    "tenancy.keys",
    "running.alerts",
    "running.channels",
    "tenancy.audit",
    "tenancy.usage",
    "authoring.connectors",
    "authoring.connections",
    "authoring.files",
    "authoring.syncs",
    "authoring.publishing",
    "authoring.previews",
    "authoring.setups",
    "running.runs",
    "running.progress",
    "running.records",
    "running.repairs",
    "running.consents",
    "intake.hooks",
    "authoring.installs",
    "privacy.erasures",
    "running.health",
    "operations.admin",
    "operations.probes",
    "operations.metrics",
    "spec.docs",
)

ROUTERS: list[APIRouter] = [import_module(f"app.api.{name}").router for name in _RESOURCES]
