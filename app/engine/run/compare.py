"""Hold records against the ledger, and say what each one needs."""

import asyncio
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from itertools import compress, repeat
from operator import attrgetter

from app.contract import Record, Unparsed
from app.engine.ledger import queries
from app.engine.ledger.rows import Row
from app.engine.run.batch import BATCH_BYTES, Mark
from app.engine.run.context import Context
from app.engine.run.decide import Send, Step
from app.engine.slices import in_slices

_id = attrgetter("id")


@dataclass
class Comparison:
    # Each is made when it is asked for, by `next_steps`.
    steps: Iterator[Step | Send] = field(init=False)
    # Keys whose rows this very run wrote, so that they are counted already.
    own: set[bytes] = field(default_factory=set)
    # What the records count as that need no step, because their rows bear their fingerprints.
    passed: Counter[str] = field(default_factory=Counter)


def keys_of(ctx: Context, records: Sequence[Record]) -> list[bytes]:
    return list(map(ctx.keys.key, records.ids if isinstance(records, Unparsed) else map(_id, records)))


async def compare(
    ctx: Context, keys: list[bytes], records: Sequence[Record], marks: dict[bytes, Mark] | None
) -> Comparison:
    """No key may come twice, or be on its way to the ledger."""
    found = Comparison()
    sight = ctx.whole and not marks
    rest: Iterable[Record] = records
    fingerprints: Iterable[int | None] = repeat(None)
    rows: dict[bytes, Row] = {}
    if not isinstance(records, Unparsed):
        rows, found.own = await queries.look_up(ctx, keys, sight=sight)
    else:
        known, fingerprints = await asyncio.gather(
            queries.fingerprints(ctx, keys, sight=sight), _fingerprints(ctx, records)
        )
        if known:
            changed = _sift(fingerprints, known, found.passed)
            keys, fingerprints = list(compress(keys, changed)), compress(fingerprints, changed)
            rest = map(records.parse, compress(records.rows, changed))
            rows, found.own = await queries.look_up(ctx, keys)

    ctx.decider.version = ctx.run.lease.news["milliseconds"]
    causes = [marks[key].cause for key in keys] if marks else repeat(None)
    plans = map(ctx.planner.plan, rest)
    found.steps = map(ctx.decider.decide, plans, keys, map(rows.get, keys), causes, fingerprints)
    return found


async def next_steps(ctx: Context, found: Comparison) -> list[Step | Send]:
    """About a batch's worth, since a rule can make a large payload of a small record. Empty at the end."""
    steps = await in_slices(_a_batch_of(found.steps, ctx.destination.batch_size))
    return await _without_erased(ctx, steps) if ctx.run.lease.news["erasures"] else steps


def _a_batch_of(steps: Iterator[Step | Send], writes: int) -> Iterator[Step | Send]:
    room = BATCH_BYTES
    for step in steps:
        yield step
        if isinstance(step, Send):
            writes, room = writes - 1, room - len(step.write.body)
            if not writes or room <= 0:
                return


async def _fingerprints(ctx: Context, records: Unparsed) -> list[int]:
    # The look-up leaves first, so that the database works meanwhile.
    await asyncio.sleep(0)
    return ctx.keys.fingerprints(ctx.run.version, records.layout, records.rows)


def _sift(fingerprints: list[int], known: dict[str | None, list[int]], passed: Counter[str]) -> list[bool]:
    """Whether each record may have changed. A fingerprint covers the record's id, so it fits no other row."""
    unmatched = set(fingerprints)
    for count, stored in known.items():
        if count:
            before = len(unmatched)
            unmatched.difference_update(stored)
            passed[count] += before - len(unmatched)
    return list(map(unmatched.__contains__, fingerprints))


async def _without_erased(ctx: Context, steps: list[Step | Send]) -> list[Step | Send]:
    """An erased person is never written again. Their withdrawal is still carried, and leaves no row."""
    hashes = [step.goal.email_hash for step in steps if step.goal and step.goal.email_hash is not None]
    erased = await queries.erased(ctx, hashes) if hashes else set()
    return [
        Step(step.key, "refused")
        if step.goal
        and step.goal.email_hash in erased
        and (isinstance(step, Step) or step.write.op == "upsert")
        else step
        for step in steps
    ]
