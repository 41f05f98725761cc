"""What the demo shows, scene by scene. Each checks at the vendor what it then claims."""

import signal
import time
from collections import Counter
from dataclasses import dataclass

from app.client import Json
from app.demo.screen import ProgressLine, Screen
from app.demo.stage import BREVO_KEY, SHOP, WORKER_TIMEOUT_SECONDS, Stage, Stuck, until

CUSTOMERS = 5000
MEMBERS = 200
_CART_EVENT = "cart_abandoned"
_HOUR = 3600


@dataclass(frozen=True)
class Story:
    stage: Stage
    screen: Screen
    shopify_id: str
    brevo_id: str
    list_id: int
    # The path of the customers sync.
    sync: str

    def contact(self, email: str) -> Json:
        return self.stage.brevo("contact", email=email) or {}

    def open_alerts(self) -> list[Json]:
        return list(self.stage.api.items("/alerts", state="open", kind="source_unreadable"))


def _expect(holds: bool, otherwise: str) -> None:
    if not holds:
        raise Stuck(otherwise)


def connect(stage: Stage, screen: Screen) -> Story:
    with screen.step("Connect", "Checking both accounts") as step:
        stage.shop("seed_customers", n=CUSTOMERS)
        stage.shop("seed_products", n=40)
        stage.brevo("configure", import_seconds=0.5)
        stage.brevo("activate_ecommerce", currency="USD")
        list_id = stage.brevo("create_list", name="Newsletter")
        shopify_id = stage.connect_shop("Acme shop", SHOP)
        brevo_id = stage.connect("brevo", "Acme Brevo", secret={"api_key": BREVO_KEY})
        stage.api.post("/channels", kind="webhook", name="On call", url=stage.sandbox.receiver_url("on-call"))
        rule = {
            "source": {"connection_id": shopify_id, "stream": "customers"},
            "destination": {"connection_id": brevo_id, "object": "contacts", "list_id": list_id},
        }
        schedule = {"every_seconds": _HOUR}
        sync = stage.api.post("/syncs", name="Customers to newsletter", rule=rule, schedule=schedule)
        step.result = f"A shop with {CUSTOMERS:,} customers, an empty Brevo list, and a channel for alerts"
    return Story(stage, screen, shopify_id, brevo_id, list_id, f"/syncs/{sync['id']}")


def publish(story: Story) -> None:
    api = story.stage.api
    with story.screen.step("Preview", "Planning the first customers") as step:
        preview = api.post(f"{story.sync}/preview")
        counts = preview["counts"]
        step.result = (
            f"Of the first {counts['read']}, {counts['delivered']} would be sent. "
            f"The other {counts['read'] - counts['delivered']} have not consented"
        )
    # Brevo will take the import and not answer, which holds the run at its most awkward moment.
    story.stage.brevo("fault", kind="hang", match="POST /contacts/import", when="after")
    story.stage.shop("configure", record_served=True, latency=0.05)
    with story.screen.step("Publish", "Publishing") as step:
        sync = api.post(f"{story.sync}/publish", digest=preview["digest"])
        step.result = f"Version {sync['version']}, pinned to the preview's digest {sync['digest'][:12]}"


def _watch_first_read(stage: Stage, step: ProgressLine) -> int:
    """All customers fit one batch, so until it is settled only the shop knows how far the read is."""
    served: list[Json] = []
    customers: set[str] = set()

    def in_mid_write() -> bool:
        held = bool(stage.brevo("held"))
        served.extend(fresh := stage.shop("served", start=len(served)))
        customers.update(consent["id"] for consent in fresh)
        step.show(f"{len(customers):,} of {CUSTOMERS:,} customers read", len(customers), CUSTOMERS)
        return held

    until("the first write", in_mid_write)
    return len(customers)


def crash(story: Story) -> None:
    stage, screen = story.stage, story.screen
    screen.heading("The first load, with a crash")
    with screen.step("Run", "Reading the shop") as step:
        run = stage.first_run(story.sync)
        read = _watch_first_read(stage, step)
        stage.shop("configure", record_served=False, latency=0)
        step.result = f"{read:,} customers read and an import sent, which Brevo has not answered yet"

    with screen.step("Kill", "Killing the worker") as step:
        stage.worker.stop(signal.SIGKILL)
        stage.brevo("release")
        status = stage.api.get(f"/runs/{run['id']}")["status"]
        _expect(status == "running", f"The run was {status} when its worker was killed.")
        step.result = f"kill -9 {stage.worker.process.pid}. Nobody knows now whether the import landed"

    with screen.step("Resume", "Starting another worker") as step:
        stage.start_worker()
        run = stage.outcome(run, lambda now: _show_recovery(step, now))
        _expect(run["status"] == "succeeded", f"The run ended as {run['status']}: {run['error']}")
        _expect(run["attempt"] > 1, "The run was never interrupted.")
        writes = stage.brevo("writes", api_only=True)
        sent = Counter(write["email"] for write in writes if write["after"]["mailable"])
        twice = sum(times > 1 for times in sent.values())
        step.result = (
            f"A new worker finished the run: {run['counts']['delivered']:,} subscribers delivered, "
            f"{twice:,} of them twice"
        )


