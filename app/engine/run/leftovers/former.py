"""A former ledger, opened on the destination that it wrote to."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from dataclasses import dataclass, replace

from app.engine.connections import load_connections
from app.engine.ledger.handle import Ledger
from app.engine.ledger.keys import Keys
from app.engine.ledger.leftovers import Former
from app.engine.publication import open_destination
from app.engine.run.context import Context
from app.engine.run.guard import Guard
from app.engine.run.writing.gather import Gatherer
from app.engine.run.writing.in_flight import InFlight
from app.runtime import Runtime


class OutOfReach(Exception):
    """The connection leads to another account now, or was deleted."""

    def __init__(self, *, deleted: bool) -> None:
        self.deleted = deleted


@dataclass(frozen=True)
class Opened:
    stored: Former
    # The run's context with the former ledger and destination in place of its own.
    ctx: Context
    same_account: bool
    same_place: bool
    # Whether what the present ledger does not hold is to be removed.
    removes: bool

    @asynccontextmanager
    async def gathering(self, guard: Guard) -> AsyncIterator[Gatherer]:
        """The steps that are added go the way of any other, and are settled by the end."""
        in_flight = InFlight(self.ctx)
        async with in_flight:
            gatherer = Gatherer(in_flight, self.ctx.destination, guard.spend, self.ctx.run.tally)
            yield gatherer
            await gatherer.drain()


def ledger_of(present: Ledger, former: Former) -> Ledger:
    keys = Keys(present.vault, former.ledger_id, present.sync_id, former.source_identity)
    return replace(present, id=former.ledger_id, keys=keys)


async def open_former(rt: Runtime, ctx: Context, former: Former) -> Opened:
    """It needs nothing of the former source, which may be gone."""
    present = ctx.publication
    same_account = former.destination_identity == present.destination.identity
    connection = (await load_connections(rt, former.destination_id)).get(former.destination_id)
    if connection is None or connection.identity != former.destination_identity:
        if not same_account:
            raise OutOfReach(deleted=connection is None)
        connection = present.destination
    publication = replace(
        present,
        number=former.version,
        ledger_id=former.ledger_id,
        stored_rule=former.stored_rule,
        schema=former.schema,
        destination_place=former.destination_place,
        destination=connection,
    )
    options = dict(publication.rule.destination.options)
    if former.audience and ctx.destination.audience:
        # The rule that reads a no says what it does.
        options["on_withdraw"] = "block" if ctx.destination.blocks else "unlist"
    destination = await open_destination(rt, connection, options, ctx.supervisor.before_destination_call)
    ledger = ledger_of(ctx.ledger, former)
    account = publication.account(destination.block_scope)
    consents = replace(ctx.consents, ledger=ledger, version=former.version, account=account)
    destination.schema, destination.memory = former.schema, consents
    same_place = same_account and former.destination_place == present.destination_place
    # A rule that deletes nothing keeps no addresses, so nothing could show which of them it holds.
    removes = former.remove and destination.removes and (ctx.destination.removes or not same_place)
    opened = replace(ctx, publication=publication, ledger=ledger, consents=consents, destination=destination)
    # A new ledger does not read past events, so it says nothing that it lacks them.
    return Opened(former, opened, same_account, same_place, removes and not former.events)
