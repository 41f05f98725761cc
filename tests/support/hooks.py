"""Webhooks to a `Stack`, signed as their senders sign them."""

import base64
import json
from uuid import uuid4

from app.core import signing

SHOP_SECRET = {"access_token": "shpat_acme", "webhook_secret": "secret-acme"}
PUSH_SECRET = "whsec_" + base64.b64encode(b"a synthetic secret for pushes").decode()


async def listening_shop(stack):
    """Makes the default Shopify connection able to verify webhooks, and returns its hook's path."""
    connection_id = await stack.connection_id("shopify")
    response = await stack.api.patch(f"/connections/{connection_id}", json={"secret": SHOP_SECRET})
    response.raise_for_status()
    return f"/v1/hooks/{connection_id}"


async def send(stack, path, message):
    return await stack.anonymous.post(path, headers=message["headers"], content=message["body"])


async def push_connection(stack):
    return (await stack.connect("push", secret={"signing_secret": PUSH_SECRET}))["id"]


async def push(stack, connection_id, records, delivery=None):
    body = json.dumps({"records": records}).encode()
    headers = signing.sign(PUSH_SECRET, delivery or str(uuid4()), stack.rt.clock.now(), body)
    return await send(stack, f"/v1/hooks/{connection_id}", {"headers": headers, "body": body})
