"""Writes to anybody's API, with the calls that the rule describes.

A record's address is the path that deletes it. The ledger keeps that, since a deleted record has no values.
"""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from functools import partial
from http import HTTPStatus
from urllib.parse import quote

from msgspec.structs import replace

from app.connectors.http.account import status_of
from app.connectors.http.batches import Batches
from app.connectors.http.calls import Call
from app.connectors.http.endpoint import Endpoint
from app.connectors.http.models import HttpLink
from app.connectors.http.options import HttpOptions
from app.connectors.http.replies import read
from app.contract import (
    DELIVERED,
    IN_DOUBT,
    Destination,
    Field,
    Finding,
    Inspection,
    Invalid,
    Json,
    Outcome,
    Retry,
    Shaped,
    ShownRequest,
    Unfit,
    Write,
    to_json,
)
from app.kit.http import UNAVAILABLE, Reply, Request, each, settle

# With one call a record, a batch is what is committed together: about this many seconds of calls.
_BATCH_SECONDS = 10
_SMALLEST_BATCH = 100
_NO_PATH = Outcome(
    "rejected",
    "It was last written before the rule had this delete path, so the values for it are not known. "
    "Delete it at the destination.",
)
_KEPT = Outcome("delivered", "Another record now has its path, so nothing was deleted.")

Job = tuple[str, Write]


class _Api(Endpoint):
    # Here a 409 refuses the record.
    no_verdict = tuple(status for status in Endpoint.no_verdict if status != 409)
    # A run makes many calls, so one that fails does not end the attempt.
    max_failures = 3
    accept = "application/json, */*;q=0.5"


