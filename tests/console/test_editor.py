from playwright.async_api import expect

from tests.support.stack import ok
from tests.support.warehouse import warehouse as warehouse


async def test_renaming_a_sync_keeps_its_rule_as_it_was_written(console, stack, warehouse):
    source = await stack.connect("postgres", config=warehouse.config, secret=warehouse.secret)
    endpoint = await stack.connect("http", config={"url": stack.sandbox.receiver_url("crm")})
    rule = {
        "source": {"connection_id": source["id"], "query": "SELECT 7 AS id,\r\n true AS paid", "key": ["id"]},
        "destination": {"connection_id": endpoint["id"]},
        "filter": "paid or\nid > 5\n",
        "mapping": {"plan": "'paid' if paid\nelse 'free'\n"},
    }
    sync = ok(await stack.api.post("/syncs", json={"name": "Plans", "rule": rule, "schedule": None}), 201)
    await stack.publish(sync)

    await console.sign_in()
    await console.visit(f"/syncs/{sync['id']}/edit")
    await expect(console.field("Filter")).to_have_value("paid or id > 5 ")
    await console.field("Name of the sync").fill("Renamed")
    await console.press("Save")
    await console.status_is("Healthy")
    saved = await stack.get(f"/syncs/{sync['id']}")
    assert (saved["name"], saved["state"], saved["rule"]) == ("Renamed", "active", sync["rule"])
