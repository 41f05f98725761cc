"""Histories in which two rare things meet. In none is a no mailed, or a yes lost for good."""

from datetime import datetime

import pytest

from app.engine.consent.memory import Consents
from app.services.operations.backup import after_outside_restore
from tests.support.audiences import Klaviyo
from tests.support.scenes import (
    EVERY,
    abandoned_import,
    approved,
    blocked,
    ever_mailable,
    from_csv,
    listed,
    mailable,
    republish,
    second_shop,
    succeeds,
    upload,
)
from tests.support.shops import settled, until

ANN, BOB = "ann@example.com", "bob@example.com"
RESUBSCRIBE = {"resubscribe": "on_new_consent"}


class File:
    """A sync of a file, whose rows are `(id, email, ok)`."""

    def __init__(self, stack):
        self.stack = stack

    @staticmethod
    def text(rows):
        # A row that never changes keeps the column a boolean.
        lines = [",".join(map(str, row)) for row in (*rows, (99, "other@example.com", "no"))]
        return "\n".join(["id,email,ok", *lines, ""])

    async def publish(self, *rows, **parts):
        self.source = await from_csv(self.stack, self.text(rows))
        rule = {"source": self.source, "consent": "ok", "mapping": {"email": "email"}} | parts
        self.sync = await self.stack.published(**rule)
        await succeeds(self.stack, self.sync)
        return self

    async def holds(self, *rows):
        await upload(self.stack, self.source, self.text(rows))

    async def says(self, *rows):
        await self.holds(*rows)
        await succeeds(self.stack, self.sync)


async def meanwhile(stack, sync):
    """A run in the middle of another. The worker that is draining takes it."""
    run = await stack.start(sync)

    async def ended():
        return (await stack.get(f"/runs/{run['id']}"))["status"] == "succeeded"

    await until(ended)


async def other_list(stack, *rows):
    list_id = stack.brevo.create_list("Other")
    return list_id, await File(stack).publish(*rows, destination={"list_id": list_id})


@pytest.mark.parametrize(
    "fault",
    [
        {"kind": "drop", "when": "after", "match": "POST /contacts "},
        {"kind": "status", "status": 503, "match": "GET /contacts"},
    ],
    ids=["unanswered", "unsent"],
)
async def test_a_no_that_follows_an_unconfirmed_yes_blocks_again(stack, fault):
    other, second = await other_list(stack, (1, ANN, "yes"))
    file = await File(stack).publish((1, ANN, "yes"))
    await file.says((1, ANN, "no"))
    await file.holds((1, ANN, "yes"))
    stack.brevo.fault(times=None, **fault)
    run = await stack.start(file.sync)
    await stack.drain()
    assert (await stack.get(f"/runs/{run['id']}"))["status"] != "succeeded"
    await file.holds((1, ANN, "no"))
    stack.brevo.clear_faults()
    await stack.finish(run)
    await succeeds(stack, file.sync)
    await succeeds(stack, second.sync, "sweep")
    assert (blocked(stack), mailable(stack, other)) == ({ANN}, set())


async def test_a_new_rows_no_beats_a_yes_long_after_an_edit(stack):
    file = await File(stack).publish((1, ANN, "yes"))
    await republish(stack, file.sync, consent="ok == true")
    await file.says((1, ANN, "yes"), (2, ANN, "no"))
    assert (listed(stack), blocked(stack)) == (set(), {ANN})


@pytest.mark.parametrize("said_before", [False, True])
async def test_a_no_that_moves_to_a_listed_address_beats_the_yes_there(stack, said_before):
    file = await File(stack).publish((1, ANN, "yes"), (2, BOB, "yes"))
    if said_before:
        await file.says((1, ANN, "no"), (2, BOB, "yes"))
    await file.says((1, BOB, "no"), (2, BOB, "yes"))
    assert (listed(stack), blocked(stack)) == (set(), {ANN, BOB})
    await file.says((1, ANN, "no"), (2, BOB, "yes"))
    assert (mailable(stack), blocked(stack)) == ({BOB}, {ANN})


