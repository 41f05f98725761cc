"""The consent policy for orders and events, which create a contact as a side effect."""

from collections.abc import Awaitable, Callable, Collection, Mapping, Sequence
from datetime import datetime
from typing import Literal

from app.contract import Contact, Memory, Note, Standing, StoredBlock, Write
from app.kit.audience.options import AudienceOptions
from app.kit.audience.ownership import EMAIL, Ownership

# `present`: the contact is there and may be mailed. `create`: make it first, mailable, unless it is there.
# `unblock`: our own block is to be lifted first, since the buyer now says yes.
# `block`: it is there and mailable, and a no stands. `barred`: it is blocked, or must not be made mailable.
Verdict = Literal["present", "create", "unblock", "block", "barred"]
LookUp = Callable[[Collection[str]], Awaitable[Mapping[str, Contact]]]
OptOuts = Callable[[Collection[str]], Awaitable[Mapping[str, Sequence[datetime]]]]


async def judge_buyers(
    memory: Memory,
    look_up: LookUp,
    opt_outs: OptOuts,
    options: AudienceOptions,
    now: datetime,
    buyers: Mapping[str, Sequence[Write]],
    *,
    blind_up_to: int = 0,
    creates_blocked: bool = True,
) -> dict[str, Verdict]:
    """Store the buyers' noes, and say what each address needs before its writes go.

    With `creates_blocked`, a write for a barred address is sent all the same and makes a blocked contact,
    so that block is claimed here. Up to `blind_up_to` consenting strangers get `create` without a look-up.
    """
    said_no = {address for address, writes in buyers.items() if any(EMAIL in w.withdrawn for w in writes)}
    said_yes = {address for address, writes in buyers.items() if any(EMAIL in w.granted for w in writes)}
    said_yes -= said_no
    words = [Note(address, action="no") for address in said_no if options.on_withdraw == "block"]
    await memory.note(words + [Note(address, action="yes") for address in said_yes])

    owners = Ownership(now, dict(await memory.recall(buyers)))
    strangers = said_yes - owners.standings.keys()
    wanted = buyers.keys() - (strangers if len(strangers) <= blind_up_to else set())
    contacts = await look_up(wanted) if wanted else {}
    notes = [note for each in contacts.items() for note in owners.observe(*each)]
    blocked = [address for address in said_yes & contacts.keys() if EMAIL in contacts[address].blocked]
    if liftable := [address for address in blocked if _is_liftable(owners.standing(address))]:
        owners.opt_outs = await opt_outs(liftable)
        notes += owners.observe_opt_outs()
    verdicts: dict[str, Verdict] = {}
    for address in buyers:
        contact, standing = contacts.get(address), owners.standing(address)
        block, ours = standing.blocks.get(EMAIL), StoredBlock(True, now, open_calls=1)
        if contact and EMAIL in contact.blocked:
            verdicts[address] = "unblock" if address in said_yes and _is_liftable(standing) else "barred"
        elif contact and EMAIL in standing.noes:
            verdicts[address] = "block"
            notes.append(Note(address, None, EMAIL, "set", ours))
        elif contact:
            verdicts[address] = "present"
        elif address in said_yes and not (EMAIL in standing.noes or standing.written or block):
            verdicts[address] = "create"
        else:
            verdicts[address] = "barred"
            if creates_blocked and (block is None or block.lifted):
                # A contact that we made and that has vanished may have opted out first.
                notes.append(
                    Note(address, None, EMAIL, "set", StoredBlock(False, now) if standing.written else ours)
                )
    await memory.note(notes)
    return verdicts


def _is_liftable(standing: Standing) -> bool:
    block = standing.blocks.get(EMAIL)
    return block is not None and block.ours and EMAIL not in standing.noes


async def note_mailable(memory: Memory, done: Mapping[str, Verdict], judged_at: datetime) -> Collection[str]:
    """After `create` and `unblock`. Returns those for whom a no has come meanwhile, to be judged again."""
    lifted = StoredBlock(True, judged_at)
    await memory.note(
        [
            Note(each, "created")
            if done[each] == "create"
            else Note(each, "unblocked", EMAIL, "drop", lifted)
            for each in done
        ]
    )
    return [address for address, standing in (await memory.recall(done)).items() if EMAIL in standing.noes]
