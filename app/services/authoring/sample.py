"""The records that a preview shows: the source's first, bounded in number and in bytes."""

from collections.abc import Iterator, Sequence
from contextlib import aclosing, suppress
from dataclasses import dataclass, field
from itertools import islice
from typing import Any

from app.contract import Finding, Invalid, Json, Record, Source, Stop
from app.core.shares import Share
from app.rules.expressions import ExpressionError
from app.rules.program import Program

SAMPLE_SIZE = 50
# For the records and what the mapping makes of them, together.
_SAMPLE_BYTES = 32 * 1024 * 1024
_VALUE_BYTES = 50
# A larger payload is shown with its values cut.
SHOWN_BYTES = 32 * 1024
_SHORTEST_TEXT = 40


@dataclass(slots=True)
class Sample:
    findings: list[Finding]
    records: list[Record] = field(default_factory=list)
    # Of the records that the mapping can handle.
    mapped: list[dict[str, Any]] = field(default_factory=list)
    total: int | None = None
    size: int = 0

    @property
    def is_full(self) -> bool:
        return len(self.records) == SAMPLE_SIZE or self.size > _SAMPLE_BYTES


def _size(value: Any) -> int:
    size, pending = 0, [value]
    while pending and size <= _SAMPLE_BYTES:
        value = pending.pop()
        size += _VALUE_BYTES + (len(value) if isinstance(value, str) else 0)
        if isinstance(value, dict | list):
            pending += value.values() if isinstance(value, dict) else value
    return size


def _take(sample: Sample, program: Program, records: Sequence[Record]) -> Iterator[None]:
    for record in records:
        sample.records.append(record)
        sample.size += _size(record.fields)
        if not (record.deleted or record.problem):
            # Planning reports a failure, record by record.
            with suppress(ExpressionError):
                sample.mapped.append(program.map(record.fields))
                sample.size += _size(sample.mapped[-1])
        if sample.is_full:
            return
        yield


async def _read_into(share: Share, sample: Sample, source: Source, program: Program) -> None:
    async with aclosing(source.read(None, page_size=SAMPLE_SIZE)) as pages:
        async for page in pages:
            await share.in_slices(_take(sample, program, page.records))
            sample.findings += page.warnings
            if sample.is_full:
                break
    sample.total = await source.total()
    if sample.total and not sample.records:
        message = f"The source counts {sample.total:,} records and returned none. Check its permissions."
        sample.findings.append(Finding("source_unreadable", message, "rule.source"))
    if sample.is_full and len(sample.records) < SAMPLE_SIZE:
        message = f"The records are so large that the sample ends after {len(sample.records)}."
        sample.findings.append(Finding("sample_cut_short", message, "rule.source"))


async def read_sample(share: Share, source: Source, program: Program, findings: list[Finding]) -> Sample:
    """A source that will stay unreadable until someone acts is a blocker, shown beside the others."""
    sample = Sample(findings)
    checked: list[Finding] = []
    try:
        checked = await source.check()
        sample.findings += checked
        await _read_into(share, sample, source, program)
    except Invalid:
        raise
    except Stop as fault:
        # A read that the check has already ruled out fails for the same cause, in other words.
        if not any(finding.blocking for finding in checked):
            sample.findings.append(Finding(fault.code, fault.message, "rule.source", blocking=True))
    return sample


def shortened(value: Json, room: int = SHOWN_BYTES // 4) -> Json:
    """At most about `room` characters, shared equally among the items of a list or an object."""
    if isinstance(value, str):
        return value if len(value) <= room else f"{value[:room]}… ({len(value):,} characters)"
    if not isinstance(value, dict | list) or not value:
        return value
    kept = min(len(value), room // _SHORTEST_TEXT)
    each, more = room // max(kept, 1) - 1, f"… ({len(value) - kept:,} more)"
    if isinstance(value, list):
        return [shortened(item, each) for item in value[:kept]] + [more] * (kept < len(value))
    items = {
        shortened(name, max(each, 200)): shortened(item, each) for name, item in islice(value.items(), kept)
    }
    return items | ({"…": more} if kept < len(value) else {})
