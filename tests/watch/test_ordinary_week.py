"""An ordinary shop is left in peace."""

import random

import pytest

from app.watch import hourly
from tests.support.scenes import EVERY, mailable
from tests.support.shops import settled, subscribed
from tests.support.watching import DAY

CONTACTS, TICKS_A_DAY = 5000, 3
STAFF_EDITS = 10


@pytest.mark.shipping
async def test_a_week_of_an_ordinary_shop_raises_no_hold_and_no_alert(stack, watch):
    rng, shop, brevo = random.Random(14), stack.shop, stack.brevo
    await watch.channel()
    shop.seed_customers(CONTACTS, subscribed=1)
    sync = await stack.published(schedule=EVERY)
    await settled(stack)
    everyone = [(each["id"], each["email"].lower()) for each in shop.customers() if each["email"]]
    assert len(mailable(stack)) == len(everyone) > CONTACTS * 0.9
    # A value that the sync never wrote is staff's to set, so they edit only those with a first name.
    named = [(each, email) for each, email in everyone if shop.customer(each)["first_name"]]
    untouched, unsubscribed, lost_at_brevo = iter(rng.sample(named, len(named))), [], set()

    def leave():
        unsubscribed.append(next(untouched)[0])
        shop.update_customer(unsubscribed[-1], email_state="UNSUBSCRIBED")

    def opt_out_at_brevo():
        lost_at_brevo.add(email := next(untouched)[1])
        brevo.unsubscribe(email)

    changes = {
        shop.add_customer: 8,
        leave: 4,
        opt_out_at_brevo: 2,
        lambda: shop.delete_customer(next(untouched)[0]): 2,
        lambda: shop.update_customer(next(untouched)[0], first_name="Changed"): 2,
        lambda: shop.update_customer(next(untouched)[0], email=f"moved{rng.random()}@example.com"): 1,
        lambda: unsubscribed and shop.update_customer(unsubscribed.pop(0), email_state="SUBSCRIBED"): 1,
    }

    def edit_by_staff(number):
        email = next(untouched)[1]
        if number % 3 == 0:
            return brevo.edit_contact(email, {"FIRSTNAME": "By hand"})
        lost_at_brevo.add(email)
        return brevo.delete_contact(email) if number % 3 == 1 else brevo.unlist_contact(email, stack.list_id)

    for tick in range(7 * TICKS_A_DAY):
        for change in rng.choices(
            list(changes), list(changes.values()), k=CONTACTS // 100 // TICKS_A_DAY + 1
        ):
            change()
        if tick < STAFF_EDITS:
            edit_by_staff(tick)
        await stack.advance(DAY / TICKS_A_DAY)
        await hourly.run_due(stack.rt)
        await settled(stack)
    audit = (await stack.run(sync, "sweep"))["audit"]

    assert await watch.heard() == [] == await watch.admin("alerts")
    assert {run["status"] for run in await stack.every("/runs")} == {"succeeded"}
    assert audit["missing"] + audit["different"] == STAFF_EDITS
    assert mailable(stack) == set(subscribed(shop)) - lost_at_brevo