def _show_recovery(step: ProgressLine, run: Json) -> None:
    if read := run["progress"]["read"]:
        step.show(f"{read:,} of {CUSTOMERS:,} customers settled", read, CUSTOMERS)
    elif run["attempt"] > 1:
        step.show("Asking Brevo what landed")
    else:
        step.show(f"A worker counts as dead after {WORKER_TIMEOUT_SECONDS} s of silence")


def webhook(story: Story) -> None:
    stage, email = story.stage, "newcomer@example.com"
    story.screen.heading("A day in the shop")
    with story.screen.step("Webhook", "Someone subscribes") as step:
        stage.shop("configure", webhook_url=f"{stage.url}/v1/hooks/{story.shopify_id}")
        began = time.monotonic()
        stage.shop("add_customer", email=email, first_name="New", last_name="Sample")
        until("the new subscriber", lambda: story.contact(email))
        seconds = time.monotonic() - began
        step.result = f"A new subscriber was on the list in {seconds:.1f} s, with the next run an hour away"
    stage.shop("configure", webhook_url=None)
    stage.reschedule(story.sync, 1)


def _subscriber(stage: Stage) -> Json:
    customers: list[Json] = stage.shop("customers", fields=["id", "email", "email_state"])
    return next(one for one in customers if one["email"] and one["email_state"] == "SUBSCRIBED")


def _unsubscribe(story: Story) -> str:
    """A subscriber does so in the shop. Returns their address once Brevo has them blocked."""
    leaver = _subscriber(story.stage)
    _expect(story.contact(leaver["email"]).get("mailable", False), "A subscriber was not mailable.")
    story.stage.shop("update_customer", id=leaver["id"], email_state="UNSUBSCRIBED")
    until("the withdrawal", lambda: not story.contact(leaver["email"])["mailable"])
    return str(leaver["email"])


def withdrawal(story: Story) -> None:
    with story.screen.step("Withdrawal", "Someone unsubscribes") as step:
        step.result = f"{_unsubscribe(story)} unsubscribed in the shop, and is now blocked in Brevo"


def paused_withdrawal(story: Story) -> None:
    stage, email = story.stage, "patient@example.com"
    with story.screen.step("Paused", "Someone unsubscribes while the sync is paused") as step:
        stage.api.post(f"{story.sync}/pause")
        until("the last run to end", lambda: stage.at_rest(story.sync))
        stage.shop("add_customer", email=email, first_name="Patient", last_name="Sample")
        leaver = _unsubscribe(story)
        _expect(stage.api.get(story.sync)["state"] == "paused", "The sync did not stay paused.")
        _expect(not story.contact(email), "A paused sync wrote a new subscriber.")
        stage.api.post(f"{story.sync}/publish", digest=stage.api.post(f"{story.sync}/preview")["digest"])
        until("the subscriber who waited", lambda: story.contact(email))
        step.result = (
            f"With the sync paused, {leaver} unsubscribed and was blocked all the same. "
            "A new subscriber waited until it was resumed"
        )


def order(story: Story) -> None:
    stage = story.stage
    with story.screen.step("Order", "Someone buys") as step:
        rule = {
            "source": {"connection_id": story.shopify_id, "stream": "orders"},
            "destination": {"connection_id": story.brevo_id, "object": "orders"},
        }
        orders = stage.publish("Orders", rule, every_seconds=1)
        stage.first_run(orders)
        buyer, product = _subscriber(stage), stage.shop("products", fields=["id"])[0]
        stage.shop("add_order", customer=buyer["id"], lines=[{"product": product["id"], "quantity": 2}])
        arrived = until("the order", lambda: stage.brevo("orders"))[0]
        stage.reschedule(orders, 30)
        step.result = f"A second sync brought an order of ${float(arrived['amount']):.2f} to Brevo"


