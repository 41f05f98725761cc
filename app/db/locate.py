"""Which database this process uses."""

from collections.abc import Iterator
from contextlib import contextmanager

from app.core.settings import Settings
from app.db.embedded import embedded_database
from app.db.url import dsn


@contextmanager
def database_dsn(settings: Settings) -> Iterator[str]:
    if settings.database_url:
        yield dsn(settings.database_url)
    else:
        with embedded_database(settings.data_dir) as embedded:
            yield embedded
