"""Faults in the data and edits of the rule: none blocks anybody for good, and none mails a no."""

import pytest

from tests.support.scenes import (
    EVERY,
    approved,
    blocked,
    ever_mailable,
    from_csv,
    held_run,
    listed,
    mailable,
    republish,
    succeeds,
    tick,
    upload,
)
from tests.support.shops import settled

MAPPING = {"email": "email"}
RESUBSCRIBE = {"resubscribe": "on_new_consent"}
ANN = "ann@example.com"


def emails(numbers):
    return {f"p{number}@example.com" for number in numbers}


@pytest.fixture
async def table(stack, warehouse):
    """Makes a sync of the table `t`: so many rows, with these columns beside `id` and `email`."""

    async def published(count, columns, consent, query="SELECT * FROM t", **parts):
        await warehouse.db.execute(
            f"CREATE TABLE t AS SELECT n AS id, 'p' || n || '@example.com' AS email, {columns} "
            f"FROM generate_series(1, {count}) n"
        )
        connection = await stack.connect("postgres", config=warehouse.config, secret=warehouse.secret)
        source = {"connection_id": connection["id"], "query": query, "key": "id"}
        sync = await stack.published(source=source, consent=consent, **{"mapping": MAPPING} | parts)
        await succeeds(stack, sync)
        return sync

    return published


async def alerts(stack):
    return {alert["kind"] for alert in await stack.every("/alerts", state="open")}


async def history(stack, email):
    return [item["event"] for item in (await stack.post("/consents/history", email=email))["items"]]


@pytest.mark.parametrize("answer", ["approve", "cancel"])
async def test_a_column_that_is_null_for_one_run_is_held_and_blocks_nobody(stack, table, warehouse, answer):
    sync = await table(500, "true AS ok", "ok")
    await warehouse.db.execute("UPDATE t SET ok = NULL")
    run = await stack.run(sync)
    assert (run["status"], run["hold"]["would_remove"], len(listed(stack))) == ("held", 500, 500)
    await stack.finish(await stack.post(f"/runs/{run['id']}/{answer}"))
    assert (len(listed(stack)), blocked(stack)) == (0 if answer == "approve" else 500, set())
    await warehouse.db.execute("UPDATE t SET ok = true")
    await succeeds(stack, sync)
    assert mailable(stack) == emails(range(1, 501))
    assert (await stack.get(f"/syncs/{sync['id']}/health"))["status"] == "healthy"


async def test_a_column_that_is_false_for_one_run_blocks_and_an_approval_undoes_it(stack, table, warehouse):
    sync = await table(120, "true AS ok", "ok")
    await warehouse.db.execute("UPDATE t SET ok = false")
    await succeeds(stack, sync)
    assert (len(blocked(stack)), listed(stack), await alerts(stack)) == (120, set(), {"mass_withdrawal"})
    stack.brevo.complain("p7@example.com")
    await warehouse.db.execute("UPDATE t SET ok = true")
    run = await stack.run(sync)
    assert (run["hold"]["would_unblock"], len(blocked(stack))) == (120, 120)
    await approved(stack, run)
    assert (mailable(stack), blocked(stack)) == (emails(range(1, 121)) - emails([7]), emails([7]))
    assert {"listed", "unlisted", "blocked", "unblocked"} <= set(await history(stack, "p1@example.com"))
    assert "opted_out_at_destination" in await history(stack, "p7@example.com")


@pytest.mark.parametrize("consent", ["not gone", "gone != true", "not (gone or id < 0)", "gone == false"])
async def test_null_is_no_yes_under_a_negation(stack, table, warehouse, consent):
    sync = await table(6, "n > 3 AS gone", consent)
    await warehouse.db.execute("UPDATE t SET gone = NULL")
    await succeeds(stack, sync)
    assert (ever_mailable(stack), blocked(stack)) == (emails([1, 2, 3]), set())


