"""Contacts on one list: what preview says, and which way each write goes."""

import asyncio
from collections.abc import AsyncIterator, Awaitable, Callable, Collection, Mapping, Sequence
from contextlib import suppress
from datetime import datetime
from functools import cached_property, partial
from typing import Any

from app.connectors.brevo import account
from app.connectors.brevo.client import Client
from app.connectors.brevo.contacts import attributes, retiring, singles
from app.connectors.brevo.contacts.attributes import Attributes
from app.connectors.brevo.contacts.bulk import Bulk, goes_singly
from app.connectors.brevo.contacts.calls import ListCalls
from app.connectors.brevo.contacts.imports import IMPORT_FROM, Row
from app.connectors.brevo.contacts.stored import BY_STAFF, BY_THE_PERSON, Directory, blocks
from app.connectors.brevo.options import Target
from app.contract import (
    IN_DOUBT,
    Channel,
    Consent,
    Fault,
    Field,
    Finding,
    Inspection,
    Invalid,
    Json,
    Outcome,
    Shaped,
    Stop,
    Wait,
    Write,
)
from app.core.several import several
from app.kit.audience import Audience, Block, Change, Contact, Unlist, Upsert
from app.kit.http import UNAVAILABLE, each


class Contacts(Audience):
    title = "Brevo"
    batch_size = 10_000
    concurrency = 6
    # Reading back is what limits a first load, and it cannot begin before an import has ended.
    first_batches = (1000, 4000, 5000, 5000, 7500)
    upserts_blindly = True
    queues = True

    def __init__(self, client: Client, target: Target) -> None:
        assert target.list_id is not None
        super().__init__(target, client.clock)
        self._client = client
        self._list_id = target.list_id
        self._checking = asyncio.Lock()
        self._account: Attributes | None = None

    @cached_property
    def _calls(self) -> ListCalls:
        directory = Directory(self._client, self._list_id, self.schema)
        return ListCalls(self._client, self._list_id, self.schema, directory)

    @cached_property
    def _bulk(self) -> Bulk:
        return Bulk(self._calls)

    @cached_property
    def _shape(self) -> Callable[[Mapping[str, Any], Consent | None], Shaped]:
        return attributes.shaper(self.schema)

    async def describe(self) -> list[Field]:
        return [Field("email", "text", "The contact's address")] + [
            Field(name, attributes.FIELD_TYPES.get(described["type"], "text"))
            for name, described in (await account.attributes(self._client)).items()
            if described["writable"] and name != "EMAIL" and not attributes.reserved(name)
        ]

    async def inspect(
        self, mapping: Mapping[str, str] | None, fields: Sequence[Field], source: Mapping[str, Json]
    ) -> Inspection:
        if not await account.has_list(self._client, self._list_id):
            message = f"This Brevo account has no list {self._list_id}. Choose one of its lists."
            raise Invalid("invalid_rule", message, field="rule.destination.list_id")
        existing = await account.attributes(self._client)
        if mapping is None:
            mapping = attributes.default_mapping(existing, fields)
        return attributes.fit(mapping, existing, fields)

    async def review(self, schema: Json, sample: Sequence[Mapping[str, Any]]) -> tuple[Json, list[Finding]]:
        sampled = {
            name: {"type": attributes.sampled_type(record.get(name) for record in sample)}
            for name, pinned in schema.items()
            if pinned["type"] is None
        }
        return schema | sampled, []

    async def prepare(self) -> None:
        existing = await account.attributes(self._client)
        for name in [name for name in self.schema if name not in existing]:
            body = {"type": self.schema[name]["type"] or "text"}
            reply = await self._client.call("POST", f"/contacts/attributes/normal/{name}", body)
            if not reply.ok and name not in await account.attributes(self._client):
                message = f"Brevo would not create {name}: {reply.message}. Create it there, or remove it."
                raise Invalid("invalid_rule", message, field=f"rule.mapping.{name}")

    def shape(self, data: dict[str, Any], consent: Consent | None) -> Shaped:
        return self._shape(data, consent)

    def values(self, data: Mapping[str, Any]) -> dict[str, Json]:
        return self._calls.directory.values(data["attributes"])

    async def write(self, writes: Sequence[Write]) -> None:
        """The check that upserts need is made while their contacts are looked up. A no never waits for it."""

        async def check() -> None:
            # If it fails, `apply` makes it again.
            with suppress(Fault, Wait):
                await self._check(again=False)

        if self._account is None and all(write.op == "upsert" for write in writes):
            steps: list[Callable[[], Awaitable[None]]] = [partial(super().write, writes), check]
            await several(steps, lambda step: step(), width=2)
        else:
            await super().write(writes)

    async def look_up(self, addresses: Collection[str]) -> Mapping[str, Contact]:
        return await self._calls.directory.look_up(addresses)

    def forget(self, addresses: Collection[str]) -> None:
        self._calls.directory.forget(addresses)

    async def members(self) -> AsyncIterator[Mapping[str, Contact]]:
        directory = self._calls.directory
        async for page in directory.every(listed=True):
            yield {
                email: Contact(True, blocks(contact), directory.values(contact.get("attributes") or {}))
                for email, contact in page.items()
            }

    async def opt_outs(self, addresses: Collection[str]) -> Mapping[str, Sequence[datetime]]:
        return await self._calls.directory.event_times(BY_THE_PERSON, addresses)

    async def echoes(self, addresses: Collection[str]) -> Mapping[str, datetime]:
        return {
            email: max(times)
            for email, times in (await self._calls.directory.event_times(BY_STAFF, addresses)).items()
            if times
        }

    async def apply(self, changes: Sequence[Change]) -> None:
        bulk, blocking = self._bulk, [change for change in changes if isinstance(change, Block)]
        # An import puts its rows on the list for a while, which is harmless only once email is blocked.
        rows: list[Row] = [each for each in blocking if Channel.EMAIL in each.channels and bulk.takes(each)]
        if len(rows) < IMPORT_FROM:
            rows = []
        imported = set(rows)
        unlisting = [change for change in changes if isinstance(change, Unlist)]
        await retiring.retire(self._calls, [each for each in blocking if each not in imported], unlisting)
        if upserts := [change for change in changes if isinstance(change, Upsert)]:
            existing = await self._check(again=not all(map(bulk.takes, upserts)))
            rows += await self._upsert(_with_known_choices(upserts, self.schema, existing))
        if rows and (refused := await bulk.send(rows)):
            await self.apply(refused)

    async def confirm(self, handle: Json, changes: Sequence[Change]) -> None:
        await self._bulk.resolve(handle, changes)

    async def _upsert(self, upserts: Sequence[Upsert]) -> list[Upsert]:
        """Sends those that go singly, and returns the rest."""
        vacated = {email for upsert in upserts for email in upsert.former}
        rows: dict[str, Upsert] = {}
        alone: list[Upsert] = []
        for upsert in upserts:
            shared = upsert.address in rows or upsert.address in vacated
            if shared or goes_singly(upsert) or not self._bulk.takes(upsert):
                alone.append(upsert)
            else:
                rows[upsert.address] = upsert
        if len(rows) < IMPORT_FROM:
            rows, alone = {}, list(upserts)
        # Brevo documents a way to erase a number, date or boolean only for imports.
        for upsert in filter(self._bulk.takes, await singles.upsert_all(self._calls, alone)):
            upsert.outcome = IN_DOUBT
            rows[upsert.address] = upsert
        return list(rows.values())

    async def _check(self, again: bool) -> Attributes:
        """Brevo drops the value of an unknown or mistyped attribute and reports success, so look first."""
        async with self._checking:
            if self._account is None or again:
                existing: dict[str, dict[str, Json]] = {}

                async def read_attributes() -> None:
                    existing.update(await account.attributes(self._client))

                await each([self._calls.require_list, read_attributes], lambda read: read())
                _require_attributes(self.schema, existing)
                self._account = existing
            return self._account


def _require_attributes(schema: Attributes, existing: Attributes) -> None:
    for name, pinned in schema.items():
        found = existing.get(name)
        if found is None or found["type"] != (pinned["type"] or "text") or not found["writable"]:
            change = "no longer exists" if found is None else "has changed its type"
            raise Stop(
                UNAVAILABLE,
                f"The attribute {name} {change} in Brevo, which would drop its values, so contacts were "
                "held back. Restore it there, or preview and publish the sync again.",
            )


def _with_known_choices(
    upserts: Sequence[Upsert], schema: Attributes, existing: Attributes
) -> Sequence[Upsert]:
    """Rejects the others. Options are read in each run, so adding one in Brevo is enough to repair that."""
    for name in [name for name, pinned in schema.items() if pinned["type"] == "multiple-choice"]:
        options, fitting = set(existing[name]["options"]), []
        for upsert in upserts:
            if options.issuperset(upsert.data["attributes"][name]):
                fitting.append(upsert)
            else:
                upsert.outcome = Outcome("rejected", f"{name} has a choice that Brevo lacks. Add it there.")
        upserts = fitting
    return upserts
