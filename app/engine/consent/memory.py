"""The noes, blocks and consent history of one destination account: `contract.Memory` in PostgreSQL."""

from collections import defaultdict
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field
from datetime import datetime
from typing import NamedTuple
from uuid import UUID

from msgspec.structs import astuple, replace

from app.contract import Channel, Note, Standing, StoredBlock
from app.db.statement import Statement
from app.engine.consent import statements
from app.engine.ledger.handle import Ledger
from app.engine.queue.lease import LEASED
from app.engine.stop_reasons import LeaseLost


class SaidNo(NamedTuple):
    email_hash: int
    channel: int
    # The record's ledger key.
    record: bytes
    # As `db.tables.No` has them.
    own: bool
    blocks: bool


class Answer(NamedTuple):
    """A stored no, and the ledger key of the record whose yes answers it."""

    email_hash: int
    channel: int
    sync_id: UUID
    record: bytes
    yes: bytes


class StoredNo(NamedTuple):
    email_hash: int
    channel: Channel
    record: bytes
    own: bool
    blocks: bool
    noted_at: datetime
    answered_at: datetime | None
    answered_by: bytes | None
    sync_id: UUID
    this_sync: bool
    same_source: bool
    # Its record is still in this sync's ledger, at this address, and still says no.
    still_said: bool
    sync_deleted: bool
    source_deleted: bool


@dataclass
class Known:
    """All that is stored of one address."""

    noes: list[StoredNo] = field(default_factory=list)
    # This sync's that still stand at an account that it has left. They only wait for its yes.
    elsewhere: list[StoredNo] = field(default_factory=list)
    standing: Standing = field(default_factory=Standing)
    # The version under which this sync last listed the address, in whichever ledger.
    listed_under: int | None = None


