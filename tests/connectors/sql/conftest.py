import pytest

from tests.support.queries import query_sources
from tests.support.warehouse import warehouse  # noqa: F401


@pytest.fixture
def db(warehouse):  # noqa: F811
    return warehouse.db


@pytest.fixture
async def source(warehouse, settings, clock):  # noqa: F811
    async with query_sources(warehouse, settings, clock) as make:
        yield make
