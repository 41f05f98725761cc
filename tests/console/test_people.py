import re

from playwright.async_api import expect

from tests.support.hooks import listening_shop, send
from tests.support.stack import ok

ANN = "ann@example.com"


async def test_a_person_is_traced_disclosed_erased_and_let_back_in(console, stack):
    hook = await listening_shop(stack)
    ann = stack.shop.add_customer(email=ANN)
    sync = await stack.published(name="Newsletter")
    await stack.run(sync)
    stack.shop.update_customer(ann, email_state="UNSUBSCRIBED")
    await stack.run(sync)
    ok(await send(stack, hook, stack.shop.webhook("customers/data_request", ann)))

    await console.sign_in()
    await console.press("People")
    await console.field("Email").fill("nobody")
    await console.press("Look up")
    await console.error_at("Email", "This is not in the right form.")
    await console.press(f"Open {ANN}")
    for event in ("Put on the list", "Blocked"):
        await expect(console.row(event).first).to_contain_text(re.compile("Newsletter.*version 1"))
    assert "ann" not in console.page.url.partition("#")[2]
    await console.press("Show what is held")
    await expect(console.row("Withdrawn")).to_contain_text("Newsletter")
    await console.audit("person")
    assert ANN in await console.download()

    await console.press("Erase")
    await expect(console.fact("Records", within=console.dialog)).to_have_text("1")
    await console.audit("person-erase")
    await console.press("Erase this person")
    await console.sees("1 record and 0 stored rows are gone", "No sync has listed")
    assert (await stack.post(f"/syncs/{sync['id']}/records/lookup", email=ANN))["erased"]
    await console.press("Show what is held", "Let them back in", "Lift the erasure")
    await console.sees("The erasure is lifted")
    assert not (await stack.post(f"/syncs/{sync['id']}/records/lookup", email=ANN))["erased"]
