"""For `--keep`: syncs in every state that is worth a look, and a shop that keeps changing."""

import random
import time
from itertools import count

from app.client import Json
from app.demo.screen import Screen
from app.demo.stage import Stage

_OUTLET = "acme-outlet"
_SECONDS_BETWEEN_EVENTS = 2


def change_the_shop(stage: Stage) -> None:
    """Until interrupted."""
    shop, rng = stage.shop, random.Random(0)
    customers = [customer["id"] for customer in shop("customers", fields=["id"])]
    products = [product["id"] for product in shop("products", fields=["id"])]
    for serial in count(1):
        for visitor in range(rng.randint(0, 3)):
            email = f"visitor{serial}-{visitor}@example.com"
            state = rng.choice(["SUBSCRIBED", "SUBSCRIBED", "NOT_SUBSCRIBED"])
            shop("add_customer", email=email, email_state=state, first_name="Visitor", last_name="Sample")
        if rng.random() < 0.5:
            shop("add_order", customer=rng.choice(customers), lines=[{"product": rng.choice(products)}])
        if rng.random() < 0.1:
            shop("update_customer", id=rng.choice(customers), email_state="UNSUBSCRIBED")
        time.sleep(_SECONDS_BETWEEN_EVENTS)


def _sign_ups() -> str:
    """One address in five has a slip in it."""
    rows = (f"{n},guest{n}{'@' if n % 5 else ' at '}example.com,Guest {n},yes" for n in range(1, 61))
    return "\n".join(["Id,Email,Name,Newsletter", *rows])


def add_more_syncs(stage: Stage, screen: Screen) -> None:
    screen.heading("More to look at")
    with screen.step("Syncs", "Adding five more") as step:
        # Hours of runs a few seconds apart would use up Brevo's hourly quota.
        stage.brevo("configure", unlimited=True, record_writes=False)
        stage.sandbox.call("shopify", _OUTLET, "seed_customers", n=300)
        known = {connection["kind"]: connection["id"] for connection in stage.api.items("/connections")}
        outlet = stage.connect_shop("Outlet shop", _OUTLET)
        crm = stage.connect("http", "CRM", config={"url": stage.sandbox.receiver_url("crm")})
        file = stage.connect("csv", "Trade fair sign-ups")
        stage.api.request("PUT", f"/connections/{file}/file", content=_sign_ups())

        def customers(shop: str) -> Json:
            return {"connection_id": shop, "stream": "customers"}

        def new_list(name: str) -> Json:
            list_id = stage.brevo("create_list", name=name)
            return {"connection_id": known["brevo"], "object": "contacts", "list_id": list_id}

        new_list("Practice")
        rules: dict[str, Json] = {
            "Product catalogue": {
                "source": {"connection_id": known["shopify"], "stream": "products"},
                "destination": {"connection_id": known["brevo"], "object": "products"},
            },
            "Wholesale customers to CRM": {
                "source": customers(known["shopify"]),
                "destination": {"connection_id": crm},
                "filter": "'wholesale' in tags",
                "mapping": {"email": "email", "name": "[first_name, last_name] | join(' ')"},
            },
            "VIP list": {
                "source": customers(known["shopify"]),
                "destination": new_list("VIP"),
                "filter": "'vip' in tags",
                "limits": {"max_writes": 250},
            },
            "Trade fair sign-ups": {
                "source": {"connection_id": file, "key": "id"},
                "destination": new_list("Trade fair"),
                "consent": "newsletter",
                "mapping": {"email": "email", "FIRSTNAME": "name"},
            },
            "Outlet customers": {"source": customers(outlet), "destination": new_list("Outlet")},
        }
        syncs = {name: stage.publish(name, rule, 60, pause_after_failures=1) for name, rule in rules.items()}
        for name, sync in syncs.items():
            step.show(f"Running {name}")
            stage.outcome(stage.first_run(sync))

        stage.api.post(f"{syncs['Wholesale customers to CRM']}/pause")
        stage.sandbox.call("shopify", _OUTLET, "fault", kind="unauthorized", times=None)
        stage.outcome(stage.api.post(f"{syncs['Outlet customers']}/runs"))
        # The cause is gone, so publishing it again heals it.
        stage.sandbox.call("shopify", _OUTLET, "clear_faults")
        totals = stage.api.get("/health", limit=1)["totals"]
        step.result = ", ".join(f"{number} {status}" for status, number in totals.items() if number)
