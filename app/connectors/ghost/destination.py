"""One Ghost newsletter as an audience. Getting the newsletter is both being listed and being mailable."""

from collections.abc import AsyncIterator, Collection, Iterator, Mapping, Sequence
from datetime import datetime
from typing import Any

from app.connectors.ghost import reading, shaping, site
from app.connectors.ghost.client import Client
from app.connectors.ghost.options import Config, Secret, Target
from app.connectors.ghost.overwrites import Overwrites
from app.connectors.ghost.writing import Writer
from app.contract import (
    IN_DOUBT,
    Channel,
    Consent,
    Contact,
    Field,
    Inspection,
    Invalid,
    Json,
    Link,
    Shaped,
    Stop,
    Write,
)
from app.kit.audience import Audience, Change, Upsert
from app.kit.audience.mapping import spell_mapping
from app.kit.http import UNAVAILABLE, Unanswered, settle

# Few, so that each write follows its read closely, and the connection's lock is soon free again.
_AT_ONCE = 25
# After the first load, fewer new members than this are signups that the owner may want to hear of.
_IMPORT_FROM = 10


class Newsletter(Audience):
    title = "Ghost"
    batch_size = 200
    channels = Channel.EMAIL
    echoes_blocks = True
    unlists_by_blocking = True

    def __init__(self, link: Link[Config, Secret], target: Target) -> None:
        super().__init__(target, link.clock)
        self.block_scope = self._id = target.newsletter_id
        self._client = Client(link)
        self._state = link.state
        self._overwrites = Overwrites(self._client, self._id)
        # Not in a plan or a lookup, which put nothing back.
        self._writes = False

    async def describe(self) -> list[Field]:
        return shaping.FIELDS

    async def inspect(
        self, mapping: Mapping[str, str] | None, fields: Sequence[Field], source: Mapping[str, Json]
    ) -> Inspection:
        if message := await site.why_unusable(self._client, self._id):
            raise Invalid("invalid_rule", message, field="rule.destination.newsletter_id")
        spelt = spell_mapping(mapping, fields, shaping.OWN, ("email", "name"))
        parts = [name for name in ("first_name", "last_name") if any(field.name == name for field in fields)]
        if mapping is None and parts:
            spelt.setdefault("name", f"[{', '.join(parts)}] | join(' ')")
        return Inspection(spelt, findings=shaping.findings(spelt))

    def shape(self, data: dict[str, Any], consent: Consent | None) -> Shaped:
        return shaping.shape(data)

    def values(self, data: Mapping[str, Any]) -> dict[str, Json]:
        return shaping.filled_values(data)

    async def write(self, writes: Sequence[Write]) -> None:
        await self._prepare()
        await super().write(writes)

    async def _prepare(self) -> None:
        """Members are judged only when the newsletter shows on them, and every opt-out is back in place."""
        if message := await site.why_unusable(self._client, self._id):
            raise Stop(UNAVAILABLE, message)
        self._writes = True
        if await self._overwrites.watched():
            await self._catch_up()

    async def _catch_up(self) -> bool:
        async with self._state.lock():
            return await self._overwrites.catch_up()

    async def look_up(self, addresses: Collection[str]) -> Mapping[str, Contact]:
        """A late write may just have taken the newsletter, and a no would then find nothing to do."""
        members = await self._members(addresses)
        watched = await self._overwrites.watched() if self._writes else {}
        if any(member.id in watched for _, member in members) and await self._catch_up():
            members = await self._members(addresses)
        return {address: member.contact(self._id) for address, member in members}

    async def members(self) -> AsyncIterator[Mapping[str, Contact]]:
        await self._prepare()
        async for page in reading.members(self._client, self._id, None):
            contacts = {member.address: member.contact(self._id) for member in page}
            yield {address: each for address, each in contacts.items() if each.listed or each.blocked}

    async def opt_outs(self, addresses: Collection[str]) -> Mapping[str, Sequence[datetime]]:
        return {address: member.opt_outs(self._id) for address, member in await self._members(addresses)}

    async def echoes(self, addresses: Collection[str]) -> Mapping[str, datetime]:
        members = await self._members(addresses)
        return {address: at for address, member in members if (at := member.removed_by_api(self._id))}

    async def _members(self, addresses: Collection[str]) -> list[tuple[str, reading.Member]]:
        found = await reading.by_address(self._client, self._id, addresses)
        return [(address, found[address]) for address in addresses if address in found]

    async def apply(self, changes: Sequence[Change]) -> None:
        new = sum(isinstance(change, Upsert) and change.found is None for change in changes)
        writer = Writer(self._client, self._id, self._overwrites)
        for group in _groups(sorted(changes, key=lambda change: isinstance(change, Upsert))):
            try:
                async with self._state.lock():
                    await writer.write(group, importing=self.first_load or new >= _IMPORT_FROM)
            except Unanswered:
                settle(group, IN_DOUBT)


def _groups(changes: Sequence[Change]) -> Iterator[list[Change]]:
    """In order. A change to a member whom the group already has starts the next one."""
    group, taken = list[Change](), set[str]()
    for change in changes:
        addresses = {
            change.address,
            *([change.rename_from] if isinstance(change, Upsert) and change.rename_from else []),
        }
        if len(group) == _AT_ONCE or taken & addresses:
            yield group
            group, taken = [], set()
        group.append(change)
        taken |= addresses
    yield group
