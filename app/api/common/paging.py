"""Keyset paging, newest first. Rows that are added or deleted meanwhile shift no page."""

import base64
from collections.abc import Callable
from dataclasses import dataclass
from datetime import datetime
from functools import cache
from typing import Annotated, Any, Generic, TypeVar

from fastapi import Depends, Query, Request, params
from fastapi.dependencies.utils import get_flat_params
from pydantic import AfterValidator, ConfigDict, Field, StringConstraints, TypeAdapter
from pydantic_core import to_json
from sqlalchemy import BigInteger, literal, tuple_
from sqlmodel import select
from sqlmodel.ext.asyncio.session import AsyncSession
from sqlmodel.sql.expression import SelectOfScalar

from app.api.common.schemas import Moment, Output
from app.services.problems import field_path, invalid

ItemT = TypeVar("ItemT")
RowT = TypeVar("RowT")

# A client can forge a cursor, so its values are limited to what PostgreSQL accepts.
_STORABLE: dict[type, Any] = {
    bytes: Annotated[str, AfterValidator(lambda text: bytes.fromhex(text))],
    datetime: Moment,
    int: Annotated[int, Field(ge=-(2**63), lt=2**63)],
    str: Annotated[str, StringConstraints(pattern=r"^[^\x00]*$")],
}


class Page(Output, Generic[ItemT]):
    # Each `Page[...]` is a class with no source, which pydantic would search the whole stack for.
    model_config = ConfigDict(use_attribute_docstrings=False)

    items: list[ItemT]
    next_cursor: str | None = Field(description="Pass it as `cursor` for the next page. Null on the last.")


def matching(table: type[RowT], **filters: object) -> SelectOfScalar[RowT]:
    """The rows whose columns equal these values. A filter of None is not applied."""
    return select(table).filter_by(**{name: value for name, value in filters.items() if value is not None})


def encode_cursor(*values: object) -> str:
    return base64.urlsafe_b64encode(to_json(values)).decode().rstrip("=")


@cache
def _reader(types: tuple[type, ...]) -> TypeAdapter[tuple[Any, ...]]:
    shape: Any = tuple.__class_getitem__(tuple(_STORABLE.get(kind, kind) for kind in types))
    return TypeAdapter(shape)


@dataclass(frozen=True, slots=True)
class PageRequest:
    limit: int
    cursor: str | None

    def after(self, *types: type) -> tuple[Any, ...] | None:
        """The values that went into `encode_cursor`. None on the first page."""
        if not self.cursor:
            return None
        try:
            return _reader(types).validate_json(base64.urlsafe_b64decode(self.cursor + "=="))
        except ValueError:
            raise invalid("cursor", "It is not a `next_cursor` of this list.", "invalid_cursor") from None

    async def rows(
        self, session: AsyncSession, query: SelectOfScalar[RowT], *keys: Any
    ) -> tuple[list[RowT], str | None]:
        """One page and the next one's cursor. `keys` are unique together: by default `created_at`, `id`."""
        table = query.column_descriptions[0]["entity"]
        keys = keys or (table.created_at, table.id)
        if after := self.after(*(key.type.python_type for key in keys)):
            bounds = (
                literal(value, BigInteger if isinstance(value, int) else key.type)
                for key, value in zip(keys, after, strict=True)
            )
            query = query.where(tuple_(*keys) < tuple_(*bounds))
        rows = list(await session.exec(query.order_by(*(key.desc() for key in keys)).limit(self.limit + 1)))
        if len(rows) <= self.limit:
            return rows, None
        return rows[:-1], encode_cursor(*(getattr(rows[-2], key.key) for key in keys))

    async def page(
        self, session: AsyncSession, query: SelectOfScalar[RowT], view: Callable[[RowT], ItemT], *keys: Any
    ) -> Page[ItemT]:
        rows, next_cursor = await self.rows(session, query, *keys)
        return Page(items=[view(row) for row in rows], next_cursor=next_cursor)


def _refuse_unknown_filters(request: Request) -> None:
    """A misspelt filter that was ignored would return everything as if it had matched.

    Of a repeated one, only the last value would count.
    """
    parameters = get_flat_params(request.scope["route"].dependant)
    known = sorted(one.alias for one in parameters if isinstance(one.field_info, params.Query))
    for name in request.query_params:
        if name not in known:
            raise invalid(
                field_path([name]), f"This list has no such parameter. It takes {', '.join(known)}."
            )
        if len(request.query_params.getlist(name)) > 1:
            raise invalid(name, "It takes one value. Make a request for each.")


async def _page_request(
    request: Request,
    limit: Annotated[int, Query(ge=1, le=200)] = 50,
    cursor: Annotated[str | None, Query(max_length=4096, description="A page's `next_cursor`")] = None,
) -> PageRequest:
    _refuse_unknown_filters(request)
    return PageRequest(limit, cursor)


Paging = Annotated[PageRequest, Depends(_page_request)]
