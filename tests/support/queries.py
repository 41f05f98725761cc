"""A SQL source on its own."""

from contextlib import asynccontextmanager

from app.connectors.postgres import CONNECTOR
from app.kit.testing import linked


@asynccontextmanager
async def query_sources(warehouse, settings, clock, connector=CONNECTOR, **config):
    """Yields a function that makes a source from a query and options."""
    async with linked(connector, warehouse.config | config, warehouse.secret, settings, clock) as link:

        def source(query="SELECT * FROM t", used=None, **options):
            return connector.source(
                link, connector.source_options(query=query, **{"key": "id"} | options), used
            )

        yield source


async def read_all(source, cursor=None, **options):
    """The records, and the last page."""
    pages = [page async for page in source.read(cursor, **options)]
    return [record for page in pages for record in page.records], pages[-1]


def ids(records):
    return [record.id for record in records]
