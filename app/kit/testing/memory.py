"""`contract.Memory` for one sync, with no database behind it. So it has no relays to count."""

from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence
from copy import deepcopy

from app.contract import Note, Standing


class LocalMemory:
    def __init__(self) -> None:
        self.standings: defaultdict[str, Standing] = defaultdict(Standing)

    async def recall(self, addresses: Collection[str], *, history: bool = True) -> Mapping[str, Standing]:
        return {
            address: deepcopy(self.standings[address]) for address in addresses if address in self.standings
        }

    async def note(self, notes: Sequence[Note]) -> None:
        for note in notes:
            standing = self.standings[note.address]
            if note.event in ("listed", "unlisted", "created", "renamed"):
                standing.written, standing.listed = note.event != "renamed", note.event == "listed"
            stored = standing.blocks.get(note.channel)
            if note.action == "drop":
                if stored and note.block and stored.since <= note.block.since:
                    del standing.blocks[note.channel]
            elif note.block and (note.action == "set" or (note.action == "add" and not stored)):
                standing.blocks[note.channel] = note.block
            elif note.action in ("no", "yes"):
                standing.noes = standing.noes & ~note.channel | (note.channel if note.action == "no" else 0)
