"""What a plan says of former ledgers, the one that publishing its draft would leave behind included."""

from collections import Counter
from collections.abc import Iterator
from contextlib import suppress

from app.contract import Channel
from app.engine.hashes import Hashes
from app.engine.ledger import leftover_rows, leftovers
from app.engine.ledger.consent_state import ConsentState
from app.engine.run.batch import Send, Step
from app.engine.run.context import Context
from app.engine.run.leftovers import places
from app.engine.run.leftovers.former import Opened, OutOfReach, open_former
from app.engine.run.leftovers.writing import unedited_since
from app.runtime import Runtime

# An email hash is stored as it is for a place that would be held, and with one of these bits flipped for
# someone who is counted as blocked already, or whose no only keeps them out of the present place.
_BLOCKED, _KEPT_OUT = 1, 2


async def note(ctx: Context, steps: list[Step]) -> None:
    await leftover_rows.note_planned(ctx.ledger, [each for step in steps for each in _hashes(ctx, step)])


def _hashes(ctx: Context, step: Step) -> Iterator[int]:
    row, op = step.goal or step.before, step.write.op if isinstance(step, Send) else None
    if row is None:
        return
    holds = op == "upsert" or (op is None and row.state == "rejected")
    if not ctx.destination.audience:
        if holds:
            yield row.address_hash or places.id_hash(ctx.ledger.keys, row.key)
    elif row.email_hash is not None:
        if op == "withdraw":
            yield row.email_hash ^ _BLOCKED
        elif step.heard and Channel.EMAIL in step.heard.no:
            yield row.email_hash ^ _KEPT_OUT
        elif holds and Channel.EMAIL in ConsentState.of(row.consent).yes:
            yield row.email_hash


async def count(rt: Runtime, ctx: Context) -> None:
    """After the read. The counts are added at the very end, so a plan that is resumed counts none twice."""
    planned, gains = Hashes(), Counter[str]()
    async for hashes in leftover_rows.planned(ctx.ledger):
        for each in hashes:
            planned.add(each)
    planned.sort()
    for stored in await leftovers.formers(ctx.ledger, ctx.publication.destination.identity):
        with suppress(OutOfReach):
            if not stored.erasure:
                gains += await _count(ctx, await open_former(rt, ctx, stored), planned)
    ctx.run.tally.add(gains)


async def _count(ctx: Context, former: Opened, planned: Hashes) -> Counter[str]:
    gains = Counter[str]()
    noes_count = Channel.EMAIL in unedited_since(ctx.publication, former.stored)
    async for rows, _ in leftover_rows.out_there(former.ctx.ledger, "all"):
        await ctx.supervisor.check()
        _, left = await places.sort(ctx.ledger, former, [row for row in rows if row.at_destination], planned)
        for row in left:
            action = "remove" if former.removes else None
            if former.stored.audience and row.email_hash is not None:
                if row.email_hash ^ _BLOCKED in planned:
                    action = None
                elif noes_count and row.email_hash ^ _KEPT_OUT in planned:
                    action = "block"
            if action:
                gains[f"plan/{action}"] += 1
                ctx.run.tally.add_example(action, row.key)
    return gains
