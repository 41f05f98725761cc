"""Alerts and notifications, as one workspace of a `Stack` sees them."""

from app.watch.notify import Notifier
from tests.support.stack import ok

HOUR, DAY = 3600, 86400


class Watching:
    def __init__(self, stack):
        self.stack = stack
        self.notifier = Notifier(stack.rt)

    def endpoint(self, name="customer"):
        return self.stack.sandbox.receiver.get(name)

    async def channel(self, name="customer", kind="webhook", **body):
        return await self.stack.post(
            "/channels", kind=kind, url=self.stack.sandbox.receiver_url(name), **body
        )

    async def flush(self):
        while await self.notifier.send_due():
            await self.notifier.idle()

    async def heard(self, name="customer"):
        """Send what is due, and give the type and the alert's kind of all that the endpoint has taken."""
        await self.flush()
        taken = [request["json"] for request in self.endpoint(name).requests() if request["status"] == 200]
        return [(event["type"], event["data"].get("kind")) for event in taken]

    async def alerts(self, state="open", **filters):
        return (await self.stack.get("/alerts", state=state, limit=200, **filters))["items"]

    async def kinds(self, **filters):
        return sorted(alert["kind"] for alert in await self.alerts(**filters))

    async def check(self, job):
        return ok(await self.stack.operator.post(f"/v1/admin/checks/{job}"), 200)

    async def admin(self, path, **params):
        return ok(await self.stack.operator.get(f"/v1/admin/{path}", params=params))["items"]

    async def deliveries(self, channel, **filters):
        return (await self.stack.get(f"/channels/{channel['id']}/deliveries", **filters))["items"]

    async def health(self, sync):
        return await self.stack.get(f"/syncs/{sync['id']}/health")