@dataclass(frozen=True)
class Consents:
    ledger: Ledger
    version: int
    # What a block covers, and who speaks: the source account for its own noes, its rows for an expression's.
    account: str
    source: str
    source_rows: str

    async def known(self, hashes: Collection[int], with_history: Collection[int]) -> dict[int, Known]:
        """History is the costly part, so it is read only for `with_history`."""
        found: defaultdict[int, Known] = defaultdict(Known)
        if not hashes:
            return found
        sql = self._statement()
        query = statements.known(sql.array(list(hashes), "int8"), sql.array(list(with_history), "int8"))
        if (row := await self.ledger.pool.fetchrow(sql.ending(query), *sql.arguments)) is None:
            raise LeaseLost
        noes, blocks, histories = row
        for email_hash, channel, *block in blocks:
            found[email_hash].standing.blocks[Channel(channel)] = StoredBlock(*block)
        for email_hash, written, listed, changed_at, version in histories:
            known = found[email_hash]
            standing = known.standing
            standing.written, standing.listed, standing.changed_at = written, listed, changed_at
            known.listed_under = version
        for here, email_hash, channel, *rest in noes:
            no = StoredNo(email_hash, Channel(channel), *rest)
            if here:
                _add_no(found[email_hash], no)
            else:
                found[email_hash].elsewhere.append(no)
        return dict(found)

    async def recall(self, addresses: Collection[str], *, history: bool = True) -> Mapping[str, Standing]:
        by_hash = dict(zip(map(self.ledger.keys.email_hash, addresses), addresses, strict=True))
        found = await self.known(by_hash, by_hash if history else ())
        return {by_hash[email_hash]: known.standing for email_hash, known in found.items()}

    async def note(self, notes: Sequence[Note]) -> None:
        if not notes:
            return
        hashed = self.ledger.keys.email_hash
        events, blocks = [], {}
        words: defaultdict[str, list[Note]] = defaultdict(list)
        for note in notes:
            email_hash, channel = hashed(note.address), note.channel.value
            if note.event:
                events.append((email_hash, note.event, channel))
            if note.action in ("set", "add", "drop"):
                assert note.block
                # Of several notes on one block the last counts, and it overwrites if any of them did.
                action = "set" if note.action == "add" and (email_hash, channel) in blocks else note.action
                blocks[email_hash, channel] = (email_hash, channel, action, *astuple(note.block))
            elif note.action:
                words[note.action].append(note)
        sql = self._statement()
        statements.add_events(sql, events)
        statements.change_blocks(sql, list(blocks.values()))
        statements.inherit(
            sql, {(hashed(each.address), hashed(each.former or "")) for each in words["inherit"]}
        )
        statements.add_noes(
            sql, {SaidNo(hashed(each.address), Channel.EMAIL.value, b"", True, True) for each in words["no"]}
        )
        statements.answer_own_noes(sql, {hashed(each.address) for each in words["yes"]})
        await self._commit(sql)
        # Apart, since one statement cannot change a row twice.
        await self._count_relays(statements.open_relays, words["relay"])
        await self._count_relays(statements.close_relays, words["relayed"])

    async def _count_relays(
        self, count: Callable[[Statement, statements.Relays], None], notes: Sequence[Note]
    ) -> None:
        hashed = self.ledger.keys.email_hash
        if since := {(hashed(n.address), n.channel.value): n.block.since for n in notes if n.block}:
            sql = self._statement()
            count(sql, [(*key, at) for key, at in since.items()])
            await self._commit(sql)

    async def add_noes(self, noes: Sequence[SaidNo]) -> None:
        """Of two for one record, address and channel, the later counts."""
        if noes:
            sql = self._statement()
            statements.add_noes(sql, {no[:3]: no for no in noes}.values())
            await self._commit(sql)

    async def answer(self, answers: Sequence[Answer]) -> None:
        if answers:
            sql = self._statement()
            statements.answer(sql, answers)
            await self._commit(sql)

    async def recheck_listed(self, noes: Sequence[SaidNo]) -> None:
        """For noes that needed no write: another record may have listed the address in the meantime."""
        if noes:
            sql = self._statement()
            statements.recheck_listed(sql, noes)
            await self._commit(sql)

    async def recheck_others(self, left: Mapping[int, bytes]) -> None:
        """These records, by the hash of the address that they have left, no longer say no there."""
        if left:
            sql = self._statement()
            statements.recheck_others(sql, list(left.items()))
            await self._commit(sql)

    async def recheck_yeses(self, since: datetime | None) -> None:
        """Recheck the records whose yes a block or a no kept from counting, and no longer does."""
        sql = self._statement()
        statements.recheck_yeses(sql, since)
        await self._commit(sql)

    def _statement(self) -> Statement:
        ledger = self.ledger
        sql = Statement(*ledger.proof)
        me = {
            "workspace_id": sql.value(ledger.workspace_id, "uuid"),
            "account": sql.value(self.account, "text"),
            "sync_id": sql.value(ledger.sync_id, "uuid"),
            "ledger_id": sql.value(ledger.id, "int8"),
            "version": sql.value(self.version, "int4"),
            "source": sql.value(self.source, "text"),
            "source_rows": sql.value(self.source_rows, "text"),
        }
        columns = ", ".join(f"{value} AS {name}" for name, value in me.items())
        sql.add("me", f"SELECT $1::uuid AS run_id, {columns} WHERE {LEASED}")
        return sql

    async def _commit(self, sql: Statement) -> None:
        if not await self.ledger.pool.fetchval(sql.ending("SELECT true FROM me"), *sql.arguments):
            raise LeaseLost


def _add_no(known: Known, no: StoredNo) -> None:
    known.noes.append(no)
    standing = known.standing
    if no.answered_at:
        return
    if no.this_sync:
        standing.kept_out |= no.channel
    if no.blocks and no.source_deleted:
        # Nobody is left who could take it back, so it counts as the person's own opt-out.
        block = standing.blocks.get(no.channel, StoredBlock(False, no.noted_at))
        standing.blocks[no.channel] = replace(block, ours=False, lifted=False)
    elif no.blocks:
        standing.noes |= no.channel
        if not (no.channel is Channel.EMAIL and (no.this_sync or (no.own and no.same_source))):
            standing.following |= no.channel
