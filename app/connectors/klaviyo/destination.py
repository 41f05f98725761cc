"""One Klaviyo list as an audience: what preview says, and the order in which changes are made."""

from collections.abc import AsyncIterator, Collection, Mapping, Sequence
from datetime import datetime
from typing import Any

import msgspec

from app.connectors.klaviyo import confirming, leaving, shaping
from app.connectors.klaviyo.client import Client
from app.connectors.klaviyo.confirming import Accepted
from app.connectors.klaviyo.joining import Joiner
from app.connectors.klaviyo.options import Config, Secret, Target
from app.connectors.klaviyo.reading import Reader
from app.connectors.klaviyo.writing import StillImporting, Writer
from app.contract import (
    DELIVERED,
    IN_DOUBT,
    Channel,
    Consent,
    Contact,
    Field,
    Finding,
    Inspection,
    Invalid,
    Json,
    Link,
    Outcome,
    Shaped,
)
from app.kit.audience import Audience, Block, Change, Unlist, Upsert
from app.kit.audience.mapping import spell_mapping
from app.kit.http import Unanswered, each, settle

_DOUBLE_OPT_IN = (
    "This list has double opt-in. Syncward subscribes people on the consent that your source holds, "
    "and Klaviyo sends them no mail to confirm it."
)
_LEFT_THE_LIST = Outcome("refused", "They unsubscribed from this list in Klaviyo, under a former address.")


class KlaviyoList(Audience):
    title = "Klaviyo"
    # A batch spends about 20 seconds waiting for Klaviyo, and the quotas allow 1,200 profiles a second.
    batch_size = 2500
    concurrency = 16
    queues = True
    channels = Channel.EMAIL
    upserts_blindly = True
    echoes_blocks = True

    def __init__(self, link: Link[Config, Secret], target: Target) -> None:
        super().__init__(target, link.clock)
        self._client = Client(link)
        self._reader = Reader(self._client, target.list_id)

    async def describe(self) -> list[Field]:
        return shaping.FIELDS

    async def inspect(
        self, mapping: Mapping[str, str] | None, fields: Sequence[Field], source: Mapping[str, Json]
    ) -> Inspection:
        found = await self._reader.list_attributes()
        if found is None:
            message = f"This Klaviyo account has no list {self._reader.list_id}. Choose one of its lists."
            raise Invalid("invalid_rule", message, field="rule.destination.list_id")
        spelt = spell_mapping(mapping, fields, shaping.OWN, shaping.DEFAULTS)
        findings = shaping.findings(spelt)
        if found.get("opt_in_process") == "double_opt_in":
            findings.append(Finding("double_opt_in_skipped", _DOUBLE_OPT_IN, "rule.destination.list_id"))
        return Inspection(spelt, findings=findings)

    def shape(self, data: dict[str, Any], consent: Consent | None) -> Shaped:
        return shaping.shape(data)

    def values(self, data: Mapping[str, Any]) -> dict[str, Json]:
        return shaping.filled_values(data)

    async def look_up(self, addresses: Collection[str]) -> Mapping[str, Contact]:
        return await self._reader.contacts(addresses)

    def members(self) -> AsyncIterator[Mapping[str, Contact]]:
        return self._reader.members()

    async def opt_outs(self, addresses: Collection[str]) -> Mapping[str, Sequence[datetime]]:
        return {
            address: [time for reason, time in profile.suppressions.items() if reason != "UNSUBSCRIBE"]
            for address, profile in (await self._reader.profiles(addresses)).items()
        }

    async def echoes(self, addresses: Collection[str]) -> Mapping[str, datetime]:
        profiles = (await self._reader.profiles(addresses)).values()
        return {p.address: p.suppressions["UNSUBSCRIBE"] for p in profiles if "UNSUBSCRIBE" in p.suppressions}

    async def apply(self, changes: Sequence[Change]) -> None:
        accepted, awaited = Accepted(0), list[Change]()
        upserts = [change for change in changes if isinstance(change, Upsert)]
        try:
            awaited += await self._leave([change for change in changes if not isinstance(change, Upsert)])
            awaited += await self._upsert(upserts, accepted) if upserts else []
        except StillImporting as still:
            accepted.imports = still.jobs
            awaited += [upsert for upsert in upserts if upsert.outcome in (None, IN_DOUBT)]
        except Unanswered:
            # What was not reached goes with the repeat.
            settle([change for change in changes if change.outcome is None], IN_DOUBT)
        accepted.since = self._client.time()
        settle(awaited, accepted.pending(accepted.since, len(awaited)))

    async def confirm(self, handle: Json, changes: Sequence[Change]) -> None:
        if handle is None:
            settle(changes, IN_DOUBT)
        else:
            await confirming.confirm(self._reader, msgspec.convert(handle, Accepted), changes)

    async def _leave(self, changes: Sequence[Change]) -> list[Change]:
        """Returns those that do not show yet."""
        late = await leaving.block(self._reader, [change for change in changes if isinstance(change, Block)])
        unlisting = [change for change in changes if not isinstance(change, Block) or change.unlist]
        late += await leaving.unlist(self._reader, unlisting)
        settle(set(changes) - set(late), DELIVERED)
        return late

    async def _upsert(self, upserts: list[Upsert], accepted: Accepted) -> list[Upsert]:
        """Values go first, so that nobody is listed whose record Klaviyo then refuses."""
        reader = self._reader
        barred = [each for each in upserts if each.block and not (each.found and each.found.blocked)]
        await leaving.block(reader, barred)
        await reader.require_list()
        ready = [upsert for upsert in upserts if not upsert.rename_from]

        async def rename(upsert: Upsert) -> None:
            if await self._rename(upsert):
                ready.append(upsert)

        await each([upsert for upsert in upserts if upsert.rename_from], rename)
        writer = Writer(reader, await reader.profiles([upsert.address for upsert in barred]))
        written = await writer.write(ready)
        repeating = self.first_load and await confirming.repeats_list(reader)
        joiner = Joiner(reader, writer.profiles, self.first_load, repeating)
        await joiner.join(written)
        for upsert in joiner.complete:
            confirming.mark_delivered(upsert, joiner.profiles[upsert.address], reader.list_id)
        accepted.repeats = joiner.repeats
        return joiner.sent

    async def _rename(self, upsert: Upsert) -> bool:
        """Whether the rest of the upsert can follow. A new address may shed a suppression, so look first."""
        assert upsert.rename_from
        old = (await self._reader.profiles([upsert.rename_from])).get(upsert.rename_from)
        if old is None or old.suppressions or self._reader.list_id in old.list_suppressions:
            upsert.outcome = _LEFT_THE_LIST if old and not old.suppressions else IN_DOUBT
            return False
        if not old.list_suppressions:
            body = {"data": shaping.resource({"email": upsert.address}, old.id)}
            if (await self._client.call("PATCH", f"/profiles/{old.id}", body, carrying=[upsert])).ok:
                return True
        upsert.outcome = IN_DOUBT
        return not await leaving.unlist(self._reader, [Unlist(key=upsert.key, address=old.address)])
