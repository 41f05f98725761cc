import asyncio

from app.db.erased import email_hasher
from tests.support.hooks import push, push_connection
from tests.support.shops import to_receiver
from tests.support.stack import ok, refused

SPENDING = {"email": "email", "TOTAL_SPENT": "total_spent"}


def publish(stack, sync, digest):
    return stack.api.post(f"/syncs/{sync['id']}/publish", json={"digest": digest})


async def edit(stack, sync, **parts):
    return ok(await stack.api.patch(f"/syncs/{sync['id']}", json={"rule": await stack.rule(**parts)}))


async def test_preview_shows_each_records_fate_and_writes_nothing(stack):
    stack.shop.seed_customers(120)
    preview = await stack.preview(await stack.create_sync(filter="first_name < 'M'"))
    counts = preview["counts"]
    assert (counts["total"], counts["read"], len(preview["sample"])) == (120, 50, 50)
    assert counts["delivered"] and counts["filtered"] and counts["refused"]
    for record in preview["sample"]:
        assert record["payload"] if record["outcome"] == "delivered" else record["reason"]
    assert preview["publishable"] and preview["rule"]["mapping"]["email"] == "email"
    assert stack.brevo.writes(api_only=True) == []


async def test_publishing_creates_the_attribute_that_preview_said_was_missing(stack):
    stack.shop.add_customer(email="one@example.com")
    sync = await stack.create_sync(mapping=SPENDING)
    assert "TOTAL_SPENT" in str((await stack.preview(sync))["warnings"])
    await stack.publish(sync)
    assert "TOTAL_SPENT" not in str((await stack.preview(sync))["warnings"])


async def test_only_a_previewed_and_current_digest_is_published(stack):
    sync, twin = await stack.create_sync(), await stack.create_sync()
    digest = (await stack.preview(sync))["digest"]
    refused(await publish(stack, twin, digest), 409, "digest_not_previewed")
    await edit(stack, sync, filter="orders_count > 0")
    refused(await publish(stack, sync, digest), 409, "digest_stale")
    assert (await stack.sync(sync))["state"] == "draft"


async def test_another_account_voids_a_preview_and_another_key_of_the_same_does_not(stack):
    sync = await stack.create_sync()
    digest = (await stack.preview(sync))["digest"]
    path = f"/connections/{sync['rule']['destination']['connection_id']}"
    stack.sandbox.brevo.get("another-account")
    ok(await stack.api.patch(path, json={"secret": {"api_key": "another-account"}}))
    refused(await publish(stack, sync, digest), 409, "digest_stale")
    stack.brevo.add_key("second-key")
    ok(await stack.api.patch(path, json={"secret": {"api_key": "second-key"}}))
    ok(await publish(stack, sync, digest))


async def test_a_blocker_prevents_publishing_until_a_preview_finds_it_gone(stack):
    stack.shop.add_customer()
    sync = await stack.create_sync()
    stack.shop.fault("scope_withdrawn", times=None)
    preview = await stack.preview(sync)
    assert not preview["publishable"] and preview["warnings"][0]["blocking"]
    refused(await publish(stack, sync, preview["digest"]), 409, "preview_blocked")
    stack.shop.clear_faults()
    assert (await stack.publish(sync))["state"] == "active"


async def test_publishing_twice_makes_one_version_and_changes_nothing(stack):
    sync = await stack.create_sync(schedule={"every_seconds": 900})
    digest = (await stack.preview(sync))["digest"]
    first, second = await asyncio.gather(publish(stack, sync, digest), publish(stack, sync, digest))
    assert ok(first) == ok(second)
    assert len((await stack.get("/audit-log", action="sync.published"))["items"]) == 1


async def test_a_paused_sync_resumes_under_its_version(stack):
    sync = await stack.published()
    paused = await stack.post(f"/syncs/{sync['id']}/pause")
    assert (paused["state"], paused["pause_reason"]) == ("paused", "person")
    refused(await stack.api.post(f"/syncs/{sync['id']}/runs"), 409, "sync_not_active")
    resumed = ok(await publish(stack, sync, sync["digest"]))
    assert (resumed["state"], resumed["version"], resumed["pause_reason"]) == ("active", 1, None)


async def test_publishing_warns_until_the_workspace_has_a_channel(stack):
    sync = await stack.published()
    assert [warning["code"] for warning in sync["warnings"]] == ["no_channel"]
    await stack.post("/channels", kind="webhook", url=stack.sandbox.receiver_url("alerts"))
    assert (await stack.publish(sync))["warnings"] == []


async def test_old_previews_are_dropped_and_the_published_one_is_kept(stack):
    sync = await stack.published()
    for number in range(6):
        await stack.preview(await edit(stack, sync, filter=f"orders_count > {number}"))
    assert await stack.rt.db.pool.fetchval("SELECT count(*) FROM previews") == 6
    await edit(stack, sync)
    assert ok(await publish(stack, sync, sync["digest"]))["version"] == 1


