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


async def test_an_edit_survives_leaving_and_somebody_elses_save(console, stack):
    sync = await stack.published()
    other_list = stack.brevo.create_list("Regulars")
    await console.sign_in()
    await console.press("Test sync", "Edit")
    await console.sees("The destination's fields")
    await console.field("Filter").fill("orders_count > 1")
    await console.press("Connections")
    await console.sees("Your changes are not saved")
    await console.page.go_back()
    await console.sees("These are your unsaved changes")
    await console.press("Cancel", "Keep editing")
    await expect(console.field("Filter")).to_have_value("orders_count > 1")

    theirs = sync["rule"] | {"destination": sync["rule"]["destination"] | {"list_id": other_list}}
    ok(await stack.api.patch(f"/syncs/{sync['id']}", json={"name": "Theirs", "rule": theirs}))
    await console.press("Save")
    await expect(console.row("Destination: list")).to_contain_text("CustomersRegulars")
    await console.audit("editor-conflict")
    await console.press("Save both")
    await console.sees("Changes since the last version")
    saved = await stack.sync(sync)
    assert (saved["name"], saved["rule"]) == ("Theirs", theirs | {"filter": "orders_count > 1"})

    await console.press("Edit")
    await console.field("Filter").fill("orders_count > 2")
    await console.press("Cancel", "Discard", "Edit")
    await expect(console.field("Filter")).to_have_value("orders_count > 1")
