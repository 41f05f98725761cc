"""A query on a tenant's PostgreSQL database as a source."""

from app.connectors.postgres.models import Config, PostgresLink, QueryOptions, Secret
from app.connectors.postgres.session import open_session
from app.connectors.postgres.source import PostgresSource
from app.contract import Account, Connector


async def identify(link: PostgresLink) -> Account:
    async with open_session(link, link.settings.request_timeout_seconds) as session:
        await session.begin()
    config = link.config
    host = f"[{config.host}]" if ":" in config.host else config.host.lower().rstrip(".")
    name = f"{host}:{config.port}/{config.database}"
    return Account(identity=name, label=name)


def recipient(config: Config, secret: Secret) -> object:
    """The TLS settings count too, since they decide who can pose as the host."""
    return (config.host, config.port, config.sslmode, config.ca_certificate) if secret.password else None


CONNECTOR = Connector(
    kind="postgres",
    title="PostgreSQL",
    config=Config,
    secret=Secret,
    identify=identify,
    recipient=recipient,
    source_options=QueryOptions,
    source=PostgresSource,
)
