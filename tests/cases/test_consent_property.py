"""Promise 2 under random histories, judged from Brevo's record of writes and Shopify's of what it showed.

CONSENT_HISTORIES=500 runs it at length.
"""

import os
from itertools import count

import pytest
from hypothesis import HealthCheck, Phase, given, note, settings
from hypothesis import strategies as st

from app.connectors.brevo.contacts import bulk, destination
from tests.support.shops import settled

HISTORIES = int(os.environ.get("CONSENT_HISTORIES", "5"))
ADDRESSES = [f"{letter}@example.com" for letter in "abcdef"]
FAULTS = [
    ("brevo", "status", {"status": 503, "times": 5}),
    ("brevo", "status", {"status": 503, "times": None, "match": "PUT "}),
    ("brevo", "drop", {"times": None, "when": "after", "match": "POST /contacts"}),
    ("brevo", "drop", {"times": 1, "when": "after", "match": "PUT "}),
    ("brevo", "late", {"seconds": 400, "match": "POST /contacts"}),
    ("brevo", "late", {"seconds": 400, "match": "PUT "}),
    ("brevo", "rate_limited", {"seconds": 200}),
    ("brevo", "slow_import", {"seconds": 500}),
    ("brevo", "failed_import", {"rows": 1}),
    ("shop", "unavailable", {"times": None}),
]
_serial = count()

who, address, touch = st.integers(0, 3), st.sampled_from(ADDRESSES), st.booleans()
state = st.sampled_from(["SUBSCRIBED", "SUBSCRIBED", "UNSUBSCRIBED", "NOT_SUBSCRIBED"])
edits = st.one_of(
    st.tuples(st.just("consent"), who, state, touch),
    st.tuples(st.just("move"), who, address, touch),
    st.tuples(st.just("toggle_filter"), who, touch),
    st.tuples(st.just("rename"), who, touch),
    st.tuples(st.just("replace"), who, address, state),
    st.tuples(st.just("opt_out"), who),
)
fault = st.none() | st.tuples(st.sampled_from(FAULTS), st.integers(0, 2))
rounds = st.tuples(st.lists(edits, min_size=1, max_size=4), fault, st.sampled_from(["manual", "sweep"]))


