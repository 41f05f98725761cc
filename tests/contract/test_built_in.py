"""Every registered connector passes the contract suite."""

import pytest

from app.connectors import registered
from app.kit.testing import DestinationContract, DestinationRig, SourceContract, SourceRig, linked
from tests.support.ghost import ghost_server as ghost_server
from tests.support.ghost import site as site
from tests.support.hooks import PUSH_SECRET
from tests.support.links import sandbox_settings
from tests.support.mariadb import PASSWORD, mariadb  # noqa: F401
from tests.support.scenes import short
from tests.support.stores import stored
from tests.support.warehouse import warehouse  # noqa: F401

IDS = {str(number) for number in range(1, 6)}


def names(addresses):
    return {address.partition("@")[0] for address in addresses}


@pytest.fixture
def connect(sandbox, clock):
    return lambda kind, config, secret: linked(
        registered()[kind], config, secret, sandbox_settings(sandbox), clock
    )


class TestShopifySource(SourceContract):
    kind = "shopify"

    @pytest.fixture(params=["customers", "orders", "products"])
    async def rig(self, request, sandbox, connect):
        shop = sandbox.shopify.get("acme")
        shop.configure(unlimited=True)
        shop.seed_customers(5)
        shop.seed_products(5)
        shop.seed_orders(5)
        ids = {short(record["id"]) for record in getattr(shop, request.param)()}

        def fail():
            shop.fault("internal_error", times=None)

        async with connect(self.kind, {"shop": "acme"}, {"access_token": "shpat_acme"}) as link:
            yield SourceRig(registered()[self.kind], link, {"stream": request.param}, fail, ids)


class TestPostgresSource(SourceContract):
    kind = "postgres"

    @pytest.fixture(params=[None, "changed"], ids=["whole", "by cursor"])
    async def rig(self, request, warehouse, connect):  # noqa: F811
        await warehouse.db.execute(
            "CREATE TABLE t AS SELECT id, now() - id * interval '1d' changed FROM generate_series(1, 5) id"
        )
        options = {"query": "SELECT * FROM t", "key": "id", "cursor_column": request.param}

        async def fail():
            await warehouse.db.execute("DROP TABLE t")

        async with connect(self.kind, warehouse.config, warehouse.secret) as link:
            yield SourceRig(registered()[self.kind], link, options, fail, IDS)


class TestMySqlSource(SourceContract):
    kind = "mysql"

    @pytest.fixture(params=[None, "changed"], ids=["whole", "by cursor"])
    async def rig(self, request, mariadb, connect):  # noqa: F811
        name = mariadb.create_database()
        mariadb.run("CREATE TABLE t AS SELECT seq id, now() - INTERVAL seq DAY changed FROM seq_1_to_5", name)
        options = {"query": "SELECT * FROM t", "key": "id", "cursor_column": request.param}
        async with connect(self.kind, mariadb.config(name), {"password": PASSWORD}) as link:
            yield SourceRig(
                registered()[self.kind], link, options, lambda: mariadb.run("DROP TABLE t", name), IDS
            )


class TestSnowflakeSource(SourceContract):
    kind = "snowflake"

    @pytest.fixture(params=[None, "changed"], ids=["whole", "by cursor"])
    async def rig(self, request, snowflake, connect):
        rows = ", ".join(f"({id}, '2026-01-0{id}')" for id in IDS)
        snowflake.run(f"CREATE TABLE t (id int, changed timestamp_tz); INSERT INTO t VALUES {rows}")
        options = {"query": "SELECT * FROM t", "key": "id", "cursor_column": request.param}
        async with connect(self.kind, snowflake.config, snowflake.secret) as link:
            yield SourceRig(
                registered()[self.kind], link, options, lambda: snowflake.run("DROP TABLE t"), IDS
            )


class TestCsvSource(SourceContract):
    kind = "csv"

    @pytest.fixture
    async def rig(self, rt):
        async with stored(rt, registered()[self.kind]) as file:
            await file.upload("id,name\n" + "".join(f"{id},Sample\n" for id in sorted(IDS)))
            yield SourceRig(file.connector, file.link, {"key": "id"}, lambda: file.upload("a,b\n1,2\n"), IDS)