class RestDestination(Destination):
    def __init__(self, link: HttpLink, options: HttpOptions) -> None:
        request, delete = options.request, options.delete
        assert request
        self._write = Call(request, options.success, request.content_type)
        self._delete = (
            Call(delete, delete.success or options.success, request.content_type) if delete else None
        )
        self._api = _Api(link, options.per_second)
        self._batches = Batches(options.batch_size)
        self.removes = delete is not None
        self.framing = to_json([request.model_dump(), delete and delete.path])
        # Where the body says which record to delete, many records share the path.
        self._id_in_body = bool(delete and delete.body_names & {"id", "records"})
        self.batch_size, self.concurrency, self._width = options.batch_size, options.concurrency, 1
        if not request.batched:
            self.concurrency, self._width = 1, options.concurrency
            if options.per_second:
                paced = max(_SMALLEST_BATCH, int(options.per_second * _BATCH_SECONDS))
                self.batch_size = min(self.batch_size, paced)

    async def inspect(
        self, mapping: Mapping[str, str] | None, fields: Sequence[Field], source: Mapping[str, Json]
    ) -> Inspection:
        known = list(mapping or [field.name for field in fields])
        findings = []
        for call in filter(None, (self._write, self._delete)):
            parts = sorted(call.body.parts) if call.body else []
            in_body = [trail[-1] for trail in parts if trail[:-1] in (("data",), ("records", "data"))]
            for part, names in (("path", call.path.fields), ("body", in_body)):
                if known and (unknown := [name for name in names if name not in known]):
                    message = f"`{unknown[0]}` is not a mapped field. There are: {', '.join(known[:30])}."
                    raise Invalid("unknown_field", message, field=f"rule.destination.{call.name}.{part}")
            if "id" in call.path.placeholders and (mapping or {}).get("id", "id") != "id":
                message = "{id} is the record's key at the source. For the mapped field, write {data.id}."
                findings.append(Finding("id_is_the_key", message, f"rule.destination.{call.name}.path"))
        if not self._delete:
            message = "Without a `delete`, records that are deleted or filtered out stay at the destination."
            findings.append(Finding("nothing_is_deleted", message, "rule.destination.delete"))
        return Inspection(None if mapping is None else dict(mapping), findings=findings)

    async def probe(self) -> None:
        """No call of the rule's is harmless, so this shows only that the API is up."""
        status = await status_of(self._api.link)
        if status >= 500 and status != HTTPStatus.NOT_IMPLEMENTED:
            raise Retry(UNAVAILABLE, f"The endpoint answered HTTP {status}.")

    def locate(self, id: str, shaped: Shaped) -> Shaped:
        self._write.path.fill(id, shaped.data)
        self._write.content([Write("", id, 1, "upsert", shaped.data, b"")])
        if not self._delete:
            return shaped
        path = self._delete.path.fill(id, shaped.data)
        return Shaped(shaped.data, (f"{path}#{quote(id, safe='')}" if self._id_in_body else path,))

    def show(self, writes: Sequence[Write]) -> Iterator[ShownRequest]:
        """The writes, and then how the first record would be deleted one day."""
        for path, group in _grouped(self._write, self._upserts(writes)):
            for batch in self._batches.cut(group):
                for part, request in _requests(self._write, path, batch):
                    yield self._api.shown(request, part[0])
        if self._delete and writes:
            removal = replace(writes[0], op="remove", data=None)
            path = self._delete.path.fill(removal.id, writes[0].data or {})
            for _, request in _requests(self._delete, path, [removal]):
                yield self._api.shown(request, removal)

    async def write(self, writes: Sequence[Write]) -> None:
        """Deletes go first: an API may take a record's old path and its new one for the same thing."""
        upserts = [write for write in writes if write.op == "upsert"]
        if self._delete:
            undone = await self._delete_all(self._delete, writes)
            upserts = [write for write in upserts if write.key not in undone]
        await self._make(self._write, self._upserts(upserts))

    def _upserts(self, writes: Sequence[Write]) -> list[Job]:
        return [(self._write.path.fill(write.id, write.data or {}), write) for write in writes]

    async def _delete_all(self, delete: Call, writes: Sequence[Write]) -> set[str]:
        """Deletes at every former path. Returns the keys of the writes for which that failed."""
        claimed = {address for write in writes if write.op == "upsert" for address in write.addresses}
        deletions: list[tuple[Write, list[Job]]] = []
        for write in writes:
            # A path that an earlier `delete` made is not called: the record has not moved.
            former = [one for one in write.former if delete.path.could_give(_path(one.address))]
            paths = {_path(one.address) for one in former if not (one.in_place or one.address in claimed)}
            if write.op != "upsert" and not former:
                try:
                    paths = {delete.path.fill(write.id, {})}
                except Unfit:
                    write.outcome = _NO_PATH
                    continue
            if paths:
                # Each call has a write of its own, so that its outcome is its own.
                deletions.append((write, [(path, replace(write, body=b"null")) for path in sorted(paths)]))
            elif write.op != "upsert":
                write.outcome = _KEPT
        undone = set()
        try:
            await self._make(delete, [job for _, jobs in deletions for job in jobs])
        finally:
            for write, jobs in deletions:
                outcomes = [call.outcome for _, call in jobs]
                write.outcome = _after_deletes(write, outcomes)
                if any(outcome is not DELIVERED for outcome in outcomes):
                    undone.add(write.key)
        return undone

    async def _make(self, call: Call, jobs: Sequence[Job]) -> None:
        async def deliver(group: tuple[str, list[Write]]) -> None:
            await self._batches.deliver(group[1], partial(self._send, call, group[0]))

        await each(_grouped(call, jobs), deliver, self._width)

    async def _send(self, call: Call, path: str, writes: list[Write]) -> Reply | None:
        def build() -> list[tuple[list[Write], Request]]:
            return list(_requests(call, path, writes))

        share = self._api.link.share
        for part, request in await share.off_loop(build) if call.batched else build():
            reply = await self._api.send(request, part)
            outcome = await read(share, reply, partial(call.outcome, reply))
            if outcome is None:
                return reply
            settle(part, outcome)
        return None


def _path(address: str) -> str:
    return address.partition("#")[0]


def _after_deletes(write: Write, outcomes: Sequence[Outcome | None]) -> Outcome | None:
    """A record that has left its old path is in doubt until it is written at the new one."""
    if failure := next((outcome for outcome in outcomes if outcome and outcome is not DELIVERED), None):
        return failure
    if not any(outcomes):
        return None
    return DELIVERED if write.op != "upsert" and all(outcomes) else IN_DOUBT


def _grouped(call: Call, jobs: Sequence[Job]) -> list[tuple[str, list[Write]]]:
    """The writes that may share a request, with its path."""
    if not call.batched:
        return [(path, [write]) for path, write in jobs]
    groups: defaultdict[str, list[Write]] = defaultdict(list)
    for path, write in jobs:
        groups[path].append(write)
    return list(groups.items())


def _requests(call: Call, path: str, writes: list[Write]) -> Iterator[tuple[list[Write], Request]]:
    """One request, or several where the body's expression cannot handle so many records at once."""
    try:
        yield writes, call.request(path, writes)
    except Unfit as unfit:
        if len(writes) == 1:
            writes[0].outcome = Outcome("rejected", str(unfit))
        else:
            yield from _requests(call, path, writes[: len(writes) // 2])
            yield from _requests(call, path, writes[len(writes) // 2 :])
