"""One request's view of a shop: what it may see, and the faults that bend what it finds."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from app.sandbox.faults import Fault, Faults
from app.sandbox.shopify.api import paging
from app.sandbox.shopify.api.paging import BadRequest, Page
from app.sandbox.shopify.api.search import Filter, Search
from app.sandbox.shopify.records import DAY, TABLES, Customer, Json, Order, micros, number
from app.sandbox.shopify.store import Store
from app.sandbox.shopify.table import Table

ORDER_HISTORY = 60 * DAY
SCOPES = {
    "Customer": "read_customers",
    "Order": "read_orders",
    "AbandonedCheckout": "read_orders",
    "Product": "read_products",
    "ProductVariant": "read_products",
}
FIELD_SCOPES = {
    "customersCount": "read_customers",
    "ordersCount": "read_orders",
    "productsCount": "read_products",
    "marketingUnsubscribeUrl": "write_customers",
    "abandonedCheckoutsCount": "read_orders",
    **dict.fromkeys(("customerCreate", "customerDelete", "tagsAdd", "metafieldsSet"), "write_customers"),
    "customerEmailMarketingConsentUpdate": "write_customers",
    **dict.fromkeys(("orderCreate", "orderDelete"), "write_orders"),
}
PROTECTED_TYPES = {"Customer", "Order", "AbandonedCheckout"}
PROTECTED_FIELDS = {
    "Customer": {"firstName", "lastName", "displayName"},
    "CustomerEmailAddress": {"emailAddress"},
    "CustomerPhoneNumber": {"phoneNumber"},
    "Order": {"email", "phone", "statusPageUrl"},
    "MailingAddress": {"address1", "address2", "zip", "firstName", "lastName", "name", "phone"},
}
EMPTY_FAULTS = ("empty", "empty_zero_counts", "empty_all")
READ_FAULTS = (
    *EMPTY_FAULTS,
    "missing_record",
    "missing_by_time",
    "ignored_filter",
    "invalid_cursor",
    "redacted",
    "scope_withdrawn",
)


@dataclass(frozen=True)
class Denied:
    """Stands where a refused value would be, until nulls are propagated."""

    message: str
    extensions: Mapping[str, str]


class Read:
    def __init__(self, store: Store, faults: Faults, line: str) -> None:
        self.store = store
        self.settings = store.settings
        self.searches: list[Json] = []
        self.consents: list[tuple[int, str, str | None, str | None]] = []
        self._faults = faults
        self._line = line
        self._struck: dict[tuple[str, ...], Fault | None] = {}
        self.scopes = list(self.settings.scopes)
        if fault := self._fault("scope_withdrawn"):
            withdrawn = [fault.args["scope"]] if "scope" in fault.args else SCOPES.values()
            self.scopes = [scope for scope in self.scopes if scope not in withdrawn]
        whole_history = "read_all_orders" in self.scopes
        self._oldest_order = None if whole_history else micros(store.now()) - ORDER_HISTORY

    def denial(self, parent: str, field: str, subject: str) -> Denied | None:
        """Why `parent.field`, which yields the type `subject`, may not be read."""
        scope = FIELD_SCOPES.get(field) or SCOPES.get(subject)
        if scope and scope not in self.scopes and scope.replace("read_", "write_") not in self.scopes:
            access = f"`{scope}` access scope."
            message = f"Access denied for {field} field. Required access: {access}"
            return Denied(message, {"code": "ACCESS_DENIED", "requiredAccess": access})
        if subject in PROTECTED_TYPES and self.settings.protected_data_level < 1:
            message = f"This app is not approved to access the {subject} object."
            return self._unapproved(message)
        if field == "smsMarketingConsent" and self.settings.sms_consent_needs_phone:
            field = "phoneNumber"
        if field in PROTECTED_FIELDS.get(parent, ()) and self._redacts(field):
            return self._unapproved(f"This app is not approved to use the {field} field.")
        return None

    def _unapproved(self, message: str) -> Denied:
        return Denied(message, {"code": "ACCESS_DENIED"} if self.settings.refusals_have_code else {})

    def hides_last_order(self, customer: Customer) -> bool:
        orders = self.store.tables["orders"]
        return customer.last_order in orders.rows and self.by_id(orders, customer.last_order) is None

    def by_id(self, table: Table[Any], id: int | None) -> Any:
        record = None if id is None else table.rows.get(id)
        if isinstance(record, Order) and self._oldest_order and record.created_at < self._oldest_order:
            return None
        return record

    def node(self, id: str, kind: str | None = None) -> Any:
        name, _, digits = id.removeprefix("gid://shopify/").partition("/")
        if not id.startswith("gid://shopify/") or not digits or kind not in (None, name):
            raise BadRequest(f"Invalid global id '{id}'")
        table = self.store.tables.get(TABLES.get(name, ""))
        return self.by_id(table, int(digits)) if table and digits.isdecimal() else None

    def nodes(self, ids: list[str]) -> list[Any]:
        if len(ids) > paging.MAX_PAGE:
            raise BadRequest(f"The input array size of {len(ids)} is greater than the maximum of 250.")
        return [self.node(id) for id in ids]

    def page(self, root: str, args: Json) -> Page:
        if args.get("after") is not None and self._fault("invalid_cursor"):
            raise BadRequest(paging.INVALID_CURSOR)
        wanted = self._filter(root, args)
        # Reading from the newest end is how a client asks for a witness.
        witness = bool(args["reverse"]) != (args.get("last") is not None)
        if (empty := self._fault(*EMPTY_FAULTS)) and (not witness or empty.kind == "empty_all"):
            return paging.list_page([], args | {"after": None, "before": None})
        page = paging.search_page(self._table(root), wanted, args)
        if page.nodes and not witness and (missing := self._fault("missing_record")):
            # The same record stays missing for as long as the fault lasts.
            id = str(missing.args.setdefault("id", page.nodes[len(page.nodes) // 2].id)).rpartition("/")[2]
            page.nodes = [node for node in page.nodes if str(node.id) != id]
        return page

    def count(self, root: str, args: Json) -> Json:
        wanted = self._filter(root, args)
        if (empty := self._fault(*EMPTY_FAULTS)) and empty.kind != "empty":
            return {"count": 0, "precision": "EXACT"}
        return paging.count(self._table(root.removesuffix("Count")), wanted, args["limit"])

    def consent(self, customer: Customer, channel: str) -> str | None:
        """A customer's consent, noted as served."""
        address = customer.email if channel == "email" else customer.phone
        state = customer.email_state if channel == "email" else customer.sms_state
        if self.settings.record_served:
            self.consents.append((customer.id, channel, address, state if address else None))
        return state if address else None

    def _table(self, root: str) -> Table[Any]:
        return self.store.tables["checkouts" if root == "abandonedCheckouts" else root]

    def _filter(self, root: str, args: Json) -> Filter:
        wanted = Filter()
        if query := args.get("query"):
            search = Search(root, query, self.settings)
            wanted, warnings = search.filter, search.warnings
            if ignored := self._fault("ignored_filter"):
                unknown = {"field": query.partition(":")[0], "code": "invalid_field"}
                warning = unknown | {"message": "Invalid search field for this query."}
                wanted, warnings = Filter(), [warning] if ignored.args.get("warn", True) else []
            found: Json = {"path": [root], "query": query}
            self.searches.append(found | {"warnings": warnings} if warnings else found)
        by_time = "updated_at" in wanted.bounds or args.get("sortKey") == "UPDATED_AT"
        if by_time and (lost := self._fault("missing_by_time")):
            wanted.tests.append(lambda record: record.id != number(lost.args["id"]))
        if root.startswith("orders") and self._oldest_order:
            wanted.narrow("created_at", low=self._oldest_order)
        return wanted

    def _redacts(self, field: str) -> bool:
        if self.settings.protected_data_level < 2 or field in self.settings.withheld_fields:
            return True
        fault = self._fault("redacted")
        return fault is not None and field in fault.args.get("fields", [field])

    def _fault(self, *kinds: str) -> Fault | None:
        """A request uses a fault up once, and only if it asks for something that the fault bends."""
        if kinds not in self._struck:
            self._struck[kinds] = self._faults.take(self._line, *kinds)
        return self._struck[kinds]
