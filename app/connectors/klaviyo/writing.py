"""Bringing profiles' values in line: by import for many, and by single calls for few and for clearing."""

from collections.abc import Sequence
from dataclasses import dataclass, field

from app.connectors.klaviyo import shaping
from app.connectors.klaviyo.client import Client, job
from app.connectors.klaviyo.reading import PAGE, WITH_CONSENT, Profile, Reader, parse_profile
from app.contract import IN_DOUBT, Json
from app.kit.audience import Upsert
from app.kit.chunks import chunked
from app.kit.http import Reply, each, unexpected

IMPORT_FROM = 50
_IMPORT = "profile-bulk-import-job"
# Of Klaviyo's 5 MB. A row takes a little more than its flat form.
_IMPORT_BYTES, _ROW_BYTES = 4_500_000, 200
# Seconds between looks at an import. After the last, the run stops waiting for it.
_POLLS = (3, 3, 4, 5, 5, 10, 10, 10, 10)


class StillImporting(Exception):
    def __init__(self, jobs: list[str]) -> None:
        self.jobs = jobs


async def unfinished(client: Client, jobs: Sequence[str]) -> list[str]:
    """How an import ended does not matter, since every row is read back."""
    running = []
    for job_id in jobs:
        reply = await client.call("GET", f"/{_IMPORT}s/{job_id}")
        if not reply.ok and reply.status != 404:
            raise unexpected("show an import", reply)
        if reply.ok and reply.body["data"]["attributes"]["status"] in ("queued", "processing"):
            running.append(job_id)
    return running


@dataclass
class Writer:
    """Writes the values of one batch. None of its calls touches consent or the list."""

    reader: Reader
    # As last seen, by address.
    profiles: dict[str, Profile] = field(default_factory=dict)
    _written: list[Upsert] = field(default_factory=list)

    async def write(self, upserts: Sequence[Upsert]) -> list[Upsert]:
        """Returns those whose values Klaviyo now shows. The others are rejected or in doubt."""
        await self._look_first(upserts)
        owed = self._still_owed(upserts)
        # The second round is for identifiers, which wait for the profile's id, and for lost rows.
        for _ in range(2):
            bulk = [upsert for upsert in owed if self._importable(upsert)]
            if len(bulk) < IMPORT_FROM:
                break
            await self._import(bulk)
            self.profiles |= await self.reader.profiles([upsert.address for upsert in bulk])
            owed = self._still_owed(owed)
        await each(owed, self._write_one, width=8)
        return self._written

    async def _look_first(self, upserts: Sequence[Upsert]) -> None:
        """Unknown addresses are imported without a look-up, unless the first page has already landed."""
        for upsert in upserts:
            if upsert.found and upsert.found.native.address == upsert.address:
                self.profiles.setdefault(upsert.address, upsert.found.native)
        unseen = [upsert for upsert in upserts if upsert.address not in self.profiles]
        self.profiles |= await self.reader.profiles([upsert.address for upsert in unseen[:PAGE]])
        if any(not self._difference(upsert) for upsert in unseen[:PAGE]):
            self.profiles |= await self.reader.profiles([upsert.address for upsert in unseen[PAGE:]])

    def _difference(self, upsert: Upsert) -> dict[str, Json]:
        """What to send next. Klaviyo would give this address to whichever profile has a matching phone
        number or external id, so those go only to a profile whose id is known."""
        profile = self.profiles.get(upsert.address)
        if profile is None:
            return {n: v for n, v in upsert.data.items() if v is not None and n not in shaping.IDENTIFIERS}
        return {
            name: value
            for name, value in upsert.data.items()
            if name != "email" and not _same(value, profile.values.get(name))
            if value is not None or upsert.clears(name)
        }

    def _still_owed(self, upserts: Sequence[Upsert]) -> list[Upsert]:
        owed: list[Upsert] = []
        for upsert in upserts:
            if not (upsert.outcome and upsert.outcome.state == "rejected"):
                (owed if self._difference(upsert) else self._written).append(upsert)
        return owed

    def _importable(self, upsert: Upsert) -> bool:
        return None not in self._difference(upsert).values()

    def _row(self, upsert: Upsert) -> Json:
        profile = self.profiles.get(upsert.address)
        return shaping.resource(self._difference(upsert), profile.id if profile else None)

    async def _import(self, upserts: Sequence[Upsert]) -> None:
        client, jobs = self.reader.client, []
        for chunk in chunked(upserts, lambda upsert: len(upsert.body) + _ROW_BYTES, _IMPORT_BYTES):
            reply, refused = await client.send_rows(
                "POST", f"/{_IMPORT}s", chunk, lambda rows: job(_IMPORT, list(map(self._row, rows)))
            )
            for change, words in refused.items():
                change.outcome = words.rejection("Klaviyo refused the profile")
            if reply and not (reply.ok and reply.body.get("data")):
                raise unexpected("start an import", reply)
            jobs += [reply.body["data"]["id"]] if reply else []
        for seconds in _POLLS:
            await client.clock.sleep(seconds)
            if not (jobs := await unfinished(client, jobs)):
                return
        raise StillImporting(jobs)

    async def _write_one(self, upsert: Upsert) -> None:
        """The reply is the stored profile, so it confirms the write even if Klaviyo respelt a value."""
        if upsert.address not in self.profiles:
            reply = await self._send(upsert, self._difference(upsert))
            if not reply.ok:
                return _refuse(upsert, reply)
        difference = self._difference(upsert)
        if difference:
            reply = await self._send(upsert, difference)
            # Another profile has the identifier, as in a family that shares a phone. The rest still goes.
            for name in shaping.IDENTIFIERS:
                if reply.status == 409 and difference.pop(name, None):
                    reply = await self._send(upsert, difference)
            if not reply.ok:
                return _refuse(upsert, reply)
        self._written.append(upsert)
        return None

    async def _send(self, upsert: Upsert, difference: dict[str, Json]) -> Reply:
        profile = self.profiles.get(upsert.address)
        method, path = ("PATCH", f"/profiles/{profile.id}") if profile else ("POST", "/profile-import")
        body = {"data": shaping.resource(difference, profile.id if profile else None)}
        reply = await self.reader.client.call(method, path, body, params=WITH_CONSENT, carrying=[upsert])
        if reply.ok and not reply.body.get("data"):
            raise unexpected("store a profile", reply)
        if reply.ok:
            self.profiles[upsert.address] = parse_profile(reply.body["data"], self.reader.client.time())
        return reply


def _same(ours: Json, theirs: Json) -> bool:
    return bool(ours == theirs) and isinstance(ours, bool) == isinstance(theirs, bool)


def _refuse(upsert: Upsert, reply: Reply) -> None:
    """A profile can vanish into another at any time, when Klaviyo merges the two."""
    upsert.outcome = IN_DOUBT if reply.status == 404 else reply.rejection("profile")