async def test_a_yes_that_leaves_an_address_does_not_take_another_rows_no_along(stack):
    file = await File(stack).publish((1, ANN, "yes"))
    await file.says((1, ANN, "yes"), (2, ANN, "no"))
    await file.says((1, BOB, "yes"), (2, ANN, "no"))
    assert (mailable(stack), blocked(stack)) == ({BOB}, {ANN})


async def test_a_no_without_a_key_blocks(stack):
    file = await File(stack).publish((1, ANN, "yes"))
    await file.holds(("", ANN, "no"))
    await stack.run(file.sync)
    assert (listed(stack), blocked(stack)) == (set(), {ANN})


async def test_a_yes_does_not_answer_another_rows_no_that_is_still_being_carried(stack):
    file = await File(stack).publish((1, ANN, "yes"), (2, ANN, "yes"))
    stack.brevo.fault("status", status=400, match="PUT /contacts/", times=None)
    await file.holds((1, ANN, "yes"), (2, ANN, "no"))
    await stack.run(file.sync)
    await stack.post(f"/syncs/{file.sync['id']}/records/resend", state="delivered")
    await settled(stack)
    events = [item["event"] for item in (await stack.post("/consents/history", email=ANN))["items"]]
    assert "said_no" in events and "said_yes" not in events


async def test_an_import_that_lands_after_another_sources_no_is_blocked_though_its_sync_is_paused(stack):
    sync, _ = await abandoned_import(stack)
    (await stack.api.patch(f"/syncs/{sync['id']}", json={"schedule": EVERY})).raise_for_status()
    await stack.post(f"/syncs/{sync['id']}/pause")
    shop, source = await second_shop(stack)
    shop.add_customer(email="person0@example.com", email_state="UNSUBSCRIBED")
    await stack.start(await stack.published(source=source))
    await stack.drain()
    assert listed(stack) == set()
    for _ in range(2):
        await stack.advance(900)
        await settled(stack)
    assert (len(listed(stack)), blocked(stack)) == (54, {"person0@example.com"})


async def test_a_yes_that_was_read_before_another_sync_read_the_no_does_not_answer_it(stack, monkeypatch):
    customer = stack.shop.add_customer(email=ANN)
    slow = await stack.published()
    quick = await stack.published(destination={"list_id": stack.brevo.create_list("Other")})
    await succeeds(stack, quick)
    known = Consents.known

    async def overtaken(self, *arguments):
        monkeypatch.setattr(Consents, "known", known)
        stack.shop.update_customer(customer, email_state="UNSUBSCRIBED")
        await meanwhile(stack, quick)
        stack.brevo.clear_records()
        return await known(self, *arguments)

    monkeypatch.setattr(Consents, "known", overtaken)
    await succeeds(stack, slow)
    assert (ever_mailable(stack), blocked(stack)) == (set(), {ANN})


async def test_an_unblocking_that_is_noted_late_does_not_forget_the_next_block(stack, monkeypatch):
    slow = await File(stack).publish((1, ANN, "yes"))
    other, quick = await other_list(stack, (1, ANN, "yes"))
    await slow.says((1, ANN, "no"))
    note, recall, late = Consents.note, Consents.recall, []

    async def keep_back(self, notes):
        late.extend(each for each in notes if each.event == "unblocked")
        await note(self, [each for each in notes if each not in late])

    with monkeypatch.context() as patch:
        patch.setattr(Consents, "note", keep_back)
        await slow.says((1, ANN, "yes"))
    await stack.advance(1)
    await quick.says((1, ANN, "no"))
    assert (len(late), blocked(stack)) == (1, {ANN})

    # The note arrives once the next yes has answered that no, and before it lifts the block.
    async def recall_after_it(self, *arguments, **options):
        await note(self, [late.pop()] if late else [])
        return await recall(self, *arguments, **options)

    monkeypatch.setattr(Consents, "recall", recall_after_it)
    await quick.says((1, ANN, "yes"))
    assert (late, mailable(stack, other), blocked(stack)) == ([], {ANN}, set())


