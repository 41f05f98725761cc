"""Turns a hosting provider's PostgreSQL URL into a DSN that asyncpg accepts."""

import ssl
from urllib.parse import parse_qsl, quote, urlencode, urlsplit

import certifi

from app.core.errors import StartupError

# asyncpg sends a parameter that it does not know to the server, which then refuses the connection.
# These belong to libpq, other drivers or ORMs.
_CLIENT_ONLY = {
    "channel_binding",
    "connect_timeout",
    "connection_limit",
    "fallback_application_name",
    "gssencmode",
    "keepalives",
    "keepalives_count",
    "keepalives_idle",
    "keepalives_interval",
    "load_balance_hosts",
    "pgbouncer",
    "pool_timeout",
    "prepared_statement_cache_size",
    "schema",
    "sslaccept",
    "sslcompression",
    "sslsni",
    "statement_cache_size",
    "supa",
    "uselibpqcompat",
}
_SSL_MODES = ("disable", "allow", "prefer", "require", "verify-ca", "verify-full")
_SSL_ALIASES = {"true": "require", "1": "require", "no-verify": "require", "false": "disable", "0": "disable"}


def dsn(url: str) -> str:
    try:
        parts = urlsplit(url.strip())
    except ValueError:
        raise _invalid("it cannot be parsed") from None
    if parts.scheme.partition("+")[0] not in ("postgres", "postgresql") or "://" not in url:
        raise _invalid("it does not start with postgres:// or postgresql://")
    credentials, at, hosts = parts.netloc.rpartition("@")
    ports = (host.rpartition("]")[2].partition(":")[2] for host in hosts.split(","))
    if parts.fragment or "@" in parts.path or not all(_is_port(port) for port in ports if port):
        raise _invalid("its host or port cannot be read")
    query = urlencode(_options(dict(parse_qsl(parts.query))), quote_via=quote)
    netloc = credentials.replace("@", "%40") + at + hosts
    return f"postgresql://{netloc}{parts.path}{'?' if query else ''}{query}"


def _options(given: dict[str, str]) -> dict[str, str]:
    options = {name: value for name, value in given.items() if name not in _CLIENT_ONLY}
    if "ssl" in options:
        options.setdefault("sslmode", options.pop("ssl"))
    if given.get("channel_binding") == "require":
        options.setdefault("sslmode", "require")  # asyncpg has no such option, but it implies TLS
    if "sslmode" in options:
        options["sslmode"] = _SSL_ALIASES.get(options["sslmode"].lower(), options["sslmode"].lower())
        if options["sslmode"] not in _SSL_MODES:
            raise _invalid(f"sslmode is not one of {', '.join(_SSL_MODES)}")
    if options.get("sslrootcert") == "system":
        options["sslrootcert"] = ssl.get_default_verify_paths().cafile or certifi.where()
        options.setdefault("sslmode", "verify-full")
    return options


def _is_port(text: str) -> bool:
    return text.isascii() and text.isdigit() and len(text) <= 5 and 0 < int(text) < 65536


def _invalid(cause: str) -> StartupError:
    return StartupError(
        f"SYNCWARD_DATABASE_URL is not usable: {cause}. It should look like "
        "postgresql://user:password@host:5432/database, with any / ? # [ ] in the password percent-encoded."
    )
