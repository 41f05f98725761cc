"""What a rule says of a SQL source."""

from typing import Annotated

from pydantic import Field

from app.contract import Invalid, Json, Options

NO_NUL = r"^[^\x00]*$"
Name = Annotated[str, Field(min_length=1, max_length=255, pattern=NO_NUL)]


class QueryOptions(Options):
    query: str = Field(
        min_length=1,
        max_length=100_000,
        pattern=NO_NUL,
        description="One SELECT. It runs read-only.",
        examples=["SELECT id, email, updated_at FROM users"],
    )
    key: Name | Annotated[list[Name], Field(min_length=1, max_length=8)] = Field(
        description="The column, or columns, that identify a row.", examples=["id"]
    )
    cursor_column: Name | None = Field(
        default=None,
        description="A time or a number that grows with every change. Without it each run reads all rows.",
        examples=["updated_at"],
    )
    overlap_seconds: int = Field(
        default=60, ge=0, le=30 * 86400, description="How far a time cursor may lag the database's clock."
    )
    timeout_seconds: int = Field(default=300, ge=1, le=3600, description="Time limit of each statement.")

    @property
    def keys(self) -> list[str]:
        return [self.key] if isinstance(self.key, str) else self.key

    def place(self) -> Json:
        """An edited query keeps the ledger, so that the rows which it no longer returns are removed."""
        return {"key": self.keys}


def bad_query(message: str, option: str = "query") -> Invalid:
    return Invalid("source_unreadable", message, field=f"rule.source.{option}")