@pytest.mark.parametrize("call", ["imported", "unanswered"])
async def test_a_no_that_another_sync_passes_on_may_land_after_the_yes(stack, call):
    crowd = [(n, f"person{n}@example.com", "yes") for n in range(100, 160 if call == "imported" else 100)]
    speaker = await File(stack).publish((1, ANN, "yes"))
    other, relay = await other_list(stack)
    await speaker.says((1, ANN, "no"))
    stack.brevo.configure(import_seconds=600)
    if call == "unanswered":
        stack.brevo.fault("late", match="POST /contacts ", seconds=600)
    await relay.holds((1, ANN, "yes"), *crowd)
    run = await stack.start(relay.sync)
    await stack.drain()
    await speaker.says((1, ANN, "yes"))
    assert blocked(stack) == set()

    await stack.advance(700)
    await stack.finish(run)
    for sync in (speaker.sync, relay.sync, speaker.sync):
        await succeeds(stack, sync, "sweep")
    assert ANN in mailable(stack) & mailable(stack, other)


@pytest.mark.parametrize("second_call", ["a repeat", "another sync's", "another sync's, unseen"])
async def test_a_block_that_lands_after_the_yes_is_ours_though_another_call_was_answered(
    stack, monkeypatch, second_call
):
    slow = await File(stack).publish((1, ANN, "yes"))
    other, quick = await other_list(stack, (1, ANN, "yes"))
    note = Consents.note

    async def overtaken(self, notes):
        """The other sync carries its no between this one's look-up and its claim."""
        monkeypatch.setattr(Consents, "note", note)
        await meanwhile(stack, quick.sync)
        stack.brevo.fault("late", match="PUT /contacts/", seconds=600)
        await note(self, notes)

    async def overtaking(self, notes):
        """It has made its claim, and the other sync's call goes unanswered before this one's is made."""
        monkeypatch.setattr(Consents, "note", note)
        await note(self, notes)
        stack.brevo.fault("late", match="PUT /contacts/", seconds=600)
        await meanwhile(stack, quick.sync)

    if second_call == "a repeat":
        stack.brevo.fault("late", match="PUT /contacts/", seconds=600)
    else:
        await quick.holds((1, ANN, "no"))
        monkeypatch.setattr(Consents, "note", overtaken if "unseen" in second_call else overtaking)
    await slow.says((1, ANN, "no"))
    for file in (slow, quick):
        await file.says((1, ANN, "yes"))
    assert blocked(stack) == set()

    await stack.advance(700)
    assert blocked(stack) == {ANN}
    for file in (slow, quick, slow, quick):
        await succeeds(stack, file.sync, "sweep")
    assert mailable(stack) == mailable(stack, other) == {ANN}


@pytest.mark.parametrize("unanswered", [1, 2])
async def test_calls_that_went_unanswered_long_ago_leave_a_later_block_to_staff(stack, unanswered):
    file = await File(stack).publish((1, ANN, "yes"))
    stack.brevo.fault("status", match="PUT /contacts/", times=unanswered)
    await file.says((1, ANN, "no"))
    await stack.advance(7200)
    await file.says((1, ANN, "yes"))
    stack.brevo.edit_contact(ANN, blocked=True)
    for _ in range(2):
        await succeeds(stack, file.sync, "sweep")
    assert blocked(stack) == {ANN}


async def test_an_opt_out_just_after_an_unblocking_is_not_taken_for_an_unanswered_call(stack):
    klaviyo = Klaviyo(stack)
    file = await File(stack).publish((1, ANN, "yes"), destination=await klaviyo.destination(0))
    await stack.advance(5)
    klaviyo.account.fault("status", status=504, match="bulk-delete")
    klaviyo.account.fault("status", status=504, match="bulk-delete", when="after")
    await file.says((1, ANN, "no"))
    await stack.advance(5)
    await file.says((1, ANN, "yes"))
    assert await klaviyo.mailable() == {ANN}
    await stack.advance(5)
    await klaviyo.opt_out(ANN)
    for _ in range(2):
        await succeeds(stack, file.sync, "sweep")
    assert await klaviyo.mailable() == set()


