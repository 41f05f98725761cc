"""Column shorthands. Defaults live in the database, so plain SQL and the models agree."""

from typing import Any
from uuid import uuid4

from sqlalchemy import BigInteger, Column, DateTime, ForeignKey, Uuid, text
from sqlalchemy.dialects.postgresql import JSONB
from sqlmodel import Field, SQLModel

SQLModel.metadata.naming_convention = {
    "pk": "%(table_name)s_pkey",
    "fk": "%(table_name)s_%(column_0_name)s_fkey",
    "uq": "%(table_name)s_%(column_0_N_name)s_key",
    "ix": "%(table_name)s_%(column_0_N_name)s_idx",
}


def column(kind: Any, *, default: str | None = None, null: bool = False, **options: Any) -> Any:
    """`default` is SQL."""
    server_default = None if default is None else text(default)
    return Field(
        default=None, sa_column=Column(kind, nullable=null, server_default=server_default, **options)
    )


def identifier() -> Any:
    return Field(
        default_factory=uuid4,
        sa_column=Column(Uuid, primary_key=True, server_default=text("gen_random_uuid()")),
    )


def belongs_to(table: str, *, null: bool = False, on_delete: str = "CASCADE", **options: Any) -> Any:
    reference = ForeignKey(f"{table}.id", ondelete=on_delete)
    return Field(default=None, sa_column=Column(Uuid, reference, nullable=null, **options))


def moment(**options: Any) -> Any:
    return column(DateTime(timezone=True), null=True, **options)


def stamp(**options: Any) -> Any:
    return column(DateTime(timezone=True), default="clock()", **options)


def counter(start: int = 0) -> Any:
    return column(BigInteger, default=str(start))


def document(default: str | None = None, *, null: bool = False) -> Any:
    return column(JSONB(none_as_null=True), default=default and f"'{default}'::jsonb", null=null)
