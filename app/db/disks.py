"""Whether the disks that this process depends on have room."""

import asyncio
import shutil
import tempfile
from contextlib import suppress
from pathlib import Path
from uuid import uuid4

import asyncpg

from app.core.clock import Clock
from app.core.settings import Settings
from app.db.database import OUTAGE, Database

CHECK_SECONDS = 15
_MEGABYTE = 1024 * 1024
_PATIENCE_SECONDS = 2
# SQL cannot ask for free space, and small writes go on into half-empty pages. This one needs a new megabyte.
_TRIAL_WRITE = "CREATE UNLOGGED TABLE {name} AS SELECT generate_series(1, 29000)"


class Disks:
    def __init__(self, settings: Settings, db: Database, clock: Clock) -> None:
        self._settings, self._db, self._clock = settings, db, clock
        self._checking = asyncio.Lock()
        self._next_check = 0.0
        self._database_full = False

    async def full(self) -> str | None:
        """What has no room, in words that fit "the disk of …"."""
        # Uploads and reads are spooled here.
        if _free(tempfile.gettempdir()) < 8 * _MEGABYTE:
            return "the temporary folder"
        # PostgreSQL stops when it cannot add a 16 MB file to its log, so say it before that.
        if not self._settings.database_url and _free(self._settings.data_dir) < 64 * _MEGABYTE:
            return "the data folder"
        async with self._checking:
            if self._clock.time() >= self._next_check:
                self._next_check = self._clock.time() + CHECK_SECONDS
                # A database that does not answer tells us nothing new.
                with suppress(*OUTAGE, asyncpg.PostgresError):
                    self._database_full = not await asyncio.wait_for(self._can_write(), _PATIENCE_SECONDS)
        return "the database" if self._database_full else None

    async def _can_write(self) -> bool:
        async with self._db.pool.acquire() as connection:
            trial = connection.transaction()
            await trial.start()
            try:
                await connection.execute(_TRIAL_WRITE.format(name=f"room_{uuid4().hex}"))
            except asyncpg.DiskFullError:
                return False
            finally:
                await trial.rollback()
        return True


def _free(folder: Path | str) -> float:
    try:
        return shutil.disk_usage(folder).free
    except FileNotFoundError:
        return float("inf")