async def test_a_build_that_empties_the_column_of_those_who_left_is_held(stack, table, warehouse):
    sync = await table(3000, "CASE WHEN n <= 200 THEN now() END AS left_at", "left_at is null")
    await warehouse.db.execute("UPDATE t SET left_at = NULL")
    run = await stack.run(sync)
    assert (run["status"], run["hold"]["would_unblock"]) == ("held", 200)
    assert mailable(stack) == emails(range(201, 3001))


async def test_an_edit_that_passes_nobody_is_held_and_blocks_nobody(stack, table, warehouse):
    sync = await table(30, "true AS ok", "ok")
    await republish(stack, sync, consent="not ok")
    await approved(stack, await held_run(stack, sync))
    await succeeds(stack, sync, "sweep")
    assert (listed(stack), blocked(stack)) == (set(), set())
    await republish(stack, sync, consent="ok")
    assert mailable(stack) == emails(range(1, 31))


async def test_after_an_edit_a_false_is_a_no_once_the_records_own_fields_change(stack, table, warehouse):
    sync = await table(3, "n AS score", "score > 0")
    await republish(stack, sync, consent="score > 2")
    assert (listed(stack), blocked(stack)) == (emails([3]), set())
    await warehouse.db.execute("UPDATE t SET score = 0 WHERE id IN (1, 3)")
    await succeeds(stack, sync)
    assert blocked(stack) == emails([1, 3])


@pytest.mark.parametrize("stopped", ["held", "paused"])
async def test_a_no_counts_while_the_removals_of_an_edit_have_not_been_made(stack, table, warehouse, stopped):
    sync = await table(20, "true AS ok, 1 AS score", "ok", schedule=EVERY)
    rule = sync["rule"] | {"consent": "ok and score > 1"}
    (await stack.api.patch(f"/syncs/{sync['id']}", json={"rule": rule})).raise_for_status()
    await stack.publish(sync)
    if stopped == "paused":
        await stack.post(f"/syncs/{sync['id']}/pause")
    await tick(stack, sync)
    await warehouse.db.execute("UPDATE t SET ok = false WHERE id = 1")
    await tick(stack, sync)
    assert (blocked(stack), len(listed(stack))) == (emails([1]), 19)


async def test_one_reversal_that_comes_with_an_edit_is_held(stack, table):
    sync = await table(5, "n > 1 AS ok", "ok")
    await republish(stack, sync, consent="true")
    assert (await held_run(stack, sync))["hold"]["would_unblock"] == 1
    assert "p1@example.com" not in ever_mailable(stack)


async def test_a_retyped_column_fails_the_run_which_still_carries_the_noes(stack, table, warehouse):
    sync = await table(4, "true AS ok, n < 3 AS active", "ok", filter="active")
    await warehouse.db.execute("ALTER TABLE t ALTER active TYPE text; UPDATE t SET ok = false WHERE id = 1")
    run = await stack.run(sync)
    assert run["status"] == "failed" and "`active`" in run["error"]["message"]
    assert (listed(stack), blocked(stack)) == (emails([2]), emails([1]))


async def test_a_retyped_consent_column_blocks_nobody(stack, table, warehouse):
    sync = await table(4, "1 AS ok", "ok == 1")
    await warehouse.db.execute("ALTER TABLE t ALTER ok TYPE text USING '0'")
    assert (await stack.run(sync))["error"]["code"] == "field_retyped"
    assert len(mailable(stack)) == 4


async def test_a_join_that_gives_a_key_a_yes_and_a_no_blocks(stack, table, warehouse):
    await warehouse.db.execute("CREATE TABLE c AS SELECT n AS id, true AS ok FROM generate_series(1, 2) n")
    sync = await table(2, "1 AS other", "ok", query="SELECT * FROM t JOIN c USING (id)")
    await warehouse.db.execute("INSERT INTO c VALUES (1, false)")
    await stack.run(sync)
    assert (mailable(stack), blocked(stack)) == (emails([2]), emails([1]))


