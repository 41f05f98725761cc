"""A query on a tenant's Snowflake account as a source. Its driver is the optional extra `snowflake`."""

from functools import partial

from app.connectors.snowflake.models import Config, Secret, SnowflakeLink
from app.connectors.snowflake.session import open_session
from app.contract import Account, Connector
from app.kit.sql.options import QueryOptions
from app.kit.sql.source import SqlSource


async def identify(link: SnowflakeLink) -> Account:
    """Signs in and runs nothing, so it wakes no warehouse."""
    await link.pace.call()
    await (await open_session(link, link.settings.request_timeout_seconds)).close()
    name = f"{link.config.account.lower().replace('_', '-')}/{link.config.database.upper()}"
    return Account(identity=name, label=name)


CONNECTOR = Connector(
    kind="snowflake",
    title="Snowflake",
    config=Config,
    secret=Secret,
    identify=identify,
    recipient=lambda config, _: (config.account, config.user),
    source_options=QueryOptions,
    source=partial(SqlSource, open_session),
)
