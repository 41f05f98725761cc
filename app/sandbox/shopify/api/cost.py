"""What a query costs in points."""

import math
from collections.abc import Callable

from app.sandbox.shopify.api.paging import page_size
from app.sandbox.shopify.api.query import Field

MAX_QUERY_COST = 1_000
COUNT_OR_MUTATION_COST = 10
FREE_TYPES = {"MoneyBag", "MoneyV2", "PageInfo"}


def requested_cost(fields: list[Field]) -> int:
    return _cost(fields, lambda connection: page_size(connection.args))


def actual_cost(fields: list[Field]) -> int:
    return _cost(fields, lambda connection: connection.served)


def _cost(fields: list[Field], size: Callable[[Field], int]) -> int:
    total = 0
    for field in fields:
        if not field.branches or field.type_name in FREE_TYPES:
            continue
        inner = max(_cost(branch, size) for branch in field.branches.values())
        if field.type_name.endswith("Connection"):
            total += 2 + inner * _multiplier(size(field))
        elif field.type_name == "Count" or field.type_name.endswith("Payload"):
            total += COUNT_OR_MUTATION_COST
        elif field.type_name.endswith("Edge"):
            total += inner
        elif "ids" in field.args:
            # Not documented: priced like a page of that many nodes.
            total += (1 + inner) * _multiplier(len(field.args["ids"]))
        else:
            total += 1 + inner
    return total


def _multiplier(nodes: int) -> int:
    return math.floor(2 * math.log(max(2, nodes))) if nodes else 0
