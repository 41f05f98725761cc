"""PostgreSQL with no set-up, shared by every process that uses one data folder."""

from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager
from pathlib import Path

from app.core.errors import StartupError
from app.db.embedded.cluster import Cluster
from app.db.embedded.host import binary

__all__ = ["binary", "embedded_database"]


@contextmanager
def embedded_database(data_dir: Path) -> Iterator[str]:
    """Yields a DSN. The server runs until the last process that entered has left or died."""
    with ExitStack() as stack:
        try:
            home = data_dir.resolve() / "database"
            for folder in (home.parent, home):
                folder.mkdir(mode=0o700, parents=True, exist_ok=True)
            cluster = stack.enter_context(closing(Cluster(home)))
            stack.callback(cluster.leave)
            dsn = cluster.join()
        except OSError as error:
            raise StartupError(
                f"The embedded database cannot start in {data_dir}: {error}. Set SYNCWARD_DATA_DIR to a "
                "local folder that you can write to, or SYNCWARD_DATABASE_URL to a PostgreSQL server."
            ) from None
        yield dsn
