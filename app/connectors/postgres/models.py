import ssl
from typing import Annotated, Literal

from pydantic import Field, field_validator

from app.contract import Json, Link, Model, Options

_NO_NUL = r"^[^\x00]*$"
Name = Annotated[str, Field(min_length=1, max_length=255, pattern=_NO_NUL)]


class Config(Model):
    host: Name = Field(description="A DNS name or an IP address.", examples=["db.example.com"])
    port: int = Field(default=5432, ge=1, le=65535)
    database: Name
    user: Name = Field(description="Best a role that can only read what the query needs.")
    sslmode: Literal["disable", "prefer", "require", "verify-ca", "verify-full"] = Field(
        default="prefer", description="As in libpq, but `prefer` insists on TLS to a public address."
    )
    ca_certificate: str | None = Field(
        default=None, max_length=200_000, description="PEM, for a server that no public authority signed."
    )

    @field_validator("ca_certificate")
    @classmethod
    def _is_pem(cls, pem: str | None) -> str | None:
        try:
            if pem is not None:
                ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT).load_verify_locations(cadata=pem)
        except (ssl.SSLError, TypeError, ValueError):
            raise ValueError("It must be PEM text, starting with -----BEGIN CERTIFICATE-----.") from None
        return pem


class Secret(Model):
    password: str = Field(default="", max_length=4000, pattern=_NO_NUL, repr=False)


class QueryOptions(Options):
    query: str = Field(
        min_length=1,
        max_length=100_000,
        pattern=_NO_NUL,
        description="One SELECT. It runs read-only.",
        examples=["SELECT id, email, updated_at FROM users"],
    )
    key: Name | Annotated[list[Name], Field(min_length=1, max_length=8)] = Field(
        description="The column, or columns, that identify a row.", examples=["id"]
    )
    cursor_column: Name | None = Field(
        default=None,
        description="A column that grows with every change. Without it each run reads all rows.",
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


PostgresLink = Link[Config, Secret]
