"""A sweep's look at the destination: its list, compared with what the ledger says should be there."""

from collections import Counter, defaultdict
from collections.abc import AsyncIterator, Mapping

from app.contract import Channel, Contact, Json, Standing
from app.contract.consent import is_filled
from app.engine.consent.memory import Consents
from app.engine.hashes import Hashes
from app.engine.ledger import drift, lookup, rechecks
from app.engine.ledger.drift import Listed
from app.engine.ledger.handle import Ledger
from app.engine.publication import Publication

FINDINGS = ("checked", "missing", "different", "opted_out", "foreign")


class Audit:
    def __init__(self, publication: Publication, ledger: Ledger, consents: Consents) -> None:
        self._publication = publication
        self._ledger = ledger
        self._consents = consents
        self._found = Counter(dict.fromkeys(FINDINGS, 0))
        self._met = Hashes()

    async def of(self, members: AsyncIterator[Mapping[str, Contact]]) -> dict[str, int]:
        """Stores each record's drift, and returns the counts."""
        async for page in members:
            await self._compare({self._ledger.keys.email_hash(each): page[each] for each in page})
        self._met.sort()
        after = None
        while rows := await drift.page(self._ledger, after):
            await self._note_missing([row for row in rows if row.email_hash not in self._met])
            after = rows[-1].key
        return dict(self._found)

    async def _standings(self, hashes: list[int]) -> defaultdict[int, Standing]:
        known = await self._consents.known(hashes, ())
        return defaultdict(Standing, {email_hash: each.standing for email_hash, each in known.items()})

    async def _compare(self, contacts: dict[int, Contact]) -> None:
        rows: defaultdict[int, list[Listed]] = defaultdict(list)
        for row in await drift.by_address(self._ledger, list(contacts)):
            rows[row.email_hash].append(row)
        standings = await self._standings(list(rows))
        findings: list[tuple[Listed, str | None]] = []
        still_mailable: list[bytes] = []
        for email_hash, ours in rows.items():
            contact, standing = contacts[email_hash], standings[email_hash]
            blocked = Channel.EMAIL in contact.blocked or contact.left_list
            if not (contact.listed or blocked):
                continue
            self._met.add(email_hash)
            different = not blocked and all(self._differs(row, contact.values or {}) for row in ours)
            opted_out = contact.left_list or _opted_out(standing)
            self._found.update(checked=1, different=different, opted_out=opted_out)
            findings += [(row, "different" if different else None) for row in ours]
            if standing.noes & ~contact.blocked:
                still_mailable.append(ours[0].key)
        await drift.store(self._ledger, findings)
        await rechecks.ask_in_run(self._ledger, still_mailable, "consent")
        await self._note_foreign([each for each in contacts if each not in rows and contacts[each].listed])

    def _differs(self, row: Listed, values: Mapping[str, Json]) -> bool:
        if row.expected is None or row.state != "delivered":
            return False
        written = {name: value for name, value in values.items() if is_filled(row.filled, name)}
        return self._ledger.keys.values_digest(written) != row.expected

    async def _note_foreign(self, hashes: list[int]) -> None:
        """Another of the workspace's syncs may write to the same list."""
        if hashes:
            holders = await lookup.holders(self._ledger, self._publication, hashes)
            foreign = set(hashes) - {each.email_hash for each in holders if each.in_place}
            self._found.update(checked=len(foreign), foreign=len(foreign))

    async def _note_missing(self, rows: list[Listed]) -> None:
        """A no or an opt-out is a reason to be off the list, and an unconfirmed write is retried anyway."""
        standings = await self._standings([row.email_hash for row in rows])
        findings = []
        for row in rows:
            standing = standings[row.email_hash]
            excused = Channel.EMAIL in standing.noes | standing.kept_out or _opted_out(standing)
            missing = row.state in ("delivered", "refused") and not excused
            self._found.update(checked=1, missing=missing, opted_out=_opted_out(standing))
            findings.append((row, "missing" if missing else None))
        await drift.store(self._ledger, findings)


def _opted_out(standing: Standing) -> bool:
    block = standing.blocks.get(Channel.EMAIL)
    return block is not None and not block.ours