class World:
    """Four customers among six addresses, so that they keep meeting."""

    def __init__(self, stack, options):
        name = f"history-{next(_serial)}"
        self.stack, self.name, self.options = stack, name, options
        self.shop, self.brevo = stack.sandbox.shopify.get(name), stack.sandbox.brevo.get(name)
        self.shop.configure(unlimited=True, record_served=True)
        self.brevo.configure(unlimited=True, import_seconds=0)
        self.list_id = self.brevo.create_list()
        old = stack.rt.clock.time() - 86_400
        self.people = [self.shop.add_customer(email=email, updated_at=old) for email in ADDRESSES[:4]]
        # Whose address is known to have been written, and who then opted out in Brevo.
        self.written, self.opted_out = {}, set()

    async def open(self):
        secret = {"access_token": f"shpat_{self.name}"}
        shop = await self.stack.connect("shopify", config={"shop": self.name}, secret=secret)
        brevo = await self.stack.connect("brevo", secret={"api_key": self.name})
        self.sync = await self.stack.published(
            source={"connection_id": shop["id"], "stream": "customers"},
            destination={"connection_id": brevo["id"], "list_id": self.list_id} | self.options,
            filter="'left' not in tags",
            policy={"pause_after_failures": 100},
        )

    def holder(self, email):
        return next((c["id"] for c in self.shop.customers() if c["email"] == email), None)

    def consent(self, who, state, touch):
        self.shop.update_customer(self.people[who], touch, email_state=state)

    def move(self, who, email, touch):
        """To an address that is taken, it is a swap."""
        if other := self.holder(email):
            self.shop.update_customer(other, touch, email=self.shop.customer(self.people[who])["email"])
        self.shop.update_customer(self.people[who], touch, email=email)

    def toggle_filter(self, who, touch):
        tags = [] if self.shop.customer(self.people[who])["tags"] else ["left"]
        self.shop.update_customer(self.people[who], touch, tags=tags)

    def rename(self, who, touch):
        self.shop.update_customer(self.people[who], touch, first_name=f"Name {next(_serial)}")

    def replace(self, who, email, state):
        vacated = self.shop.customer(self.people[who])["email"]
        self.shop.delete_customer(self.people[who])
        email = vacated if self.holder(email) else email
        self.people[who] = self.shop.add_customer(email=email, email_state=state)

    def opt_out(self, who):
        customer = self.shop.customer(self.people[who])
        if self.brevo.contact(customer["email"]):
            self.brevo.unsubscribe(customer["email"])
            if self.written.get(customer["id"]) == customer["email"]:
                self.opted_out.add(customer["id"])

    def wanted(self):
        customers = self.shop.customers()
        return [c for c in customers if c["email_state"] == "SUBSCRIBED" and not c["tags"]]

    async def play(self, edits, fault, kind):
        """One attempt only: a run that must wait goes on after the next round's edits."""
        if kind == "sweep":
            # A sweep repairs what landed late before it, and not what is still on its way.
            await self.stack.advance(400)
        for name, *arguments in edits:
            getattr(self, name)(*arguments)
        if fault:
            (system, name, arguments), after = fault
            getattr(self, system).fault(name, after=after, **arguments)
        await self.stack.start(self.sync, kind)
        await self.stack.drain()
        self.shop.clear_faults()
        self.brevo.clear_faults()
        self.written = {}
        await self.stack.advance(130)

    async def sweep(self):
        await settled(self.stack)
        run = await self.stack.run(self.sync, "sweep")
        assert run["status"] == "succeeded", run
        await settled(self.stack)
        self.written = {customer["id"]: customer["email"] for customer in self.wanted()}

    def consenting(self, moment):
        """Addresses with consent, as the shop had last shown it. Brevo cuts times to milliseconds."""
        shown = [s for s in self.shop.served() if s["channel"] == "email" and s["at"] <= moment + 0.001]
        return {s["address"] for s in {s["id"]: s for s in shown}.values() if s["state"] == "SUBSCRIBED"}

    def reach(self, contact):
        listed = contact and contact["mailable"] and self.list_id in contact["listIds"]
        return contact["email"] if listed else None

    def check(self):
        lifts = self.options.get("resubscribe") == "on_new_consent"
        for write in self.brevo.writes(kind="contact", api_only=True):
            before, after = write["before"], write["after"]
            assert after, "A contact was deleted."
            if self.reach(after) not in (None, self.reach(before)):
                assert after["email"] in self.consenting(write["received_at"]), write
            assert lifts or not (before and not before["mailable"] and after["mailable"]), write

        wanted = {customer["email"]: customer for customer in self.wanted()}
        assert self.brevo.members(self.list_id) == sorted(wanted)
        for email, customer in wanted.items():
            contact = self.brevo.contact(email)
            assert contact["attributes"].get("FIRSTNAME") == customer["first_name"], email
            assert lifts or not (customer["id"] in self.opted_out and contact["mailable"]), email


@pytest.mark.parametrize("imports", [False, True], ids=["singly", "imported"])
@settings(
    max_examples=HISTORIES,
    derandomize=True,
    database=None,
    deadline=None,
    phases=[Phase.generate],
    suppress_health_check=[HealthCheck.function_scoped_fixture, HealthCheck.too_slow],
)
@given(
    options=st.sampled_from([{}, {"on_withdraw": "unlist"}, {"resubscribe": "on_new_consent"}]),
    loaded=st.booleans(),
    history=st.lists(rounds, min_size=3, max_size=6),
)
async def test_no_history_makes_anyone_mailable_without_consent_and_a_sweep_leaves_the_list_exact(
    stack, monkeypatch, imports, options, loaded, history
):
    if imports:
        for module in (bulk, destination):
            monkeypatch.setattr(module, "IMPORT_FROM", 1)
    workspace = await stack.new_workspace()
    note(f"{options=} {loaded=} {history=}")
    world = World(workspace, options)
    await world.open()
    try:
        if loaded:
            await world.sweep()
        for each in history:
            await world.play(*each)
        await settled(stack)
        # Whatever was to land late has landed by then.
        await stack.advance(600)
        await world.sweep()
        world.check()
    finally:
        await workspace.post(f"/syncs/{world.sync['id']}/pause")
