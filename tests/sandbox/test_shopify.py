"""Reading the simulated shop: search, paging, cost, access and faults."""

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from app.sandbox.shopify import Shop
from app.sandbox.shopify.api.paging import count, search_page
from app.sandbox.shopify.api.search import Filter
from app.sandbox.shopify.records import gid
from tests.support.shopify_admin import CONTACTS, DAY, NOON


def codes(answer):
    return {error["extensions"]["code"] for error in answer["errors"]}


async def test_cursors_walk_600_ties_whose_ids_do_not_increase(admin):
    added = [admin.shop.add_customer() for _ in range(600)]
    read, page = [], {"pageInfo": {"hasNextPage": True, "endCursor": None}}
    while page["pageInfo"]["hasNextPage"]:
        page = (await admin.read(after=page["pageInfo"]["endCursor"]))["page"]
        read += [node["id"] for node in page["nodes"]]
    assert sorted(read) == sorted(added)
    assert read != added
    beyond = (await admin.read(after=page["pageInfo"]["endCursor"]))["page"]
    assert beyond == {"nodes": [], "pageInfo": {"hasNextPage": False, "endCursor": None}}


async def test_a_time_is_shown_in_seconds_and_searched_more_finely(admin):
    exact = admin.shop.add_customer(updated_at="2027-01-10T10:00:00Z")
    later = admin.shop.add_customer(updated_at="2027-01-10T10:00:00.6Z")
    assert {node["updatedAt"] for node in (await admin.read())["page"]["nodes"]} == {"2027-01-10T10:00:00Z"}
    assert await admin.ids("updated_at:>'2027-01-10T10:00:00Z'") == [exact, later]
    assert await admin.ids("updated_at:<='2027-01-10T10:00:00Z'") == [exact]
    admin.shop.configure(whole_day_customer_filter=True)
    assert await admin.ids("updated_at:<='2027-01-10T09:00:00Z'") == [exact, later]


async def test_an_unquoted_time_becomes_the_shops_own_day(admin):
    customer = admin.shop.add_customer(updated_at="2027-01-10T02:00:00Z")
    assert await admin.ids("updated_at:>='2027-01-10T01:00:00Z'") == [customer]
    assert await admin.ids("updated_at:>=2027-01-10T01:00:00Z") == []


async def test_search_terms_combine(admin):
    active = admin.shop.add_product(tags=["sale"], updated_at=1)
    draft = admin.shop.add_product(status="DRAFT", updated_at=2)
    admin.shop.add_product(status="ARCHIVED", tags=["sale"], updated_at=3)
    assert await admin.ids("status:active,draft", "products") == [active, draft]
    assert await admin.ids("(tag:sale OR status:draft) AND -status:archived", "products") == [active, draft]
    assert await admin.ids("NOT tag:sale", "products") == [draft]


async def test_an_unknown_search_field_filters_nothing_and_warns_only_on_request(admin):
    admin.shop.add_customer()
    query = """{ customers(first: 5, query: "created_at:>='2030-01-01T00:00:00Z'") { nodes { id } } }"""
    answer = await admin.ask(query)
    assert len(answer["data"]["customers"]["nodes"]) == 1
    assert answer["extensions"]["search"][0]["warnings"][0]["code"] == "invalid_field"
    assert "search" not in (await admin.ask(query, debug="0"))["extensions"]


async def test_search_trails_an_edit_that_a_read_by_id_shows(admin):
    customer = admin.shop.add_customer(updated_at=NOON - DAY)
    admin.shop.configure(index_lag=120)
    admin.shop.update_customer(customer, note="new")
    window = "updated_at:>='2027-01-10T11:00:00Z'"
    assert (await admin.read(q=window))["total"] == {"count": 0}
    assert (await admin.ask(f'{{ customer(id: "{customer}") {{ note }} }}'))["data"]["customer"][
        "note"
    ] == "new"
    admin.now += 120
    assert await admin.ids(window) == [customer]