async def test_yes_unknown_yes_is_not_new_consent(stack, table, warehouse):
    sync = await table(2, "true AS ok", "ok", destination=RESUBSCRIBE)
    stack.brevo.unsubscribe("p1@example.com")
    for value, expected in (("NULL", [1]), ("true", [1]), ("false", [1]), ("true", [])):
        await warehouse.db.execute(f"UPDATE t SET ok = {value} WHERE id = 1")
        await succeeds(stack, sync)
        assert blocked(stack) == emails(expected)


async def from_file(stack, text, key="id", consent="ok", **parts):
    source = await from_csv(stack, text, key)
    sync = await stack.published(source=source, consent=consent, mapping=MAPPING, **parts)
    await stack.run(sync)
    return source, sync


@pytest.mark.parametrize(("yes", "other"), [("ja", "nee"), ("yes", "unsubscribed"), ("1", "?"), ("Y", "")])
async def test_a_cell_that_no_longer_says_yes_leaves_the_list(stack, yes, other):
    def file(cell):
        return f"id,email,ok\n1,{ANN},{cell}\n2,bob@example.com,{yes}\n"

    source, sync = await from_file(stack, file(yes), consent=f"ok == '{yes}'")
    assert len(mailable(stack)) == 2
    await upload(stack, source, file(other))
    await stack.run(sync)
    assert listed(stack) == {"bob@example.com"}


@pytest.mark.parametrize("key", ["email", "id"])
@pytest.mark.parametrize("no_first", [False, True])
async def test_of_two_rows_with_one_address_the_no_wins_until_it_is_gone(stack, key, no_first):
    yes, no = f"1,{ANN},yes\n", "2,Ann@example.com,no\n"
    source, sync = await from_file(stack, f"id,email,ok\n{yes}", key)
    await upload(stack, source, "id,email,ok\n" + (no + yes if no_first else yes + no))
    for kind in ("manual", "sweep"):
        await stack.run(sync, kind)
        assert (listed(stack), blocked(stack)) == (set(), {ANN})
    await upload(stack, source, f"id,email,ok\n{yes}")
    await succeeds(stack, sync)
    assert mailable(stack) == {ANN}


async def test_a_first_load_with_a_yes_and_a_no_for_one_address_mails_nobody(stack):
    await from_file(stack, f"id,email,ok\n1,{ANN},yes\n2,{ANN},no\n")
    assert ever_mailable(stack) == set()


async def test_an_old_files_yes_creates_nobody_who_said_no_in_the_shop(stack):
    customer = stack.shop.add_customer(email=ANN, email_state="UNSUBSCRIBED")
    shop_sync = await stack.published(filter="'vip' in tags")
    await succeeds(stack, shop_sync)
    other = stack.brevo.create_list("Other")
    _, file_sync = await from_file(stack, f"id,email,ok\n1,{ANN},yes\n", destination={"list_id": other})
    assert ever_mailable(stack) == set()
    stack.shop.update_customer(customer, email_state="SUBSCRIBED")
    await succeeds(stack, shop_sync)
    await succeeds(stack, file_sync)
    assert mailable(stack, other) == {ANN}


async def test_a_deleted_sources_no_stands_for_good(stack):
    source, first = await from_file(stack, f"id,email,ok\n1,{ANN},yes\n")
    await upload(stack, source, f"id,email,ok\n1,{ANN},no\n")
    await succeeds(stack, first)
    (await stack.api.delete(f"/syncs/{first['id']}")).raise_for_status()
    await from_file(stack, f"id,email,ok\n1,{ANN},yes\n")
    assert blocked(stack) == {ANN}


