"""A development store, read and written without the connector, so that its answers are seen as they are."""

from collections.abc import Mapping

from app.connectors.shopify.client import API_VERSION
from app.connectors.shopify.config import Config
from app.core.settings import Settings
from livecheck.session import Failed, Json, Session

NEEDED_SCOPES = {"write_customers", "write_orders"}
_SHOP = (
    "{ shop { currencyCode plan { partnerDevelopment } } currentAppInstallation { accessScopes { handle } } }"
)
_CREATE_CUSTOMER = """mutation($input: CustomerInput!) {
    customerCreate(input: $input) { customer { id } userErrors { field } }
}"""
_DELETE_CUSTOMER = "mutation($id: ID!) { customerDelete(input: {id: $id}) { userErrors { field } } }"
_CREATE_ORDER = """mutation($order: OrderCreateOrderInput!) {
    orderCreate(order: $order) { order { id } userErrors { field } }
}"""
_DELETE_ORDER = "mutation($id: ID!) { orderDelete(orderId: $id) { userErrors { field } } }"


class Shop:
    def __init__(self, session: Session, settings: Settings, name: str) -> None:
        self.session = session
        self.scopes: set[str] = set()
        self._url = Config(shop=name).url(settings, "/admin")
        self._token = self._currency = ""

    async def open(self, credentials: Mapping[str, str]) -> None:
        """Only reads. It raises `Failed` for a shop that must not be written to."""
        self._token = credentials.get("access_token") or await self._new_token(credentials)
        data = await self.data(_SHOP)
        if data["shop"]["plan"]["partnerDevelopment"] is not True:
            raise Failed("This shop is not a development store, so nothing was done.")
        self._currency = data["shop"]["currencyCode"]
        self.scopes = {scope["handle"] for scope in data["currentAppInstallation"]["accessScopes"]}
        if not self.scopes >= NEEDED_SCOPES or not self.scopes & {"read_products", "write_products"}:
            raise Failed("Give the app the scopes write_customers, write_orders and read_products.")

    async def _new_token(self, credentials: Mapping[str, str]) -> str:
        form = {"grant_type": "client_credentials", **credentials}
        reply = await self.session.request("POST", f"{self._url}/oauth/access_token", data=form)
        if not reply.is_success:
            raise Failed(f"Shopify refused the client id and secret (HTTP {reply.status_code}).")
        return str(reply.json()["access_token"])

    async def ask(self, query: str, **variables: Json) -> Json:
        """The whole answer, with its errors."""
        reply = await self.session.request(
            "POST",
            f"{self._url}/api/{API_VERSION}/graphql.json",
            json={"query": query, "variables": variables},
            headers={"X-Shopify-Access-Token": self._token, "Shopify-Search-Query-Debug": "1"},
        )
        if not reply.is_success:
            raise Failed(f"Shopify answered HTTP {reply.status_code}.")
        return reply.json()

    async def data(self, query: str, **variables: Json) -> Json:
        answer = await self.ask(query, **variables)
        if answer.get("errors"):
            raise Failed("Shopify answered with an error. Check the app's access to protected customer data.")
        return answer["data"]

    async def change(self, mutation: str, **variables: Json) -> Json:
        (payload,) = (await self.data(mutation, **variables)).values()
        if payload["userErrors"]:
            raise Failed("Shopify refused a change.")
        return payload

    async def add_customer(self, name: str, **fields: Json) -> str:
        consent = {"marketingState": "SUBSCRIBED", "marketingOptInLevel": "SINGLE_OPT_IN"}
        given = {"email": self.session.address(name), "emailMarketingConsent": consent, **fields}
        id: str = (await self.change(_CREATE_CUSTOMER, input=given))["customer"]["id"]
        self.session.remove_later("a customer in the shop", lambda: self.delete_customer(id))
        return id

    async def delete_customer(self, id: str) -> None:
        if (await self.data("query($id: ID!) { customer(id: $id) { id } }", id=id))["customer"]:
            await self.change(_DELETE_CUSTOMER, id=id)

    async def add_order(self, customer: str) -> None:
        price = {"shopMoney": {"amount": "1.00", "currencyCode": self._currency}}
        order = {
            "customer": {"toAssociate": {"id": customer}},
            "lineItems": [{"title": self.session.tag, "quantity": 1, "priceSet": price}],
        }
        id = (await self.change(_CREATE_ORDER, order=order))["order"]["id"]
        self.session.remove_later("an order in the shop", lambda: self.change(_DELETE_ORDER, id=id))