@settings(derandomize=True, max_examples=60, deadline=None)
@given(
    st.lists(st.tuples(st.sampled_from(["write", "delete", "wait"]), st.integers(1, 5), st.integers(0, 9)))
)
def test_the_index_ends_up_equal_to_the_truth(steps):
    clock = [NOON]
    shop = Shop("acme", lambda: clock[0])
    table = shop.tables["customers"]
    for action, id, seconds in steps:
        count(table, Filter(), None)
        if action == "wait":
            clock[0] += seconds
        elif id not in table.rows:
            shop.add_customer(id=id, lag=seconds)
        elif action == "write":
            shop.update_customer(id, lag=seconds)
        else:
            shop.delete_customer(id)
    clock[0] += 10
    page = search_page(table, Filter(), {"first": 9, "sortKey": "UPDATED_AT", "reverse": False})
    truth = sorted(shop.customers(), key=lambda customer: (customer["updated_at"], customer["id"]))
    assert [gid(node) for node in page.nodes] == [customer["id"] for customer in truth]
    assert count(table, Filter(), None)["count"] == len(truth)


async def test_a_count_stops_at_its_limit(admin):
    assert admin.shop.seed_customers(10_050) == 5_829
    answer = await admin.ask(
        "{ a: customersCount { count precision } b: customersCount(limit: null) { count } }"
    )
    assert answer["data"] == {"a": {"count": 10_000, "precision": "AT_LEAST"}, "b": {"count": 10_050}}


async def test_the_bucket_throttles_and_refills_by_the_clock(admin):
    admin.shop.seed_customers(250)
    answers = [await admin.ask(CONTACTS) for _ in range(36)]
    assert answers[0]["extensions"]["cost"]["requestedQueryCost"] == 57
    assert ["errors" in answer for answer in answers] == [False] * 35 + [True]
    assert codes(answers[-1]) == {"THROTTLED"}
    admin.now += 1
    assert "errors" not in await admin.ask(CONTACTS)


async def test_a_query_over_1000_points_is_refused(admin):
    variants = "product { variants(first: 250) { nodes { id } } }"
    query = f"{{ orders(first: 250) {{ nodes {{ lineItems(first: 250) {{ nodes {{ {variants} }} }} }} }} }}"
    assert codes(await admin.ask(query)) == {"MAX_COST_EXCEEDED"}


async def test_a_redacted_email_looks_like_no_email_but_for_the_errors(admin):
    admin.shop.add_customer(first_name="Ada")
    admin.shop.fault("redacted")
    answer = await admin.ask(CONTACTS)
    (node,) = answer["data"]["customers"]["nodes"]
    assert (node["firstName"], node["defaultEmailAddress"]) == (None, None)
    assert answer["errors"][1]["path"] == ["customers", "nodes", 0, "defaultEmailAddress", "emailAddress"]
    admin.shop.configure(protected_data_level=1)
    assert (await admin.ask("{ customers(first: 1) { nodes { displayName } } }"))["data"] is None


async def test_a_withdrawn_scope_denies_pages_and_reads_by_id(admin):
    customer = admin.shop.add_customer()
    admin.shop.fault("scope_withdrawn", times=None, scope="read_customers")
    assert codes(await admin.ask(CONTACTS)) == {"ACCESS_DENIED"}
    answer = await admin.ask("query($ids: [ID!]!) { nodes(ids: $ids) { id } }", ids=[customer])
    assert (answer["data"], codes(answer)) == ({"nodes": [None]}, {"ACCESS_DENIED"})


async def test_orders_past_60_days_vanish_without_an_error(admin):
    old, recent = (admin.shop.add_order(created_at=NOON - days * DAY, updated_at=NOON) for days in (61, 59))
    admin.shop.configure(scopes=["read_orders"])
    assert await admin.ids(None, "orders") == [recent]
    assert (await admin.read("orders"))["total"] == {"count": 1}
    answer = await admin.ask(f'{{ order(id: "{old}") {{ id }} }}')
    assert answer["data"] == {"order": None}
    assert "errors" not in answer


