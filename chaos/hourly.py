"""The hourly jobs across processes. The lab moves the database's clock, by which they take their turns."""

import asyncio
import json
import signal
import time
from collections import Counter
from pathlib import Path

import asyncpg

from chaos.cluster import Cluster, cluster
from chaos.measure import Measure, until

_JOBS = ("silence", "paused")
_HOUR = 3600
# Longer than a dead process's claim on a job lasts.
_CLAIM_SECONDS = 310


class Hours:
    def __init__(self, running: Cluster) -> None:
        self._running = running
        # On the hour, so that no job's own minute comes round unasked.
        self._offset = -time.time() % _HOUR
        self._before = Counter[str]()
        # How often each job was done in each hour.
        self.counts: list[int] = []

    async def advance(self, seconds: float) -> None:
        self._offset += seconds
        await self._running.database.execute(
            "postgres",
            "CREATE OR REPLACE FUNCTION clock() RETURNS timestamptz LANGUAGE sql STABLE "
            f"AS $$SELECT now() + interval '{self._offset:.0f} seconds'$$",
        )

    def _done(self) -> Counter[str]:
        logs = (member.service.log.read_text() for member in self._running.members)
        lines = [line for log in logs for line in log.splitlines() if "an hourly job is done" in line]
        return Counter(json.loads(line)["job"] for line in lines)

    async def end(self) -> None:
        """Wait for both jobs, and then for any second go at them."""

        async def both() -> bool:
            return len(self._done() - self._before) == len(_JOBS)

        try:
            await until(both)
        except TimeoutError:
            self.counts.append(0)
        await asyncio.sleep(3)
        done, self._before = self._done() - self._before, self._done()
        self.counts += [done[job] for job in _JOBS if done[job]]


async def _restart_in_turn(running: Cluster, _: Hours) -> None:
    for member in running.members:
        await member.stop(signal.SIGTERM)
        await member.start()


async def _restart_together(running: Cluster, _: Hours) -> None:
    await asyncio.gather(*(member.stop(signal.SIGTERM) for member in running.members))
    await asyncio.gather(*(member.start() for member in running.members))


async def _kill_at_work(running: Cluster, hours: Hours) -> None:
    """A lock holds the jobs until their process is dead. The others must take them up by their timetable."""
    victim, *others = running.members
    await asyncio.gather(*(member.stop(signal.SIGTERM) for member in running.members))
    connection = await asyncpg.connect(running.database.dsn())
    async with connection.transaction():
        await connection.execute("LOCK TABLE syncs")
        await victim.start()
        await until(lambda: connection.fetchval("SELECT bool_and(claimed_until IS NOT NULL) FROM checks"))
        await victim.stop(signal.SIGKILL)
    await connection.close()
    await asyncio.gather(*(member.start() for member in others))
    await asyncio.sleep(2)
    await hours.advance(_CLAIM_SECONDS)


async def measure(logs: Path) -> list[Measure]:
    async with cluster(logs, ["all"] * 3) as running:
        hours = Hours(running)
        await hours.end()
        for event in (_restart_in_turn, _restart_together, _restart_in_turn, _kill_at_work):
            await hours.advance(_HOUR)
            await event(running, hours)
            await hours.end()
    wrong = sum(count != 1 for count in hours.counts)
    name = "Hourly jobs doubled or missed by three processes, with restarts and a kill at work"
    return [Measure(name, f"{wrong} of {len(hours.counts)}", not wrong)]