async def test_an_unsubscribed_buyers_order_is_the_shops_no(stack):
    stack.brevo.activate_ecommerce("USD")
    buyer = stack.shop.add_customer(email=ANN, email_state="UNSUBSCRIBED")
    stack.shop.add_order(customer=buyer)
    await succeeds(stack, await stack.published("orders"))
    await from_file(stack, f"id,email,ok\n1,{ANN},yes\n")
    assert ever_mailable(stack) == set()
    stack.shop.update_customer(buyer, email_state="SUBSCRIBED")
    await succeeds(stack, await stack.published())
    assert mailable(stack) == {ANN}


@pytest.mark.parametrize("seen", [False, True], ids=["before a run sees it", "after"])
async def test_a_contact_that_staff_delete_after_an_opt_out_never_comes_back(stack, seen):
    customer = stack.shop.add_customer(email=ANN)
    sync = await stack.published()
    await succeeds(stack, sync)
    stack.brevo.unsubscribe(ANN)
    if seen:
        await succeeds(stack, sync, "sweep")
    stack.brevo.delete_contact(ANN)
    stack.brevo.clear_records()
    for change in ({"first_name": "Other"}, {"email": "moved@example.com"}):
        stack.shop.update_customer(customer, **change)
        await succeeds(stack, sync)
    await from_file(stack, f"id,email,ok\n1,{ANN},yes\n")
    assert ever_mailable(stack) == set()
    await stack.post(f"/syncs/{sync['id']}/records/resend", state="refused")
    await settled(stack)
    assert mailable(stack) == (set() if seen else {"moved@example.com"})


@pytest.mark.parametrize("crowd", [1, 55], ids=["singly", "imported"])
@pytest.mark.parametrize("booleans", [{}, {"VIP": "orders_count > 0"}], ids=["json", "csv"])
async def test_an_empty_value_clears_only_what_the_sync_wrote(stack, crowd, booleans):
    def names():
        return {
            (each["attributes"].get("FIRSTNAME"), each["attributes"].get("LASTNAME"))
            for each in stack.brevo.contacts()
        }

    stack.brevo.add_contacts(
        [{"email": email, "attributes": {"FIRSTNAME": "Theirs"}} for email in emails(range(crowd))]
    )
    people = [
        stack.shop.add_customer(email=email, first_name=None, last_name="Ours")
        for email in emails(range(crowd))
    ]
    sync = await stack.published(
        mapping={"email": "email", "FIRSTNAME": "first_name", "LASTNAME": "last_name"} | booleans
    )
    await succeeds(stack, sync)
    assert names() == {("Theirs", "Ours")}
    for customer in people:
        stack.shop.update_customer(customer, last_name=None)
    await succeeds(stack, sync)
    assert names() == {("Theirs", None)}
    assert (await succeeds(stack, sync, "sweep"))["audit"]["different"] == 0


async def test_a_rule_that_begins_to_block_reaches_those_who_said_no_before(stack):
    source, sync = await from_file(
        stack, f"id,email,ok\n1,{ANN},yes\n", destination={"on_withdraw": "unlist"}
    )
    await upload(stack, source, f"id,email,ok\n1,{ANN},no\n")
    await succeeds(stack, sync)
    assert blocked(stack) == set()
    await republish(stack, sync, destination=sync["rule"]["destination"] | {"on_withdraw": "block"})
    assert blocked(stack) == {ANN}
    assert (await succeeds(stack, sync, "sweep"))["counts"]["withdrawn"] == 0


@pytest.mark.parametrize("complains", [False, True])
async def test_a_buyers_later_order_lifts_the_block_that_their_first_made(stack, complains):
    stack.brevo.activate_ecommerce("USD")
    buyer = stack.shop.add_customer(email=ANN, email_state="NOT_SUBSCRIBED")
    stack.shop.add_order(customer=buyer)
    sync = await stack.published("orders")
    await succeeds(stack, sync)
    assert blocked(stack) == {ANN}
    if complains:
        stack.brevo.complain(ANN)
    stack.shop.update_customer(buyer, email_state="SUBSCRIBED")
    stack.shop.add_order(customer=buyer)
    await succeeds(stack, sync)
    assert blocked(stack) == ({ANN} if complains else set())