async def test_an_order_pages_its_lines_and_outlives_their_product(admin):
    product = admin.shop.add_product(variants=[{"price": "19.90"}])
    order = admin.shop.add_order(lines=[{"product": product}] * 300)
    admin.shop.refund_order(order, quantities=[1])
    admin.shop.delete_product(product)
    query = """query($id: ID!, $after: String) { order(id: $id) { netPaymentSet { shopMoney { amount } }
      lineItems(first: 250, after: $after) { nodes { id product { id } } pageInfo { endCursor } } } }"""
    first = (await admin.ask(query, id=order))["data"]["order"]
    rest = (await admin.ask(query, id=order, after=first["lineItems"]["pageInfo"]["endCursor"]))["data"]
    lines = first["lineItems"]["nodes"] + rest["order"]["lineItems"]["nodes"]
    assert lines == [{"id": line["id"], "product": None} for line in admin.shop.order(order)["lines"]]
    assert first["netPaymentSet"]["shopMoney"]["amount"] == "5950.1"


async def test_a_merge_moves_orders_to_the_survivor(admin):
    kept, gone = admin.shop.add_customer(email="kept@example.com"), admin.shop.add_customer()
    order = admin.shop.add_order(customer=gone)
    admin.shop.merge_customers(kept, gone)
    assert await admin.ids(None) == [kept]
    assert admin.shop.orders(["id", "customer", "email"]) == [
        {"id": order, "customer": kept, "email": "kept@example.com"}
    ]


@pytest.mark.parametrize("root", ["customers", "orders"])
@pytest.mark.parametrize(
    ("fault", "expected"),
    [
        ("empty", (0, 5, 1)),
        ("empty_zero_counts", (0, 0, 1)),
        ("empty_all", (0, 0, 0)),
        ("missing_record", (4, 5, 1)),
    ],
)
async def test_a_silent_fault_waits_for_a_page_and_bends_it_once(admin, root, fault, expected):
    getattr(admin.shop, f"seed_{root}")(5)
    admin.shop.fault(fault)
    await admin.ask("{ shop { id } }")
    for sizes in (expected, (5, 5, 1)):
        data = await admin.read(root)
        assert (len(data["page"]["nodes"]), data["total"]["count"], len(data["witness"]["nodes"])) == sizes


async def test_an_ignored_filter_returns_everything(admin):
    admin.shop.seed_customers(3)
    admin.shop.fault("ignored_filter")
    future = "updated_at:>='2030-01-01T00:00:00Z'"
    assert [len(await admin.ids(future)) for _ in range(2)] == [3, 0]


@pytest.mark.parametrize(("fault", "status"), [("frozen", 402), ("locked", 423), ("internal_error", 200)])
async def test_a_failure_has_its_status_and_the_sandboxs_date(admin, fault, status):
    admin.shop.fault(fault)
    response = await admin.post("{ shop { id } }")
    assert (response.status_code, response.headers["Date"]) == (status, "Sun, 10 Jan 2027 12:00:00 GMT")
    assert isinstance(response.json()["errors"], list if status == 200 else str)
    assert [request["status"] for request in admin.shop.requests()] == [status]


async def test_consent_is_recorded_as_served_only_when_an_answer_showed_it(admin):
    admin.shop.configure(record_served=True)
    customer = admin.shop.add_customer(email="a@example.com")
    await admin.read()
    admin.shop.fault("redacted")
    await admin.ask(CONTACTS)
    assert admin.shop.served() == []
    admin.shop.update_customer(customer, email_state="UNSUBSCRIBED", touch=False)
    await admin.ask(CONTACTS)
    served = [(entry["id"], entry["channel"], entry["state"]) for entry in admin.shop.served()]
    assert served == [(customer, "email", "UNSUBSCRIBED"), (customer, "sms", None)]
