"""The ledger is per record and a list per address, so an address stays until its last holder has left it.

Syncs of one list may write a person at the same moment. Each reserves its batch before it looks at the
others' again, so of any two, at least one sees the other.
"""

from collections.abc import Iterable
from dataclasses import replace

from app.contract import Channel, Former
from app.engine.consent.memory import Consents
from app.engine.ledger import lookup, neighbours
from app.engine.ledger.handle import Ledger
from app.engine.publication import Publication
from app.engine.run.batch import Batch, Send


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


async def free_abandoned(ledger: Ledger, publication: Publication, batch: Batch) -> set[int]:
    """For a reserved batch: leave no address to holders who are leaving it too. Returns their hashes."""
    leaving = [write for write in batch.writes() if write.former]
    claimed = _claimed(batch) if leaving else ()
    shared = [
        (write, former)
        for write in leaving
        for former in write.former
        if (former.in_place or write.spares(former)) and former.address not in claimed
    ]
    if not shared:
        return set()
    hashes = _hashes(ledger, (former for _, former in shared))
    any_list = any(write.spares(former) for write, former in shared)
    others = await neighbours.of(ledger, publication, any_list=any_list)
    holders = await _other_holders(ledger, publication, batch, hashes.values())
    in_account = {each.email_hash for each in holders if not others.leaves(each)}
    in_place = {each.email_hash for each in holders if each.in_place and not others.leaves(each)}
    freed = set()
    for write, former in shared:
        email_hash = hashes[former.address]
        # An upsert renames no contact that another sync is still writing.
        held = email_hash in in_account or write.op != "withdraw"
        now = Former(former.address, held, former.in_place and email_hash in in_place)
        if now != former:
            write.former = tuple(now if each == former else each for each in write.former)
            freed.add(email_hash)
    return freed


async def ask_to_relist(consents: Consents, publication: Publication, batch: Batch) -> None:
    """After the calls: a neighbour's record at an address that the batch unlisted is written again.

    That goes for one that is leaving too, since its write may never be sent. It never goes past a no.
    """
    ledger, sends = consents.ledger, (*batch.sends, *batch.overtaken)
    left = set(_hashes(ledger, (e for send in sends if send.write.former for e in _unlisted(send))).values())
    if not left or not (others := await neighbours.of(ledger, publication)).syncs:
        return
    noes = [no for known in (await consents.known(left, ())).values() for no in known.noes]
    left -= {no.email_hash for no in noes if no.channel is Channel.EMAIL and not no.answered_at}
    listed = [each.key for each in await _other_holders(ledger, publication, batch, left) if each.in_place]
    await others.write_again(ledger, [*listed, *others.arriving_at(left)])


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


def _unlisted(send: Send) -> list[Former]:
    """The addresses that it may have taken off the list. A pending write names them once it has ended."""
    outcome = send.write.outcome
    sent = outcome.state != "pending" if outcome else send.doubted
    return [former for former in send.write.former if sent and not former.in_place]


async def _other_holders(
    ledger: Ledger, publication: Publication, batch: Batch, hashes: Iterable[int]
) -> list[lookup.Holder]:
    rewritten = {send.key for send in batch.sends}
    return [each for each in await lookup.holders(ledger, publication, hashes) if each.key not in rewritten]
