"""Shopify's search syntax, as far as syncs use it."""

import re
from collections import deque
from collections.abc import Callable
from dataclasses import dataclass, field
from datetime import datetime, timedelta
from typing import Any
from zoneinfo import ZoneInfo

from app.sandbox.shopify.records import micros
from app.sandbox.shopify.settings import Settings

Test = Callable[[Any], bool]
UNBOUNDED = 2**70
TOKEN = re.compile(r"""[()]|(?:'[^']*'|"[^"]*"|[^\s()])+""")
TERM = re.compile(r"(\w+):(>=|<=|>|<|)(.*)")

_COMMON = {"id": "id", "updated_at": "updated_at"}
_CREATED = _COMMON | {"created_at": "created_at"}
# The column behind each field that takes a range. `customers` and its count name creation differently.
RANGES = {
    "customers": _COMMON | {"customer_date": "created_at"},
    "customersCount": _CREATED,
    "orders": _CREATED | {"processed_at": "processed_at"},
    "ordersCount": _CREATED | {"processed_at": "processed_at"},
    "products": _CREATED,
    "productsCount": _CREATED,
    "abandonedCheckouts": _CREATED,
    "abandonedCheckoutsCount": _CREATED,
}

_Words = dict[str, Callable[[Any], Any]]
_ORDER_WORDS: _Words = {
    "email": lambda order: [order.email],
    "tag": lambda order: order.tags,
    "test": lambda order: [order.test],
    "customer_id": lambda order: [order.customer],
    "financial_status": lambda order: [order.financial_status],
    "status": lambda order: [
        "any",
        "cancelled" if order.cancelled_at else "closed" if order.closed_at else "open",
    ],
}
_PRODUCT_WORDS: _Words = {
    "status": lambda product: [product.status],
    "tag": lambda product: product.tags,
    "handle": lambda product: [product.handle],
    "vendor": lambda product: [product.vendor],
}
# The values that each other field matches on a record.
WORDS: dict[str, _Words] = {
    "customers": {
        "email": lambda customer: [customer.email],
        "phone": lambda customer: [customer.phone],
        "tag": lambda customer: customer.tags,
        "state": lambda customer: [customer.state],
    },
    "customersCount": {},
    "abandonedCheckouts": {},
    "abandonedCheckoutsCount": {},
    "orders": _ORDER_WORDS,
    "ordersCount": _ORDER_WORDS,
    "products": _PRODUCT_WORDS,
    "productsCount": _PRODUCT_WORDS,
}


@dataclass
class Filter:
    """Inclusive bounds by column, which an index can serve, and tests that need a scan."""

    bounds: dict[str, tuple[int, int]] = field(default_factory=dict)
    tests: list[Test] = field(default_factory=list)

    def narrow(self, column: str, low: int = -UNBOUNDED, high: int = UNBOUNDED) -> None:
        old_low, old_high = self.bounds.get(column, (low, high))
        self.bounds[column] = (max(low, old_low), min(high, old_high))

    def matches(self, record: Any) -> bool:
        within = all(low <= getattr(record, column) <= high for column, (low, high) in self.bounds.items())
        return within and all(test(record) for test in self.tests)


class Search:
    """A parsed query. A term that is not understood filters nothing, and leaves only a warning."""

    def __init__(self, root: str, query: str, settings: Settings) -> None:
        self.warnings: list[dict[str, str]] = []
        self._root = root
        self._zone = ZoneInfo(settings.timezone)
        self._whole_days = settings.whole_day_customer_filter and root.startswith("customers")
        self._unknown = settings.unknown_search_fields
        self._tokens = deque(TOKEN.findall(query))
        self.filter = self._all()

    def _all(self) -> Filter:
        combined = Filter()
        while self._tokens and self._tokens[0] != ")":
            if self._tokens[0] == "AND":
                self._tokens.popleft()
                continue
            part = self._any()
            combined.tests += part.tests
            for column, (low, high) in part.bounds.items():
                combined.narrow(column, low, high)
        return combined

    def _any(self) -> Filter:
        # OR binds tighter than AND.
        choices = [self._one()]
        while self._tokens and self._tokens[0] == "OR":
            self._tokens.popleft()
            choices.append(self._one())
        if len(choices) == 1:
            return choices[0]
        return Filter(tests=[lambda record: any(choice.matches(record) for choice in choices)])

    def _one(self) -> Filter:
        token = self._tokens.popleft() if self._tokens else ""
        if token == "(":
            inner = self._all()
            if self._tokens:
                self._tokens.popleft()
            return inner
        if token == "NOT" or token.startswith("-"):
            negated = self._one() if token in ("NOT", "-") else self._term(token[1:])
            if negated == Filter():
                return negated
            return Filter(tests=[lambda record: not negated.matches(record)])
        return self._term(token)

    def _term(self, token: str) -> Filter:
        term = TERM.fullmatch(token)
        name, operator, text = term.groups() if term else (token, "", "")
        value = text.strip("'\"")
        if name in self._unknown or not (name in WORDS[self._root] or name in RANGES[self._root]):
            return self._ignore(name, "invalid_field", "Invalid search field for this query.")
        if name in WORDS[self._root]:
            wanted, words = set(value.lower().split(",")), WORDS[self._root][name]
            return Filter(tests=[lambda record: any(str(word).lower() in wanted for word in words(record))])
        try:
            low, high = self._ids(operator, value) if name == "id" else self._times(value, value != text)
        except ValueError:
            return self._ignore(name, "invalid_value", "Invalid value for this search field.")
        if operator.startswith(">"):
            high = UNBOUNDED
        elif operator.startswith("<"):
            low = -UNBOUNDED
        return Filter({RANGES[self._root][name]: (low, high)})

    def _ids(self, operator: str, value: str) -> tuple[int, int]:
        id = int(value) + {">": 1, "<": -1}.get(operator, 0)
        return id, id

    def _times(self, value: str, quoted: bool) -> tuple[int, int]:
        """The span that a time stands for. `>` and `<` include it, just as `>=` and `<=` do."""
        # Without quotes the time of day and its offset are lost, and the day is the shop's.
        moment = datetime.fromisoformat(value if quoted else value[:10])
        if moment.tzinfo is None:
            moment = moment.replace(tzinfo=self._zone)
        if quoted and len(value) > 10 and not self._whole_days:
            return micros(moment.timestamp()), micros(moment.timestamp())
        day = moment.astimezone(self._zone).replace(hour=0, minute=0, second=0, microsecond=0)
        return micros(day.timestamp()), micros((day + timedelta(days=1)).timestamp()) - 1

    def _ignore(self, name: str, code: str, message: str) -> Filter:
        self.warnings.append({"field": name, "message": message, "code": code})
        return Filter()