async def test_versions_can_be_compared_and_restored(stack):
    sync = await stack.published()
    path = f"/syncs/{sync['id']}"
    await edit(stack, sync, filter="orders_count > 0")
    change = {"changes": [{"path": "filter", "before": None, "after": "orders_count > 0"}]}
    assert await stack.get(f"{path}/diff") == change
    await stack.publish(sync)
    assert await stack.get(f"{path}/diff", **{"from": 1, "to": 2}) == change
    assert (await stack.post(f"{path}/versions/1/restore"))["state"] == "draft"
    again = await stack.publish(sync)
    assert (again["version"], again["digest"]) == (3, sync["digest"])
    page = await stack.get(f"{path}/versions", limit=2)
    rest = await stack.get(f"{path}/versions", cursor=page["next_cursor"])
    assert [version["number"] for version in page["items"] + rest["items"]] == [3, 2, 1]
    refused(await stack.api.get(f"{path}/versions/4"), 404)


async def test_the_audit_log_says_who_published(stack):
    sync, editor = await stack.create_sync(), await stack.as_role("editor")
    ok(
        await editor.post(
            f"/syncs/{sync['id']}/publish", json={"digest": (await stack.preview(sync))["digest"]}
        )
    )
    entries = (await stack.get("/audit-log", subject_id=sync["id"]))["items"]
    assert [(entry["action"], entry["actor"]) for entry in entries] == [
        ("sync.published", "editor"),
        ("sync.created", "First owner key"),
    ]


async def test_a_changed_attribute_type_needs_a_new_version_of_the_same_rule(stack):
    stack.brevo.create_attribute("TOTAL_SPENT", "text")
    sync = await stack.published(mapping=SPENDING)
    await stack.rt.db.pool.execute(
        """UPDATE versions SET destination_schema = '{"TOTAL_SPENT": {"type": "float"}}'"""
    )
    again = await stack.publish(sync)
    assert (again["version"], again["digest"]) == (2, sync["digest"])


async def test_preview_shows_nothing_of_an_erased_person(stack):
    stack.shop.add_customer(email="gone@example.com")
    email_hash = email_hasher(await stack.rt.vault(stack.workspace_id))("gone@example.com")
    await stack.rt.db.pool.execute("INSERT INTO erasures VALUES ($1, $2)", stack.workspace_id, email_hash)
    [record] = (await stack.preview(await stack.create_sync()))["sample"]
    assert (record["id"], record["outcome"], record["payload"]) == ("(erased)", "refused", None)


async def test_orders_and_products_publish_with_their_default_mappings(stack):
    stack.brevo.activate_ecommerce("USD")
    stack.shop.seed_customers(3)
    stack.shop.seed_products(3)
    stack.shop.seed_orders(3)
    for stream in ("orders", "products"):
        sync = await stack.create_sync(stream)
        assert (await stack.preview(sync))["counts"]["delivered"]
        assert (await stack.publish(sync))["state"] == "active"


async def test_preview_warns_of_a_filter_that_passes_nothing(stack):
    stack.shop.add_customer(tags=["vip"])
    stack.shop.add_customer()
    for text, codes in (
        ("'gold' in tags", ["value_not_in_sample", "filter_passes_nothing"]),
        ("'vip' in tags", []),
    ):
        preview = await stack.preview(await stack.create_sync(filter=text))
        assert [each["code"] for each in preview["warnings"] if each["field"] == "rule.filter"] == codes
        assert preview["publishable"]


async def test_a_misspelt_part_of_a_field_whose_parts_are_fixed_is_refused(stack):
    stack.brevo.activate_ecommerce("USD")
    for text, name, nearest in (
        ("billing.contry != 'IT'", "billing.contry", "country"),
        ("shipping['postcode'] | default('') != '1'", "shipping.postcode", "post_code"),
        ("lines[-1].skus != 'A'", "lines.skus", "sku"),
        ("(lines | first).titel != 'A'", "lines.titel", "title"),
        ("'A' not in lines | map(attribute='SKu')", "lines.SKu", None),
        ("lines | sum('quantiy') < 9", "lines.quantiy", "quantity"),
    ):
        body = {"name": "Orders", "rule": await stack.rule("orders", filter=text)}
        [cause] = refused(await stack.api.post("/syncs", json=body), 422, "unknown_field")["errors"]
        hint = f" The nearest is `{nearest}`." if nearest else ""
        assert cause == {"field": "rule.filter", "message": f"The source has no field `{name}`.{hint}"}
    await stack.published("orders", filter="billing.country != 'IT' and lines | join(',', 'sku')")
    await stack.published("products", filter="variants[0].url and variants | map(attribute=none)")


async def test_preview_warns_of_a_part_that_no_record_of_the_sample_has(stack):
    source = {"connection_id": await push_connection(stack), "key": "id"}
    plans = [{"tier": "gold", "extras": [{"name": "fax"}]}, {"seats": 2}, None]
    ok(await push(stack, source["connection_id"], [{"id": n, "plan": plan} for n, plan in enumerate(plans)]))
    mapping = {"a": "plan.seats", "b": "plan.teir.x", "c": "plan.extras | join(attribute='nme')"}
    sync, _ = await to_receiver(stack, source=source, mapping=mapping)
    warnings = [w for w in (await stack.preview(sync))["warnings"] if w["code"] == "field_not_in_sample"]
    assert {each["field"]: each["message"].split("`")[1::2] for each in warnings} == {
        "rule.mapping.b": ["plan.teir", "tier"],
        "rule.mapping.c": ["plan.extras.nme", "name"],
    }
