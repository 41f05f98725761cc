"""The small reads that every run makes. Planning one takes ten times longer than executing it, and its round
trip longer still. So they are planned once, and runs that ask the same at once share a round trip.
"""

import asyncio
from contextvars import Context
from dataclasses import dataclass, field
from typing import Any

import asyncpg

PLAN_ONCE = "SET plan_cache_mode = force_generic_plan; SET enable_seqscan = off"

Row = dict[str, Any]


@dataclass
class _Group:
    arguments: list[tuple[object, ...]] = field(default_factory=list)
    answers: "asyncio.Task[list[list[Row]]]" = field(init=False)


class ByKey:
    """Only for statements that wait for no lock, whose best plan never varies, and that name each column."""

    def __init__(self, pool: "asyncpg.Pool[Any]") -> None:
        self._pool = pool
        # By statement, the callers whose round trip has not begun. None is ever given an older answer.
        self._gathering: dict[str, _Group] = {}

    async def fetch(self, query: str, *arguments: object) -> list[Row]:
        group = self._gathering.get(query)
        if group is None:
            group = self._gathering[query] = _Group()
            group.answers = asyncio.create_task(self._ask(query, group), context=Context())
        caller = len(group.arguments)
        group.arguments.append((*arguments, caller))
        return (await asyncio.shield(group.answers))[caller]

    async def fetchrow(self, query: str, *arguments: object) -> Row | None:
        return next(iter(await self.fetch(query, *arguments)), None)

    async def _ask(self, query: str, group: _Group) -> list[list[Row]]:
        try:
            connection = await self._pool.acquire()
        finally:
            del self._gathering[query]
        try:
            numbered = f"SELECT ${len(group.arguments[0])}::int AS caller, q.* FROM ({query}) AS q"
            found = await connection.fetchmany(numbered, group.arguments)
        finally:
            await self._pool.release(connection)
        answers: list[list[Row]] = [[] for _ in group.arguments]
        for row in map(dict, found):
            answers[row.pop("caller")].append(row)
        return answers
