"""The tenant's query, checked and described by the server before anything is built around it."""

import re
from dataclasses import dataclass

import asyncpg

from app.connectors.postgres.columns import Column, plan_column
from app.connectors.postgres.models import QueryOptions
from app.connectors.postgres.session import Session, bad_query
from app.core.redact import scrub

_ENDING = re.compile(r"(?:[\s;]|--[^\r\n]*|/\*.*?\*/)*+", re.DOTALL)
_SEMICOLONS_TRIED = 10
_CASTS = """
SELECT format_type(oid, -1), typtype = 'c' OR oid = 'record'::regtype
FROM unnest($1::oid[]) WITH ORDINALITY AS t(oid, n) JOIN pg_type USING (oid) ORDER BY n
"""


@dataclass(frozen=True, slots=True)
class Query:
    # The query as a FROM item named q.
    rows: str
    columns: list[Column]
    keys: list[Column]
    cursor: Column | None

    @property
    def order(self) -> list[Column]:
        return [self.cursor, *self.keys] if self.cursor else self.keys

    def selected(self, used: frozenset[str] | None) -> list[Column]:
        """`email` always comes along, since it says whom a record is about."""
        if missing := sorted((used or frozenset()) - {column.name for column in self.columns}):
            raise bad_query(
                f"The rule uses `{missing[0]}`, which the query does not return, so nothing was read. "
                "Bring the column back, or change the rule."
            )
        return [c for c in self.columns if used is None or c.name in used or c.name == "email"]


async def describe_query(session: Session, options: QueryOptions) -> Query:
    """Runs nothing. Preparing the text alone proves that it is one whole statement."""
    try:
        text = await _without_ending(session, options.query)
        statement = await session.connection.prepare(text)
        attributes = statement.get_attributes()
        refs = ", ".join(f"c{position}" for position in range(len(attributes)))
        rows = f"(\n{text}\n) AS q({refs})"
        if not attributes or statement.get_parameters():
            raise bad_query("The query must be one SELECT that returns columns and has no $1 parameters.")
        await _prove_select(session, rows)
    except (asyncpg.SyntaxOrAccessError, asyncpg.DataError, asyncpg.InvalidSchemaNameError) as error:
        # No row has been read yet, so this message can only quote the query.
        raise bad_query(f"The database refused the query: {scrub(str(error.args[0]))}.") from None

    casts = await session.connection.fetch(_CASTS, [attribute.type.oid for attribute in attributes])
    columns: dict[str, Column] = {}
    for position, (attribute, (cast, is_row)) in enumerate(zip(attributes, casts, strict=True)):
        if attribute.name in columns:
            raise bad_query(f"The query returns two columns named `{attribute.name}`. Rename one with AS.")
        columns[attribute.name] = plan_column(attribute.name, position, attribute.type, cast, is_row=is_row)

    keys = [_ordering_column(columns, name, "key") for name in options.keys]
    cursor = None
    if options.cursor_column:
        cursor = _ordering_column(columns, options.cursor_column, "cursor_column")
    return Query(rows, list(columns.values()), keys, cursor)


async def _without_ending(session: Session, query: str) -> str:
    """Cuts off a closing semicolon and the comments after it. The server tells it from one in a string."""
    for semicolon in list(re.finditer(";", query))[-_SEMICOLONS_TRIED:]:
        if _ENDING.fullmatch(query, semicolon.start()):
            try:
                await session.connection.prepare(head := query[: semicolon.start()])
                return head
            except asyncpg.PostgresSyntaxError:
                await session.begin()
    return query


async def _prove_select(session: Session, rows: str) -> None:
    try:
        await session.connection.prepare(f"SELECT FROM {rows}")
    except (asyncpg.PostgresSyntaxError, asyncpg.FeatureNotSupportedError):
        raise bad_query("The query must be one SELECT. A source never writes.") from None


def _ordering_column(columns: dict[str, Column], name: str, option: str) -> Column:
    if name not in columns:
        raise bad_query(f"The query returns no column `{name}`. It has: {', '.join(columns)}.", option)
    if columns[name].type in ("any", "list", "object"):
        raise bad_query(f"`{name}` is JSON, an array or a row. Choose a column of single values.", option)
    return columns[name]
