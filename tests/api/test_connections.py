import jsonschema

from tests.support.stack import BREVO_KEY, ok, refused
from tests.support.warehouse import warehouse  # noqa: F401

SHOP = {"kind": "shopify", "name": "Shop", "config": {"shop": "acme"}}


async def test_a_secret_is_never_returned_audited_or_stored_in_the_clear(stack):
    connection = await stack.connect("brevo")
    stored = await stack.rt.db.pool.fetchval("SELECT secret FROM connections")
    shown = [connection, await stack.get("/connections"), await stack.get("/audit-log")]
    assert BREVO_KEY not in str(shown) and BREVO_KEY.encode() not in stored


async def test_bad_input_names_its_field_and_stores_nothing(stack):
    for change, field in [
        ({"kind": "fax"}, "kind"),
        ({"config": {}}, "config.shop"),
        ({"secret": {"access_token": "shpat_acme", "pasword": "hunter2"}}, "secret.pasword"),
        ({"secret": {"access_token": "hunter2"}}, "secret"),
    ]:
        response = await stack.api.post("/connections", json=SHOP | change)
        assert refused(response, 422)["errors"][0]["field"].startswith(field)
        assert "hunter2" not in response.text
    assert (await stack.get("/connections"))["items"] == []


async def test_a_failed_change_keeps_the_working_secret(stack):
    path = f"/connections/{(await stack.connect('shopify'))['id']}"
    refused(await stack.api.patch(path, json={"name": "New", "secret": {"access_token": "wrong"}}), 422)
    assert (await stack.post(f"{path}/check"))["name"] == "shopify"


async def test_a_check_finds_a_revoked_key_and_a_rename_does_not_need_one(stack):
    path = f"/connections/{(await stack.connect('brevo'))['id']}"
    stack.brevo.revoke_key(BREVO_KEY)
    refused(await stack.api.post(f"{path}/check"), 422, "connection_invalid")
    assert ok(await stack.api.patch(path, json={"name": "Old"}))["name"] == "Old"


async def test_a_connection_goes_only_when_no_sync_uses_it(stack):
    sync = await stack.create_sync()
    path = f"/connections/{sync['rule']['destination']['connection_id']}"
    assert "`Test sync`" in refused(await stack.api.delete(path), 409, "connection_in_use")["detail"]
    ok(await stack.api.delete(f"/syncs/{sync['id']}"), 204)
    ok(await stack.api.delete(path), 204)
    refused(await stack.api.get(path), 404)


async def test_a_frontend_can_list_choices_and_the_fields_of_both_ends(stack):
    rule = await stack.rule()
    names = {}
    for end, options in rule.items():
        path = f"/connections/{options.pop('connection_id')}"
        fields = await stack.post(f"{path}/fields", end=end, options=options)
        names[end] = {field["name"] for field in fields["items"]}
    assert "total_spent" in names["source"] and "FIRSTNAME" in names["destination"]
    assert stack.list_id in [one["id"] for one in (await stack.get(f"{path}/lists"))["items"]]
    assert "FIRSTNAME" in [one["name"] for one in (await stack.get(f"{path}/attributes"))["items"]]
    refused(await stack.api.get(f"{path}/colours"), 404)
    refused(await stack.api.post(f"{path}/fields", json={"end": "source"}), 422)


async def test_connectors_describe_their_forms_as_json_schema(stack):
    connectors = {one["kind"]: one for one in ok(await stack.operator.get("/v1/connectors"))["items"]}
    jsonschema.validate({"stream": "customers"}, connectors["shopify"]["source"])
    assert connectors["shopify"]["destination"] is None
    assert connectors["brevo"]["secret"]["required"] == ["api_key"]


async def test_a_stored_header_is_not_sent_to_another_host(stack):
    url, secret = stack.sandbox.receiver_url("first"), {"headers": {"Authorization": "Bearer test"}}
    moved = {"config": {"url": f"{stack.url}/elsewhere"}}
    path = f"/connections/{(await stack.connect('http', config={'url': url}, secret=secret))['id']}"
    ok(await stack.api.patch(path, json={"config": {"url": stack.sandbox.receiver_url("second")}}))
    refused(await stack.api.patch(path, json=moved), 422, "secret_required")
    ok(await stack.api.patch(path, json=moved | {"secret": {}}))
    ok(await stack.api.patch(path, json={"config": {"url": url}}))


async def test_a_stored_password_or_token_is_not_sent_to_another_host(stack, warehouse):  # noqa: F811
    database = await stack.connect("postgres", config=warehouse.config, secret=warehouse.secret)
    path = f"/connections/{database['id']}"
    ok(await stack.api.patch(path, json={"config": warehouse.config | {"database": "postgres"}}))
    for change in ({"host": "localhost"}, {"port": stack.api.base_url.port}, {"sslmode": "disable"}):
        refused(
            await stack.api.patch(path, json={"config": warehouse.config | change}), 422, "secret_required"
        )
    path = f"/connections/{await stack.connection_id('shopify')}"
    refused(await stack.api.patch(path, json={"config": {"shop": "other"}}), 422, "secret_required")
