"""`contract.Memory` for one sync, with no database behind it."""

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
            if note.block and (note.action == "set" or note.channel not in standing.blocks):
                standing.blocks[note.channel] = note.block
            elif note.action == "drop":
                standing.blocks.pop(note.channel, None)
            elif note.action in ("no", "yes"):
                standing.noes = standing.noes & ~note.channel | (note.channel if note.action == "no" else 0)
