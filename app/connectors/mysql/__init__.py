"""A query on a tenant's MySQL or MariaDB database as a source."""

from functools import partial

from pydantic import Field

from app.connectors.mysql.session import open_session
from app.contract import Account, Connector
from app.kit.sql.options import QueryOptions
from app.kit.sql.server import Password, ServerConfig, ServerLink, account, recipient
from app.kit.sql.source import SqlSource


class Config(ServerConfig):
    port: int = Field(default=3306, ge=1, le=65535)


async def identify(link: ServerLink) -> Account:
    await link.pace.call()
    await (await open_session(link, link.settings.request_timeout_seconds)).close()
    return account(link.config)


CONNECTOR = Connector(
    kind="mysql",
    title="MySQL or MariaDB",
    config=Config,
    secret=Password,
    identify=identify,
    recipient=recipient,
    source_options=QueryOptions,
    source=partial(SqlSource, open_session),
)
