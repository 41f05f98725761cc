import pytest

from tests.support.stack import ok, refused
from tests.support.stores import chunked


async def file_path(stack, kind="csv"):
    return f"/connections/{await stack.connection_id(kind)}/file"


async def test_an_upload_answers_with_what_was_found_and_takes_options(stack):
    path, content = (
        await file_path(stack),
        "Customer ID\tJoined\tSize\n'07\t01/02/2026\t38\n".encode("utf-16"),
    )
    problem = refused(await stack.api.put(path, content=content), 422, "file_invalid")
    assert ("`dates` to dmy" in problem["detail"], problem["errors"][0]["field"]) == (True, "dates")
    options = {"dates": "dmy", "types": "size:text", "delimiter": "tab"}
    found = ok(await stack.api.put(path, content=content, params=options))
    assert (found["rows"], found["encoding"], found["delimiter"]) == (1, "utf-16", "\t")
    types = {column["name"]: column["type"] for column in found["columns"]}
    assert types == {"customer_id": "text", "joined": "date", "size": "text"}


async def test_a_file_that_was_sent_the_wrong_way_replaces_nothing_and_says_how(stack):
    path, content = await file_path(stack), b"id,plan\n1,free\n2,paid\n"
    ok(await stack.api.put(path, content=content))
    for mistake in (
        {"content": content.replace(b"\n", b"")},
        {"content": b"customers.csv"},
        {"files": {"file": ("customers.csv", content)}},
    ):
        problem = refused(await stack.api.put(path, **mistake), 422, "file_invalid")
        assert "--data-binary @FILE" in problem["detail"]
    fields = await stack.post(path.removesuffix("file") + "fields", end="source", options={"key": "id"})
    assert [field["name"] for field in fields["items"]] == ["id", "plan"]


async def test_a_connection_says_whether_it_has_a_file_and_which(stack):
    path = await file_path(stack)
    connection = path.removesuffix("/file")
    empty = (await stack.post(f"{connection}/check"))["details"]
    assert (empty["checked"], "file" in empty) == ("It has no file yet.", False)
    ok(await stack.api.put(path, content=b"id\n1\n2\n", params={"name": "Café.csv"}))
    for shown in (ok(await stack.api.get(connection)), await stack.post(f"{connection}/check")):
        assert (shown["details"]["file"]["name"], shown["details"]["file"]["rows"]) == ("Café.csv", 2)
        assert "warning" not in shown["details"]


async def test_a_wrong_option_is_named(stack):
    path = await file_path(stack)
    wrong = [("encoding", name) for name in ("klingon", "zlib", "idna", "undefined", "utf-16")]
    wrong += [("timezone", "../etc"), ("types", "id:money"), ("types", "x:text"), ("colour", "red")]
    for name, value in wrong:
        problem = refused(await stack.api.put(path, content=b"id\n1\n", params={name: value}), 422)
        assert [cause["field"] for cause in problem["errors"]] == [name]


@pytest.mark.settings(max_upload_bytes=2_000_000)
async def test_a_file_is_taken_up_to_the_limit_even_without_a_length(stack):
    path, row = await file_path(stack), b"x" * 999 + b"\n"
    assert ok(await stack.api.put(path, content=chunked(b"id\n" + row * 1999)))["rows"] == 1999
    refused(await stack.api.put(path, content=chunked(b"id\n" + row * 2000)), 413)


async def test_only_an_editor_of_a_csv_connection_can_upload(stack):
    path = await file_path(stack)
    refused(await (await stack.as_role("viewer")).put(path, content=b"id\n1\n"), 403)
    refused(await (await stack.new_workspace()).api.put(path, content=b"id\n1\n"), 404)
    refused(await stack.api.put(await file_path(stack, "brevo"), content=b"id\n1\n"), 409, "no_file")


async def test_preview_says_why_a_column_of_words_is_no_consent(stack):
    ok(await stack.api.put(await file_path(stack), content="id,email,status\n1,a@example.com,subscribed\n"))
    source = {"connection_id": await stack.connection_id("csv"), "key": "id"}
    for consent, warnings in (("status", ["consent_not_boolean"]), ("status == 'subscribed'", [])):
        sync = await stack.create_sync(source=source, consent=consent, mapping={"email": "email"})
        preview = await stack.post(f"/syncs/{sync['id']}/preview")
        assert [warning["code"] for warning in preview["warnings"]] == warnings


@pytest.mark.parametrize("consent", ["accepts_email_marketing", "accepts_email_marketing == 'yes'"])
async def test_a_shop_export_reaches_brevo_and_a_later_no_is_carried(stack, consent):
    export = (
        "Customer ID,Email,Accepts Email Marketing,Total Spent\n"
        "'91,one@example.com,yes,1000.00\n'92,two@example.com,yes,200.00\n"
        "'93,three@example.com,yes,99.00\n'94,four@example.com,no,500.00\n"
    )
    path = await file_path(stack)
    ok(await stack.api.put(path, content=export))
    source = {"connection_id": await stack.connection_id("csv"), "key": "customer_id"}
    sync = await stack.published(
        source=source, consent=consent, filter="total_spent > 100", mapping={"email": "email"}
    )
    await stack.run(sync)
    assert sorted(stack.brevo.members(stack.list_id)) == ["one@example.com", "two@example.com"]

    ok(await stack.api.put(path, content=export.replace("yes,200", "no,200")))
    assert (await stack.run(sync))["counts"]["withdrawn"] == 1
    assert stack.brevo.members(stack.list_id) == ["one@example.com"]
