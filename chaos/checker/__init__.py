"""Holds the evidence against each promise. It imports nothing of the service."""

from collections import Counter

from chaos.checker import lists, promises
from chaos.checker.evidence import Evidence, Finding
from chaos.checker.repeats import repeats


def check(evidence: Evidence) -> tuple[list[Finding], Counter[str]]:
    """What breaks a promise, and a count of the repeats that do not."""
    findings, explained = [*promises.overwritten_runs(evidence), *promises.leaks(evidence)], Counter[str]()
    for trace in evidence.traces:
        if trace.listing:
            findings += lists.at_rest(trace, [each for each in evidence.traces if each.listing])
            findings += lists.while_stopped(trace)
        elif trace.carts:
            findings += promises.one_event_each(trace)
        else:
            findings += promises.strays(trace)
            findings += promises.lost(trace)
            findings += promises.skipped(trace)
            findings += promises.mailable(trace)
            findings += repeats(trace, evidence, explained)
            findings += promises.unpublished(trace, evidence.crashes)
            findings += promises.unapproved(trace)
        findings += promises.false_quiet(trace)
        findings += promises.doubled_ticks(trace)
    return findings, explained