class TestPushSource(SourceContract):
    kind = "push"

    @pytest.fixture
    async def rig(self, rt):
        async with stored(rt, registered()[self.kind], signing_secret=PUSH_SECRET) as journal:
            await journal.push(*({"id": id, "name": "Sample"} for id in sorted(IDS)))
            yield SourceRig(journal.connector, journal.link, {"key": "id"}, None, IDS)


class TestBrevoDestination(DestinationContract):
    kind = "brevo"

    @pytest.fixture(params=["contacts", "orders", "products"])
    async def rig(self, request, sandbox, connect):
        account = sandbox.brevo.get("synthetic-key")
        account.configure(unlimited=True)
        account.activate_ecommerce()
        list_id = account.create_list()
        order = {"email": "a@example.com", "createdAt": "2026-01-01T00:00:00Z", "status": "paid", "amount": 1}
        options, sample, held = {
            "contacts": (
                {"list_id": list_id},
                lambda id: {"email": f"{id}@example.com", "FIRSTNAME": "Sample"},
                lambda: {email.partition("@")[0] for email in account.members(list_id)},
            ),
            "orders": ({}, lambda id: order | {"id": id}, lambda: {each["id"] for each in account.orders()}),
            "products": (
                {},
                lambda id: {"id": id, "name": "Sample"},
                lambda: {each["id"] for each in account.products() if not each["isDeleted"]},
            ),
        }[request.param]

        def fail():
            account.fault("status", status=500, times=None)

        async with connect(self.kind, {}, {"api_key": "synthetic-key"}) as link:
            options |= {"object": request.param}
            yield DestinationRig(
                registered()[self.kind],
                link,
                options,
                fail,
                sample,
                held,
                mailable=lambda: {
                    each["email"].partition("@")[0] for each in account.contacts() if each["mailable"]
                },
                opt_out=lambda id: account.unsubscribe(f"{id}@example.com"),
            )


class TestKlaviyoDestination(DestinationContract):
    kind = "klaviyo"

    @pytest.fixture
    async def rig(self, sandbox, connect):
        account = sandbox.klaviyo.get("synthetic-key")
        account.configure(unlimited=True)
        list_id = account.create_list()
        async with connect(self.kind, {}, {"api_key": "synthetic-key"}) as link:
            yield DestinationRig(
                registered()[self.kind],
                link,
                options={"list_id": list_id},
                fail=lambda: account.fault("status", status=500, times=None),
                sample=lambda id: {"email": f"{id}@example.com", "first_name": "Sample"},
                held=lambda: names(account.members(list_id)),
                mailable=lambda: names(each["email"] for each in account.profiles() if each["mailable"]),
                opt_out=lambda id: account.unsubscribe(f"{id}@example.com"),
            )


class TestGhostDestination(DestinationContract):
    kind = "ghost"

    @pytest.fixture
    async def rig(self, site, connect):
        async with connect(self.kind, **site.connection()) as link:
            yield DestinationRig(
                registered()[self.kind],
                link,
                options={"newsletter_id": site.newsletter_id},
                fail=lambda: setattr(site, "failing", 500),
                sample=lambda id: {"email": site.address(id), "name": "Sample"},
                held=lambda: names(site.mailable()),
                mailable=lambda: names(site.mailable()),
                opt_out=lambda id: site.unsubscribe(site.address(id)),
            )


class TestHttpDestination(DestinationContract):
    kind = "http"

    @pytest.fixture
    async def rig(self, sandbox, connect):
        endpoint = sandbox.receiver.get("hook")
        config, secret = {"url": sandbox.receiver_url("hook")}, {"signing_secret": PUSH_SECRET}
        async with connect(self.kind, config, secret) as link:
            yield DestinationRig(
                registered()[self.kind],
                link,
                options={},
                fail=lambda: endpoint.fault("status", status=500, times=None),
                sample=lambda id: {"name": f"Sample {id}"},
                held=lambda: set(endpoint.state()),
            )


def test_no_registered_connector_is_left_out():
    for contract, end in ((SourceContract, "source"), (DestinationContract, "destination")):
        covered = {suite.kind for suite in contract.__subclasses__() if suite.__module__ == __name__}
        assert covered == {kind for kind, connector in registered().items() if getattr(connector, end)}
