"""The promises other than the third, each a function from evidence to findings."""

from bisect import bisect_right
from collections import Counter
from collections.abc import Iterator
from itertools import zip_longest

from chaos.checker.evidence import FOREVER, HALTS, IN_TRANSIT, Evidence, Finding, Revision, Span, Trace, Write


def _contacts(writes: list[Write]) -> dict[int, Write]:
    """The last write to each of a record's addresses that Brevo still has."""
    latest = {}
    for write in writes:
        assert write.after
        if write.before:
            latest.pop(write.before.address, None)
        latest[write.after.address] = write
    return latest


def passed_over(trace: Trace) -> Iterator[int]:
    """After a clean scheduled run and before any sweep: the changes that the cursor left behind."""
    for record, revisions in trace.revisions.items() if trace.by_write else ():
        now, writes = revisions[-1], trace.writes.get(record, [])
        if trace.concurrency:
            arrived = _newest(writes, FOREVER) == now.value
        else:
            arrived = any(write.value == now.value for write in writes)
        if now.touched and trace.payload(now) and not arrived:
            yield record


def _newest(writes: list[Write], by: float) -> int | None:
    """The value that an endpoint which keeps the highest version holds."""
    received = (write for write in writes if write.received <= by)
    newest = max(received, key=lambda write: write.version, default=None)
    return newest.value if newest else None


def skipped(trace: Trace) -> Iterator[Finding]:
    """Promise 1, run by run: a clean read of everything delivers each record that stood still meanwhile."""
    if not (trace.whole and trace.concurrency):
        return
    clean = [run for run in trace.runs if (run.kind, run.status) == ("scheduled", "succeeded")]
    spans = sorted((run.started, run.finished) for run in clean if run.started and run.finished)
    for record, revisions in trace.revisions.items():
        for revision, following in zip_longest(revisions, revisions[1:]):
            index = bisect_right(spans, (trace.stored(revision), FOREVER))
            end = spans[index][1] if index < len(spans) else FOREVER
            stood = end < (following.born if following else FOREVER)
            if stood and _newest(trace.writes.get(record, []), end) != trace.payload(revision):
                message = f"A clean run read everything and did not deliver revision {revision.value}."
                yield Finding("passed over", message, trace.name, record)


def lost(trace: Trace) -> Iterator[Finding]:
    """Promise 1. Whichever write landed last counts, as at a destination that ignores versions."""
    edition = list(trace.editions)[-1]
    for record, revisions in trace.revisions.items():
        now, writes = revisions[-1], trace.writes.get(record, [])
        last = _contacts(writes).get(now.address) if trace.audience else writes[-1] if writes else None
        if trace.payload(now):
            current = last and last.mark == (now.value, edition)
            if not current or (last and last.after and not last.after.listed):
                yield Finding("lost", "The destination lacks its current value.", trace.name, record)
        elif not trace.audience and last and last.value is not None:
            yield Finding("lost", "It was deleted, and the destination still has it.", trace.name, record)


def mailable(trace: Trace) -> Iterator[Finding]:
    """Promises 2 and 8."""
    for record, writes in trace.writes.items() if trace.audience else ():
        for message in dict.fromkeys(_breaches(trace.revisions[record], writes)):
            yield Finding("mailable without consent", message, trace.name, record)
        for breach in dict.fromkeys(_wrong_blocks(trace.revisions[record], writes)):
            yield Finding(*breach, trace.name, record)


def _wrong_blocks(revisions: list[Revision], writes: list[Write]) -> Iterator[tuple[str, str]]:
    opted_out, now = False, revisions[-1]
    first_no = min((revision.born for revision in revisions if revision.consent == "no"), default=FOREVER)
    for write in writes:
        assert write.after
        opted_out |= write.opt_out
        if opted_out and not write.after.blocked:
            yield "opt-out undone", "A write lifted the block of someone who opted out at the destination."
        if write.after.blocked and not opted_out and write.landed < first_no:
            yield "blocked on a guess", "They had never said no, and were blocked."
    last = _contacts(writes).get(now.address)
    if now.live and now.consent == "yes" and not opted_out and last and last.after and last.after.blocked:
        yield "yes lost", "Their last word is yes, and our own block still stands."


def _breaches(revisions: list[Revision], writes: list[Write]) -> Iterator[str]:
    by_value, now = {revision.value: revision for revision in revisions if revision.live}, revisions[-1]
    for write in writes:
        assert write.after
        if write.after.mailable and write.before != write.after:
            read = by_value.get(write.value or -1)
            if not read or read.consent != "yes" or read.address != write.after.address:
                yield "A write made an address mailable from a revision with no consent for it."
    for address, write in _contacts(writes).items():
        assert write.after
        if write.after.mailable and not (now.live and now.consent == "yes" and address == now.address):
            yield "An address is still mailable, though its consent or its record has gone."
        if now.live and now.consent == "no" and address == now.address and not write.after.blocked:
            yield "The person unsubscribed, and is not blocked."


