"""The ledger is per record and a list per address, so an address stays until its last holder has left it.

Syncs of one list may write a person at the same moment. Each reserves its batch before it looks at the
others' again, so of any two, at least one sees the other.
"""

from collections.abc import Iterable
from dataclasses import replace

from app.contract import Former, Write
from app.engine.ledger import lookup, neighbours
from app.engine.ledger.handle import Ledger
from app.engine.publication import Publication
from app.engine.run.batch import Batch


async def share_addresses(ledger: Ledger, publication: Publication, batch: Batch) -> None:
    """Say which of the batch's former addresses others still hold."""
    leaving = [write for write in batch.writes() if write.former]
    if not leaving:
        return
    hashes = _hashes(ledger, (former for write in leaving for former in write.former))
    others = await _other_holders(ledger, publication, batch, hashes.values())
    in_account = {each.email_hash for each in others}
    in_place = {each.email_hash for each in others if each.in_place}
    claimed = _claimed(batch)

    def shared(former: Former) -> Former:
        here = former.address in claimed or hashes[former.address] in in_place
        return replace(former, in_place=here, in_account=here or hashes[former.address] in in_account)

    for write in leaving:
        write.former = tuple(map(shared, write.former))


async def stop_sparing(ledger: Ledger, publication: Publication, batch: Batch) -> bool:
    """For a reserved batch: spare no address whose other holders are leaving it too. Says if any is."""
    writes = batch.writes()
    spared = _hashes(ledger, (former for write in writes for former in write.former if former.in_place))
    if not spared:
        return False
    others = await neighbours.of(ledger, publication)
    holders = await _other_holders(ledger, publication, batch, spared.values())
    kept = {each.email_hash for each in holders if each.in_place and not others.leaves(each)}
    freed = {address for address, each in spared.items() if each not in kept} - _claimed(batch)
    for write in writes if freed else ():
        write.former = tuple(replace(e, in_place=False) if e.address in freed else e for e in write.former)
    return bool(freed)


async def relist_newcomers(ledger: Ledger, publication: Publication, batch: Batch) -> None:
    """After the calls: whoever has meanwhile taken an address that the batch unlisted is written again."""
    left = _hashes(ledger, (each for write in batch.writes() for each in _unlisted(write)))
    if left and (others := await neighbours.of(ledger, publication)).syncs:
        holders = await _other_holders(ledger, publication, batch, left.values())
        settled = [each.key for each in holders if each.in_place and not others.leaves(each)]
        await others.write_again(ledger, [*settled, *others.arriving_at(set(left.values()))])


async def share_paths(ledger: Ledger, batch: Batch) -> None:
    """`share_addresses` where addresses are no emails. Only this sync's own records count."""
    leaving = [write for write in batch.writes() if write.former]
    if not leaving:
        return
    hashes = {
        former.address: ledger.keys.address_hash(former.address) for w in leaving for former in w.former
    }
    rewritten = {send.key for send in batch.sends}
    holders = await lookup.address_holders(ledger, list(hashes.values()))
    held = {address_hash for address_hash, key in holders if key not in rewritten}
    for write in leaving:
        write.former = tuple(replace(one, in_place=hashes[one.address] in held) for one in write.former)


def _hashes(ledger: Ledger, formers: Iterable[Former]) -> dict[str, int]:
    return {former.address: ledger.keys.email_hash(former.address) for former in formers}


def _claimed(batch: Batch) -> set[str]:
    return {address for write in batch.writes() if write.op == "upsert" for address in write.addresses}


def _unlisted(write: Write) -> list[Former]:
    """A pending write is asked about again once it has ended."""
    if not (write.former and write.outcome) or write.outcome.state == "pending":
        return []
    return [former for former in write.former if not former.in_place]


async def _other_holders(
    ledger: Ledger, publication: Publication, batch: Batch, hashes: Iterable[int]
) -> list[lookup.Holder]:
    rewritten = {send.key for send in batch.sends}
    return [each for each in await lookup.holders(ledger, publication, hashes) if each.key not in rewritten]
