"""Steps and observations that the end-to-end scenarios share."""

import pytest

from tests.support.shops import settled

EVERY = {"every_seconds": 900}
# Brevo takes fewer than 50 contacts one call at a time, and more as an import.
both_ways = pytest.mark.parametrize("crowd", [2, 55], ids=["singly", "imported"])


def short(gid):
    return gid.rpartition("/")[2]


def add_people(shop, name, count, **fields):
    """Their ids by address."""
    emails = [f"{name}{number}@example.com" for number in range(count)]
    return {email: shop.add_customer(email=email, **fields) for email in emails}


def mailable(stack, list_id=None):
    return set(stack.brevo.members(list_id or stack.list_id, mailable_only=True))


def listed(stack, list_id=None):
    return set(stack.brevo.members(list_id or stack.list_id))


def blocked(stack, flag="emailBlacklisted"):
    return {contact["email"] for contact in stack.brevo.contacts() if contact[flag]}


def written(stack, kind="contact"):
    return stack.brevo.writes(kind=kind, api_only=True)


def ever_mailable(stack):
    """Every address that was mailable straight after one of our writes."""
    return {write["email"] for write in written(stack) if write["after"] and write["after"]["mailable"]}


def orders(stack):
    return {order["id"]: order for order in stack.brevo.orders()}


def fired(stack):
    return [automation["order_id"] for automation in stack.brevo.automations()]


async def succeeds(stack, sync, kind="manual", **options):
    run = await stack.run(sync, kind, **options)
    assert run["status"] == "succeeded", run
    return run


async def approved(stack, run):
    assert run["status"] == "held", run
    run = await stack.finish(await stack.post(f"/runs/{run['id']}/approve"))
    assert run["status"] == "succeeded", run
    return run


async def succeeds_if_approved(stack, sync, kind="manual"):
    """For a change that is a mass change with a large crowd, and none with a small one."""
    run = await stack.run(sync, kind)
    assert run["status"] in ("succeeded", "held"), run
    return await approved(stack, run) if run["status"] == "held" else run


async def held_run(stack, sync):
    (run,) = await stack.runs(sync, status="held")
    return run


async def tick(stack, sync):
    """The next scheduled run of a sync on `EVERY`, once all that is due has ended."""
    await stack.advance(EVERY["every_seconds"])
    await settled(stack)
    return (await stack.runs(sync, kind="scheduled"))[0]


async def republish(stack, sync, **changes):
    rule = (await stack.sync(sync))["rule"] | changes
    response = await stack.api.patch(f"/syncs/{sync['id']}", json={"rule": rule})
    response.raise_for_status()
    await stack.publish(sync)
    await settled(stack)


async def abandoned_import(stack):
    """A sync and its people, whose import stays pending for ten minutes after its run was cancelled."""
    people = add_people(stack.shop, "person", 55)
    sync = await stack.published()
    stack.brevo.configure(import_seconds=600)
    run = await stack.start(sync)
    await stack.drain()
    await stack.post(f"/runs/{run['id']}/cancel")
    return sync, people


async def second_shop(stack):
    """Another shop of the workspace, and a rule's source that reads it."""
    shop = stack.sandbox.shopify.get("outlet")
    shop.configure(unlimited=True)
    secret = {"access_token": "shpat_outlet"}
    connection = await stack.connect("shopify", config={"shop": "outlet"}, secret=secret)
    return shop, {"connection_id": connection["id"], "stream": "customers"}


async def from_csv(stack, text, key="id"):
    """A rule's source that reads this file."""
    source = {"connection_id": (await stack.connect("csv"))["id"], "key": key}
    await upload(stack, source, text)
    return source


async def upload(stack, source, text):
    response = await stack.api.put(f"/connections/{source['connection_id']}/file", content=text.encode())
    assert response.is_success, response.text
