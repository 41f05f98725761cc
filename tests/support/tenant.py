"""A workspace with one of everything, and the OpenAPI document's operations, to be called against it."""

import json
import re
from dataclasses import dataclass
from functools import cache

from app.api.application import build_api
from app.api.spec.examples import DESTINATION_ID, SOURCE_ID

_LATE = ["pause_sync", "update_sync", "update_workspace"]
_LATE += ["delete_channel", "delete_sync", "delete_connection", "delete_workspace"]


@cache
def _document_text():
    return json.dumps(build_api().openapi())


def document():
    """A fresh copy, since Schemathesis changes the one that it is given."""
    return json.loads(_document_text())


@dataclass(frozen=True)
class Operation:
    id: str
    method: str
    path: str
    spec: dict

    @property
    def ids(self):
        """The path's parameters that name an object, apart from the workspace."""
        return [name for name in re.findall(r"{(\w+_id)}", self.path) if name != "workspace_id"]

    def examples(self):
        content = self.spec.get("requestBody", {}).get("content", {})
        return [one["value"] for media in content.values() for one in media.get("examples", {}).values()]

    async def call(self, client, ids, body=None):
        """With its first example by default, whose connections are replaced by those in `ids`."""
        body = next(iter(self.examples()), None) if body is None else body
        text = body if isinstance(body, str | None) else json.dumps(body)
        for example, name in ((SOURCE_ID, "source"), (DESTINATION_ID, "destination")):
            text = text and text.replace(example, ids[name])
        return await client.request(self.method, self.path.format(**ids), content=text)


def operations():
    """Those that would take away what others need come last."""
    found = [
        Operation(spec["operationId"], method.upper(), path, spec)
        for path, methods in document()["paths"].items()
        for method, spec in methods.items()
    ]
    return sorted(found, key=lambda one: _LATE.index(one.id) if one.id in _LATE else -1)


async def furnish(stack):
    """Returns a value for every path parameter. A route with a new one fails until it is added here."""
    stack.shop.add_customer()
    await stack.advance(2)
    sync = await stack.published()
    run = await stack.run(sync)
    channel = await stack.post("/channels", kind="webhook", url=stack.sandbox.receiver_url("channel"))
    alert = (
        "INSERT INTO alerts (workspace_id, kind, message) VALUES ($1, 'workspace_silent', '') RETURNING id"
    )
    return {
        "workspace_id": stack.workspace_id,
        "key_id": (await stack.post("/api-keys", name="Spare"))["id"],
        "alert_id": str(await stack.rt.db.pool.fetchval(alert, stack.workspace_id)),
        "channel_id": channel["id"],
        "connection_id": await stack.connection_id("brevo"),
        "source": await stack.connection_id("shopify"),
        "destination": await stack.connection_id("brevo"),
        "sync_id": sync["id"],
        "run_id": run["id"],
        "number": 1,
        "catalog": "lists",
        "kind": "webhook",
    }
