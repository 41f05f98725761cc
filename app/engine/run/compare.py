"""Find each record's ledger row, and pass over the records whose fingerprint shows that they are the same."""

import asyncio
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from itertools import compress
from operator import attrgetter

from app.contract import Record, Unparsed
from app.engine.ledger import lookup
from app.engine.ledger.handle import Ledger
from app.engine.ledger.rows import Row

_id = attrgetter("id")


@dataclass
class Comparison:
    # The records that may have changed, each parsed when it is asked for, with their keys and fingerprints.
    records: Iterator[Record]
    keys: list[bytes]
    fingerprints: list[int] | None = None
    rows: dict[bytes, Row] = field(default_factory=dict)
    # Keys whose rows this very run wrote, so that they are counted already.
    own: set[bytes] = field(default_factory=set)
    # What the records that were passed over count as.
    passed: Counter[str] = field(default_factory=Counter)
    # The sum of their fingerprints, and what `lookup.fingerprints` found for the whole page.
    passed_fingerprints: int = 0
    stored: dict[str | None, list[int]] = field(default_factory=dict)


def distinct(ledger: Ledger, records: Sequence[Record]) -> tuple[list[bytes], Sequence[Record]]:
    """The records' keys. Of two readings of one record, the later counts."""
    keys = list(map(ledger.keys.key, records.ids if isinstance(records, Unparsed) else map(_id, records)))
    if len(set(keys)) == len(keys):
        return keys, records
    latest = dict(zip(keys, records, strict=True))
    return list(latest), list(latest.values())


def with_empty_ledger(
    ledger: Ledger, keys: list[bytes], records: Sequence[Record], salt: str | None
) -> Comparison:
    """For records that are known to have no row."""
    found = Comparison(iter(records), keys)
    if salt is not None and isinstance(records, Unparsed):
        found.fingerprints = ledger.keys.fingerprints(salt, records.layout, records.rows)
    return found


async def with_ledger(
    ledger: Ledger, keys: list[bytes], records: Sequence[Record], *, sight: bool, salt: str | None
) -> Comparison:
    """No key may come twice, or be on its way to the ledger.

    `salt` is all that a plan depends on besides its record. Without one, no record is passed over.
    """
    found = Comparison(iter(records), keys)
    if salt is None or not isinstance(records, Unparsed):
        found.rows, found.own = await lookup.rows(ledger, keys, sight=sight)
        return found
    stored, found.fingerprints = await asyncio.gather(
        lookup.fingerprints(ledger, keys, sight=sight), _fingerprints(ledger, salt, records)
    )
    if stored:
        changed = _sift(found.fingerprints, stored, found.passed)
        found.stored, read = stored, sum(found.fingerprints)
        found.keys, found.fingerprints = (
            list(compress(keys, changed)),
            list(compress(found.fingerprints, changed)),
        )
        found.passed_fingerprints = read - sum(found.fingerprints)
        found.records = map(records.parse, compress(records.rows, changed))
        found.rows, found.own = await lookup.rows(ledger, found.keys)
    return found


async def _fingerprints(ledger: Ledger, salt: str, records: Unparsed) -> list[int]:
    # The look-up leaves first, so that the database works meanwhile.
    await asyncio.sleep(0)
    return ledger.keys.fingerprints(salt, records.layout, records.rows)


def _sift(fingerprints: list[int], stored: dict[str | None, list[int]], passed: Counter[str]) -> list[bool]:
    """Whether each record may have changed. A fingerprint covers the record's id, so it fits no other row."""
    unmatched = set(fingerprints)
    for count, some in stored.items():
        if count:
            before = len(unmatched)
            unmatched.difference_update(some)
            passed[count] += before - len(unmatched)
    return list(map(unmatched.__contains__, fingerprints))