def unapproved(trace: Trace) -> Iterator[Finding]:
    """Promise 10."""
    for each in trace.approvals:
        if each.shown != len(each.counted):
            message = f"{len(each.counted)} records were deleted, and the hold showed {each.shown}."
            yield Finding("unapproved removal", message, trace.name)
        for record in sorted(each.counted | each.later):
            allowed = each.approved if record in each.counted else each.ended
            if any(
                w.value is None and each.began < w.reserved and w.received < allowed
                for w in trace.writes[record]
            ):
                yield Finding("unapproved removal", "No approval covered its removal.", trace.name, record)


def one_event_each(trace: Trace) -> Iterator[Finding]:
    """Promises 1, 2 and 3 for events, which set off mail and so are never sent again."""
    carts = trace.carts
    assert carts
    for checkout in sorted(carts.consents.keys() | carts.events.keys()):
        events, consents = carts.events[checkout], carts.consents.get(checkout, False)
        if events > 1:
            yield Finding("second event", f"The checkout has {events} events.", trace.name, checkout)
        if events and not consents:
            yield Finding("mailable without consent", "Its shopper may get no event.", trace.name, checkout)
        if consents and not events and checkout not in carts.pending:
            yield Finding("lost", "It has no event, and none is in doubt.", trace.name, checkout)


def overwritten_runs(evidence: Evidence) -> Iterator[Finding]:
    """Promise 4. Counts are stored by the statement that completes keys and moves the cursor."""
    for run_id, first in evidence.first_seen.items():
        last = evidence.last_seen.get(run_id)
        if last != first:
            message = f"Run {run_id} was written to after it had finished: {first} became {last}."
            yield Finding("written without the lease", message)


def doubled_ticks(trace: Trace) -> Iterator[Finding]:
    ticks = Counter((run.kind, run.due) for run in trace.runs if run.kind == "scheduled")
    if doubled := [tick for tick, runs in ticks.items() if runs > 1]:
        yield Finding("tick doubled", f"These ticks have two runs: {doubled}.", trace.name)


def unpublished(trace: Trace, crashes: list[Span]) -> Iterator[Finding]:
    """Promise 5."""
    calls = set()
    for record, writes in trace.writes.items():
        for write in writes:
            calls.add(write.received)
            if write.edition and trace.editions.get(write.edition, FOREVER) > write.received:
                message = f"It was written under the rule {write.edition}, which was not published."
                yield Finding("unpublished write", message, trace.name, record)
    for stop in trace.stopped:
        during = {call for call in calls if stop.start < call < stop.end}
        # Calls that were already proven still go, from the run's process and from any that was frozen.
        processes = 1 + sum(c.what in HALTS and c.start < stop.start < c.end + IN_TRANSIT for c in crashes)
        if trace.concurrency and len(during) > trace.concurrency * processes:
            message = f"{len(during)} calls arrived while the sync was {stop.what}."
            yield Finding("unpublished write", message, trace.name)
        for record, writes in trace.writes.items() if during else ():
            older = {revision.value for revision in trace.revisions[record] if revision.born <= stop.start}
            fresh = {revision.value for revision in trace.revisions[record]} - older
            if any(write.received in during and write.value in fresh for write in writes):
                message = f"A change made while the sync was {stop.what} was sent before it was published."
                yield Finding("unpublished write", message, trace.name, record)


def false_quiet(trace: Trace) -> Iterator[Finding]:
    """Promise 6."""
    for run in trace.runs:
        if run.kind == "scheduled" and run.status == "succeeded" and run.started and run.finished:
            for span in trace.blinded:
                if span.start < run.started and run.finished < span.end:
                    message = f"Run {run.id} succeeded as {run.read}, though every read met `{span.what}`."
                    yield Finding("failed read called clean", message, trace.name)


def strays(trace: Trace) -> Iterator[Finding]:
    """Promise 7, at the destination."""
    for record, writes in trace.writes.items():
        if not trace.revisions.get(record) or any(write.owner not in (None, trace.name) for write in writes):
            yield Finding(
                "leak", "The destination got a record that is not its source's.", trace.name, record
            )


def leaks(evidence: Evidence) -> Iterator[Finding]:
    """Promise 7, in the API, the logs and the alerts."""
    for path, status in evidence.trespasses.items():
        if status != 404:
            yield Finding("leak", f"Another tenant got {status} for {path}.")
    for place, text in evidence.texts.items():
        for secret in evidence.secrets:
            if secret in text:
                yield Finding("leak", f"{place} holds {secret!r}.")
