import re

from playwright.async_api import expect

from tests.support.shops import to_receiver
from tests.support.stack import ok

HEADER = "email,newsletter\n"


async def choose_file(console, name, text):
    await console.field("File").set_input_files(
        {"name": name, "mimeType": "text/csv", "buffer": text.encode()}
    )


async def test_a_refused_file_leaves_nothing_and_a_check_says_what_it_checked(console, stack):
    await console.sign_in()
    await console.press("Connections")
    await console.sees("No connections yet")
    await console.audit("connections-empty")
    await console.press("New connection")
    await console.field("Kind").select_option("csv")
    await choose_file(console, "empty.csv", "")
    await console.press("Check and save")
    await console.error_at("File", re.compile("empty"))
    await console.press("Cancel")
    assert await stack.every("/connections") == []

    await stack.connect("csv", name="Unfilled")
    await stack.connect(
        "http", name="Gone", config={"url": f"{stack.sandbox.receiver_url('crm')}/no/such/path"}
    )
    await console.page.reload()
    await console.press("Check Unfilled", "Check Gone")
    for text in ("Unfilled: .*no file", "Gone: .*404"):
        await expect(console.page.locator("#toasts .warn").filter(has_text=re.compile(text))).to_be_visible()

    await console.press("Replace file Unfilled")
    await choose_file(console, "days.csv", "id,joined\n1,03/04/2026\n2,05/06/2026\n")
    await console.press("Upload")
    await expect(console.page.locator("dialog .error, #toasts .info").first).to_contain_text(
        re.compile("day first", re.I)
    )
    await expect(console.page.locator("body")).not_to_contain_text("?dates")


async def test_rejected_rows_stay_listed_until_a_corrected_file_replaces_them(console, stack):
    file = await stack.connection_id("csv")
    bad = "".join(f"broken{n}@example,yes\n" for n in range(11)) + "=cmd@,yes\n"
    ok(
        await stack.api.put(
            f"/connections/{file}/file?name=fair.csv", content=f"{HEADER}ok@example.com,yes\n{bad}"
        )
    )
    sync = await stack.published(
        source={"connection_id": file, "key": "email"}, consent="newsletter == 'yes'"
    )
    await stack.run(sync)
    again = await stack.run(sync, from_start=True)
    rejected = console.card("Rejected records").locator("tbody tr")

    await console.sign_in()
    await console.visit(f"/runs/{again['id']}")
    await expect(rejected).to_have_count(12)
    await console.press("Test sync")
    await console.sees("fair.csv, 13 rows")
    await expect(rejected).to_have_count(12)
    await expect(rejected.filter(has_text="broken3@")).to_contain_text(re.compile("address|email"))
    await console.field("Email or source id").fill("broken3@example")
    await console.press("Look up")
    await expect(console.page.locator(".answer .badge")).to_have_text("Rejected")
    await console.audit("sync-rejected")

    await console.press("Records")
    await expect(console.rows).to_have_count(1)
    await console.field("Show").select_option("rejected")
    await expect(console.rows).to_have_count(12)
    await console.audit("records")
    assert len((await console.download()).splitlines()) == 1 + 12

    await console.press("Test sync", "Edit", "Replace file")
    await choose_file(console, "corrected.csv", f"{HEADER}ok@example.com,yes\nfixed@example.com,yes\n")
    await console.press("Upload")
    await console.sees("corrected.csv, 2 rows")
    await stack.run(sync)
    await stack.run(sync, "sweep")
    await console.press("Cancel")
    await console.sees("Recent runs")
    await expect(rejected).to_have_count(0)
    assert sorted(stack.brevo.members(stack.list_id)) == ["fixed@example.com", "ok@example.com"]
    assert len(await stack.every("/connections", kind="csv")) == 1


async def test_a_large_number_is_shown_exactly(console, stack):
    file = await stack.connection_id("csv")
    ok(await stack.api.put(f"/connections/{file}/file", content="id\n1\n"))
    sync, _ = await to_receiver(
        stack, source={"connection_id": file, "key": "id"}, mapping={"n": "9007199254740993"}
    )
    await console.sign_in()
    await console.visit(f"/syncs/{sync['id']}/preview")
    await expect(console.page.locator(".pairs dd")).to_have_text("9007199254740993")


async def test_a_row_without_a_key_is_found_by_its_email(console, stack):
    file = await stack.connection_id("csv")
    rows = "id,email,newsletter\n1,ok@example.com,yes\n,keyless@example.com,yes\n2,not@valid,yes\n"
    ok(await stack.api.put(f"/connections/{file}/file", content=rows))
    await stack.run(
        await stack.published(source={"connection_id": file, "key": "id"}, consent="newsletter == 'yes'")
    )
    await console.sign_in()
    await console.press("Test sync")
    for email, why in [("keyless@example.com", "key"), ("not@valid", "not a valid email")]:
        await console.field("Email or source id").fill(email)
        await console.press("Look up")
        await expect(console.page.locator(".answer")).to_contain_text(re.compile(f"^Rejected.*{why}"))
