"""Contacts on one list: what preview says, and which way each write goes."""

import asyncio
from collections.abc import Callable, Mapping, Sequence
from functools import cached_property
from typing import Any

from app.connectors.brevo import account
from app.connectors.brevo.client import UNAVAILABLE, Client, each
from app.connectors.brevo.contacts import attributes, retiring, singles
from app.connectors.brevo.contacts.attributes import Attributes
from app.connectors.brevo.contacts.audience import Audience, attributes_of
from app.connectors.brevo.contacts.bulk import Bulk, goes_singly
from app.connectors.brevo.contacts.imports import IMPORT_FROM, Row
from app.connectors.brevo.contacts.stored import Directory
from app.connectors.brevo.options import Target
from app.contract import (
    IN_DOUBT,
    Consent,
    Destination,
    Field,
    Finding,
    Inspection,
    Invalid,
    Json,
    Outcome,
    Shaped,
    Stop,
    Write,
)


class Contacts(Destination):
    batch_size = 10_000
    concurrency = 4
    audience = True
    queues = True

    def __init__(self, client: Client, target: Target) -> None:
        assert target.list_id is not None
        self._client = client
        self._target = target
        self._list_id = target.list_id
        self._checking = asyncio.Lock()
        self._account: Attributes | None = None

    @cached_property
    def _audience(self) -> Audience:
        directory = Directory(self._client, self._list_id, self.schema)
        return Audience(self._client, self._target, self._list_id, self.schema, directory)

    @cached_property
    def _bulk(self) -> Bulk:
        return Bulk(self._audience)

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

    async def write(self, writes: Sequence[Write]) -> None:
        audience, bulk = self._audience, self._bulk
        rows: list[Row] = []
        # An opt-out is carried even where the list or an attribute is gone.
        if leaving := [write for write in writes if write.op != "upsert"]:
            rows += await retiring.retire(audience, leaving, bulk.takes)
        if arriving := [write for write in writes if write.op == "upsert"]:
            try:
                existing = await self._check(again=not all(map(bulk.takes, arriving)))
            except Stop as fault:
                if fault.code == UNAVAILABLE:
                    await retiring.only_block(audience, arriving)
                raise
            rows += await self._upsert(_with_known_choices(arriving, self.schema, existing))
            rejected = [write for write in arriving if write.outcome and write.outcome.state == "rejected"]
            await retiring.only_block(audience, rejected)
        if rows and (refused := await bulk.send(rows)):
            await self.write(refused)

    async def resolve(self, handle: Json, writes: Sequence[Write]) -> None:
        await self._bulk.resolve(handle, writes)

    async def _upsert(self, writes: Sequence[Write]) -> list[Row]:
        """Sends those that go singly, and returns the rest."""
        vacated = {former.address for write in writes for former in write.former}
        rows: dict[str, Row] = {}
        alone: list[Write] = []
        for write in writes:
            email = write.addresses[0]
            shared = email in rows or email in vacated
            if shared or goes_singly(self._audience, write) or not self._bulk.takes(write):
                alone.append(write)
            else:
                rows[email] = Row(write, email, write.block)
        if len(rows) < IMPORT_FROM:
            rows, alone = {}, list(writes)
        # Brevo documents a way to erase a number, date or boolean only for imports.
        for write in filter(self._bulk.takes, await singles.upsert_all(self._audience, alone)):
            write.outcome = IN_DOUBT
            rows[write.addresses[0]] = Row(write, write.addresses[0], write.block)
        return list(rows.values())

    async def _check(self, again: bool) -> Attributes:
        """Brevo drops the value of an unknown or mistyped attribute and reports success, so look first."""
        async with self._checking:
            if self._account is None or again:
                existing: dict[str, dict[str, Json]] = {}

                async def read_attributes() -> None:
                    existing.update(await account.attributes(self._client))

                await each([self._audience.require_list, read_attributes], lambda read: read())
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


def _with_known_choices(writes: Sequence[Write], schema: Attributes, existing: Attributes) -> Sequence[Write]:
    """Rejects the others. Options are read in each run, so adding one in Brevo is enough to repair that."""
    for name in [name for name, pinned in schema.items() if pinned["type"] == "multiple-choice"]:
        options, fitting = set(existing[name]["options"]), []
        for write in writes:
            if options.issuperset(attributes_of(write)[name]):
                fitting.append(write)
            else:
                write.outcome = Outcome("rejected", f"{name} has a choice that Brevo lacks. Add it there.")
        writes = fitting
    return writes
