"""Whether the present ledger holds a former row's place: its list and address, its path, or its id."""

from collections.abc import Sequence
from typing import NamedTuple

from app.engine.hashes import Hashes
from app.engine.ledger import leftover_rows, lookup
from app.engine.ledger.handle import Ledger
from app.engine.ledger.keys import Keys, id_part
from app.engine.ledger.rows import Row
from app.engine.run.leftovers.former import Opened


class Sorted(NamedTuple):
    """A row is in neither list while its record is rejected, since that keeps its last good value."""

    held: list[Row]
    left: list[Row]


def id_hash(keys: Keys, key: bytes) -> int:
    return keys.digest(b"i" + id_part(key))


async def sort(present: Ledger, former: Opened, rows: Sequence[Row], planned: Hashes | None = None) -> Sorted:
    """`planned` has the hashes of the places that a plan would write to."""
    audience, keys = former.stored.audience, present.keys
    if former.stored.erasure or not (former.same_place if audience else former.same_account):
        return Sorted([], list(rows))
    hashed = keys.email_hash if audience else keys.address_hash
    places = await present.share.in_slices(
        [hashed(each) for each in present.vault.open_json(row.addresses)] if row.addresses else []
        for row in rows
    )
    hashes = [each for some in places for each in some]
    if audience:
        holds = await leftover_rows.emails_held(present, hashes)
    else:
        holds = {each: True for each, _ in await lookup.address_holders(present, hashes)}
    if former.same_place and not audience:
        by_id = await leftover_rows.ids_held(present, [present.range[0] + id_part(row.key) for row in rows])
        holds |= {id_hash(keys, key): is_held for key, is_held in by_id.items()}
        places = [[*some, id_hash(keys, row.key)] for row, some in zip(rows, places, strict=True)]

    found = Sorted([], [])
    for row, some in zip(rows, places, strict=True):
        states = [(planned is not None and each in planned) or holds.get(each) for each in some]
        # An audience's removal passes over the addresses that others hold, so it can take a part of a row.
        if states and (all(states) if audience else any(states)):
            found.held.append(row)
        elif False not in states:
            found.left.append(row)
    return found