def cart(story: Story) -> None:
    stage = story.stage
    with story.screen.step("Cart", "Two shoppers leave their carts") as step:
        rule = {
            "source": {"connection_id": story.shopify_id, "stream": "checkouts"},
            "destination": {"connection_id": story.brevo_id, "object": "events", "event_name": _CART_EVENT},
        }
        carts = stage.publish("Abandoned carts", rule, every_seconds=1)
        # The shop's times are whole seconds, and a checkout from before the sync began is never sent.
        time.sleep(1)
        shopper = _subscriber(stage)
        stranger = stage.shop("add_customer", email="browsing@example.com", email_state="NOT_SUBSCRIBED")
        lines = [{"product": stage.shop("products", fields=["id"])[0]["id"]}]
        for customer in (stranger, shopper["id"]):
            stage.shop("add_checkout", customer=customer, lines=lines)
        until("both checkouts", lambda: len(list(stage.api.items(f"{carts}/records"))) == 2)
        events = until("the cart's event", lambda: stage.brevo("events"))
        stage.reschedule(carts, 30)
        found = [(event["event_name"], event["email"]) for event in events]
        _expect(found == [(_CART_EVENT, shopper["email"].lower())], "Brevo has other events than the one.")
        _expect(events[0]["event_properties"]["url"].endswith("/recover"), "The event has no link.")
        step.result = (
            f"Two shoppers left a cart. Brevo got {_CART_EVENT}, with the link back to it, "
            "only for the one who consents"
        )


def _members(consent: str) -> str:
    rows = (f"{n},member{n}@example.com,{consent}" for n in range(1, MEMBERS + 1))
    return "\n".join(["Id,Email,Newsletter", *rows])


def broken_consent(story: Story) -> None:
    stage, screen = story.stage, story.screen
    screen.heading("An export that loses its consent column")
    file, list_id = stage.connect("csv", "Club members"), stage.brevo("create_list", name="Club")

    def upload(consent: str) -> None:
        stage.api.request("PUT", f"/connections/{file}/file", content=_members(consent))

    def mailable() -> int:
        return len(stage.brevo("members", list_id=list_id, mailable_only=True))

    with screen.step("Held", f"Loading {MEMBERS} club members from a file") as step:
        upload("yes")
        rule = {
            "source": {"connection_id": file, "key": "id"},
            "destination": {"connection_id": story.brevo_id, "list_id": list_id},
            "consent": "newsletter",
            "mapping": {"email": "email"},
        }
        club = stage.publish("Club members", rule, every_seconds=_HOUR)
        stage.outcome(stage.first_run(club))
        _expect(mailable() == MEMBERS, "The club's members did not all arrive.")
        step.show("The next file has no consent for anyone")
        upload("")
        run = stage.outcome(stage.api.post(f"{club}/runs"))
        _expect(run["status"] == "held", f"The run ended as {run['status']}, and was not held.")
        _expect(mailable() == MEMBERS, "A broken file took people off the list.")
        step.result = (
            f"Consent came empty for all {MEMBERS} members. The run was held before the first of "
            f"{run['hold']['would_remove']} removals, and nobody was blocked"
        )

    with screen.step("Healed", "The export is fixed") as step:
        upload("yes")
        stage.api.post(f"/runs/{run['id']}/cancel")
        run = stage.outcome(stage.api.post(f"{club}/runs"))
        _expect(run["status"] == "succeeded", f"The run ended as {run['status']}: {run['error']}")
        _expect(mailable() == MEMBERS, "Not all of the club's members are mailable.")
        until("the sync to be healthy", lambda: stage.api.get(f"{club}/health")["status"] == "healthy")
        step.result = f"With the file fixed, the sync is healthy again and all {MEMBERS} are still mailable"


def false_silence(story: Story) -> None:
    stage, screen, email = story.stage, story.screen, "overlooked@example.com"
    screen.heading('A source that says "OK, nothing"')
    with screen.step("Caught", "The shop hides a new subscriber") as step:
        stage.shop("fault", kind="empty_zero_counts", times=None, match="customers(")
        stage.shop("add_customer", email=email, first_name="Late", last_name="Sample")
        alert = until("the alert", story.open_alerts)[0]
        until("the alert's webhook", lambda: _announced(stage, alert))
        step.result = "The shop hid a new subscriber behind a 200. The on-call channel was told:"
    screen.quote(alert["message"])

    with screen.step("Recovered", "The shop answers properly again") as step:
        _expect(not story.contact(email), "The hidden subscriber was never hidden.")
        stage.shop("clear_faults")
        until("the hidden subscriber", lambda: story.contact(email))
        until("the alert to resolve", lambda: not story.open_alerts())
        step.result = "Once the shop answered again, the hidden subscriber arrived and the alert resolved"
    stage.reschedule(story.sync, 10)


def _announced(stage: Stage, alert: Json) -> bool:
    heard = stage.sandbox.call("receiver", "on-call", "requests")
    return any(request["json"]["data"]["id"] == alert["id"] for request in heard)


SCENES = (publish, crash, webhook, withdrawal, paused_withdrawal, order, cart, false_silence, broken_consent)