async def test_a_no_that_was_passed_on_in_good_time_leaves_a_later_block_to_staff(stack):
    speaker = await File(stack).publish((1, ANN, "yes"))
    await speaker.says((1, ANN, "no"))
    _, relay = await other_list(stack, (1, ANN, "yes"))
    await speaker.says((1, ANN, "yes"))
    stack.brevo.edit_contact(ANN, blocked=True)
    for sync in (speaker.sync, relay.sync, speaker.sync):
        await succeeds(stack, sync, "sweep")
    assert blocked(stack) == {ANN}


async def test_a_contact_that_vanishes_after_its_block_was_lifted_stays_away(stack):
    file = await File(stack).publish((1, ANN, "yes"))
    stack.brevo.fault("status", match="PUT /contacts/", times=2)
    await file.says((1, ANN, "no"))
    await file.says((1, ANN, "yes"))
    stack.brevo.unsubscribe(ANN)
    stack.brevo.delete_contact(ANN)
    await succeeds(stack, file.sync, "sweep")
    await republish(stack, file.sync, mapping={"email": "email", "FIRSTNAME": "email"})
    await succeeds(stack, file.sync)
    assert mailable(stack) == set()


async def test_a_shops_yes_answers_its_no_though_the_expression_keeps_the_person_out(stack):
    customer = stack.shop.add_customer(email=ANN, email_state="UNSUBSCRIBED")
    shop_sync = await stack.published(consent="'newsletter' in tags")
    await succeeds(stack, shop_sync)
    other, file = await other_list(stack, (1, ANN, "yes"))
    assert ever_mailable(stack) == set()
    stack.shop.update_customer(customer, email_state="SUBSCRIBED")
    await succeeds(stack, shop_sync)
    await succeeds(stack, file.sync)
    assert (mailable(stack, other), listed(stack)) == ({ANN}, set())


async def test_yes_unknown_yes_is_not_new_consent_across_a_change_of_list(stack):
    file = await File(stack).publish((1, ANN, "yes"), destination=RESUBSCRIBE)
    stack.brevo.unsubscribe(ANN)
    await succeeds(stack, file.sync, "sweep")
    await file.holds((1, ANN, ""))
    destination = file.sync["rule"]["destination"] | {"list_id": stack.brevo.create_list("Other")}
    await republish(stack, file.sync, destination=destination)
    await succeeds(stack, file.sync)
    await file.says((1, ANN, "yes"))
    assert blocked(stack) == {ANN}


@pytest.mark.parametrize("obstacle", ["filtered", "rejected"])
@pytest.mark.parametrize("then", [None, "opts out again", "staff delete the contact", "a restore"])
async def test_new_consent_counts_once_the_record_can_be_written(stack, database, obstacle, then):
    async def says(ok, wanted):
        await stack.advance(3600)
        await upload(stack, source, f"id,email,ok,wanted\n1,{ANN},{ok},{wanted}\n")
        await stack.run(sync, "sweep")

    source = await from_csv(stack, f"id,email,ok,wanted\n1,{ANN},true,true\n")
    rule = {"consent": "ok", "filter": "wanted", "mapping": {"email": "email"}}
    sync = await stack.published(source=source, destination=RESUBSCRIBE, **rule)
    await succeeds(stack, sync)
    stack.brevo.unsubscribe(ANN)
    await says("false", "true")
    if obstacle == "rejected":
        for route in ("PUT /contacts/", "POST /contacts "):
            stack.brevo.fault("status", status=400, match=route, times=None)
    await says("true", "false" if obstacle == "filtered" else "true")
    stack.brevo.clear_faults()
    assert mailable(stack) == set()

    await stack.advance(5)
    if then == "opts out again":
        stack.brevo.edit_contact(ANN, blocked=False)
        stack.brevo.unsubscribe(ANN)
    elif then == "staff delete the contact":
        stack.brevo.delete_contact(ANN)
    elif then == "a restore":
        await after_outside_restore(database)
        await stack.publish(sync)
    await says("true", "true")
    # Where the call was made, the block had become ours to lift.
    lifts = then is None or (obstacle == "rejected" and then != "opts out again")
    assert mailable(stack) == ({ANN} if lifts else set())


