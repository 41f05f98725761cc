"""Reaching a database server by host and port: its settings, the address guard and TLS."""

import os
import ssl
from collections.abc import Awaitable, Callable
from contextlib import suppress
from functools import lru_cache
from typing import Any, Literal, TypeVar

import certifi
from pydantic import Field, field_validator

from app.contract import Account, Fault, Invalid, Link, Model, Retry
from app.core.guard import Refused, Unresolved
from app.kit.sql.options import NO_NUL, Name

CONNECT_SECONDS = 10
_ADDRESSES_TRIED = 4
T = TypeVar("T")


class ServerConfig(Model):
    host: Name = Field(description="A DNS name or an IP address.", examples=["db.example.com"])
    port: int
    database: Name
    user: Name = Field(description="Best one that can only read what the query needs.")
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


class Password(Model):
    password: str = Field(default="", max_length=4000, pattern=NO_NUL, repr=False)


ServerLink = Link[ServerConfig, Password]


class NoTls(Exception):
    """The server answered that it does not speak TLS."""


def account(config: ServerConfig) -> Account:
    host = f"[{config.host}]" if ":" in config.host else config.host.lower().rstrip(".")
    name = f"{host}:{config.port}/{config.database}"
    return Account(identity=name, label=name)


def recipient(config: ServerConfig, secret: Password) -> object:
    """The TLS settings count too, since they decide who can pose as the host."""
    return (config.host, config.port, config.sslmode, config.ca_certificate) if secret.password else None


async def permitted_addresses(link: Link[Any, Any], host: str, port: int, field: str) -> list[str]:
    try:
        return await link.outbound.guard.resolve(host, port)
    except Unresolved as refusal:
        raise Retry("source_unreadable", str(refusal)) from None
    except Refused as refusal:
        raise Invalid("connection_invalid", str(refusal), field=field) from None


async def first_to_answer(link: ServerLink, connect: Callable[[str], Awaitable[T]]) -> T:
    """Calls `connect` with the addresses that the guard permits, until one raises no `OSError`."""
    addresses = await permitted_addresses(link, link.config.host, link.config.port, "config.host")
    *others, last = addresses[:_ADDRESSES_TRIED]
    for address in others:
        with suppress(OSError):
            return await connect(address)
    return await connect(last)


async def with_tls(
    link: ServerLink, address: str, connect: Callable[[ssl.SSLContext | None], Awaitable[T]]
) -> T:
    """Calls `connect` as `sslmode` asks. `prefer` goes without TLS only in the operator's own networks."""
    config = link.config
    if config.sslmode == "disable":
        return await connect(None)
    with suppress(NoTls):
        return await connect(_tls(config.host, config.sslmode, config.ca_certificate))
    with suppress(Refused):
        link.outbound.guard.check_address(address, plain_http=True)
        if config.sslmode == "prefer":
            return await connect(None)
    raise Invalid(
        "connection_invalid",
        "The server does not offer TLS. Turn it on there, or set sslmode to `disable`.",
        field="config.sslmode",
    )


def network_fault(error: BaseException) -> Fault:
    """For an error that did not come from the database itself."""
    if isinstance(error, ssl.CertificateError):
        message = (
            "The server's TLS certificate is not valid for this host. Check `host` and `ca_certificate`."
        )
        return Invalid("connection_invalid", message, field="config.sslmode")
    if isinstance(error, TimeoutError):
        cause = "it did not answer in time"
    elif isinstance(error, ssl.SSLError):
        cause = "the TLS handshake failed"
    elif isinstance(error, OSError) and error.errno:
        cause = os.strerror(error.errno).lower()
    else:
        cause = "the connection broke, or the server asked for a kind of login or data that is not supported"
    return Retry("source_unreadable", f"The database could not be read: {cause}.")


class _NamedContext(ssl.SSLContext):
    """We connect to an address, but SNI and the certificate check need the host's name."""

    hostname: str

    def wrap_bio(self, incoming: ssl.MemoryBIO, outgoing: ssl.MemoryBIO, *_: Any, **__: Any) -> ssl.SSLObject:
        return super().wrap_bio(incoming, outgoing, server_hostname=self.hostname)


@lru_cache(maxsize=32)
def _tls(host: str, mode: str, authority: str | None) -> ssl.SSLContext:
    context = _NamedContext(ssl.PROTOCOL_TLS_CLIENT)
    context.hostname = host.rstrip(".")
    context.check_hostname = mode == "verify-full"
    if authority:
        context.load_verify_locations(cadata=authority)
    elif mode.startswith("verify"):
        context.load_verify_locations(certifi.where())
    else:
        context.verify_mode = ssl.CERT_NONE
    return context