async def test_approving_a_yes_does_not_make_it_newer_than_an_opt_out(stack):
    people = [ANN, *(f"p{n}@example.com" for n in range(11))]

    async def all_say(ok, wanted):
        await stack.advance(3600)
        await upload(stack, source, "email,ok,wanted\n" + "".join(f"{p},{ok},{wanted}\n" for p in people))
        return await stack.run(sync, "sweep")

    source = await from_csv(stack, f"email,ok,wanted\n{ANN},true,true\n", key="email")
    rule = {"consent": "ok", "filter": "wanted", "mapping": {"email": "email"}}
    sync = await stack.published(source=source, destination=RESUBSCRIBE, **rule)
    await all_say("true", "true")
    await all_say("false", "true")
    held = await all_say("true", "false")
    await stack.advance(3600)
    stack.brevo.edit_contact(ANN, blocked=False)
    stack.brevo.unsubscribe(ANN)
    await stack.advance(3600)
    await approved(stack, held)
    await all_say("true", "true")
    assert mailable(stack) == set(people) - {ANN}


async def test_klaviyo_is_not_told_that_a_yes_was_given_at_the_time_of_its_no(stack):
    async def says(ok, wanted):
        await upload(stack, source, f"email,ok,wanted\n{ANN},{ok},{wanted}\n")
        await stack.run(sync, "sweep")

    klaviyo = Klaviyo(stack)
    source = await from_csv(stack, f"email,ok,wanted\n{ANN},false,true\n", key="email")
    rule = {"consent": "ok", "filter": "wanted", "mapping": {"email": "email"}}
    sync = await stack.published(source=source, destination=await klaviyo.destination(0), **rule)
    await succeeds(stack, sync)
    await stack.advance(30 * 86_400)
    said_yes = stack.rt.clock.time()
    await says("true", "false")
    await stack.advance(3600)
    await says("true", "true")
    marketing = klaviyo.account.profile(ANN)["subscriptions"]["email"]["marketing"]
    assert datetime.fromisoformat(marketing["consent_timestamp"]).timestamp() >= said_yes


async def test_an_old_opt_out_that_follows_a_move_does_not_hide_a_newer_one_there(stack):
    customer = stack.shop.add_customer(email=ANN)
    sync = await stack.published(destination=RESUBSCRIBE)
    await succeeds(stack, sync)
    stack.brevo.add_contact(BOB)
    stack.brevo.unsubscribe(ANN)
    await succeeds(stack, sync, "sweep")
    await stack.advance(3600)
    for state in ("UNSUBSCRIBED", "SUBSCRIBED"):
        stack.shop.update_customer(customer, email=BOB, email_state=state)
    await stack.advance(3600)
    stack.brevo.unsubscribe(BOB)
    await succeeds(stack, sync)
    assert blocked(stack) == {ANN, BOB}


async def test_consent_that_is_older_than_a_block_by_staff_does_not_lift_it(stack):
    customer = stack.shop.add_customer(email=ANN)
    sync = await stack.published(destination=RESUBSCRIBE)
    await succeeds(stack, sync)
    stack.brevo.unsubscribe(ANN)
    for state in ("UNSUBSCRIBED", "SUBSCRIBED"):
        await stack.advance(3600)
        stack.shop.update_customer(customer, email_state=state)
        await succeeds(stack, sync)
    assert mailable(stack) == {ANN}
    await stack.advance(3600)
    stack.brevo.edit_contact(ANN, blocked=True)
    stack.shop.update_customer(customer, first_name="Other")
    await succeeds(stack, sync)
    assert blocked(stack) == {ANN}


@pytest.mark.parametrize("when", ["before", "after"])
async def test_a_yes_that_follows_an_unanswered_block_counts_in_the_run_that_reads_it(stack, when):
    file = await File(stack).publish((1, ANN, "yes"))
    await file.holds((1, ANN, "no"))
    for route in ("PUT /contacts/", "POST /contacts"):
        stack.brevo.fault("drop", when=when, match=route, times=None)
    run = await stack.start(file.sync)
    await stack.finish(run)
    stack.brevo.clear_faults()

    await file.says((1, ANN, "yes"))
    assert mailable(stack) == {ANN}
