"""The checker fails on each kind of breach, and a fault nearby does not excuse a repeat."""

import pytest

from chaos.checker import check
from chaos.checker.evidence import Contact, Evidence, Revision, Run, Span, Trace, Write

KILL = Span("kill", 10.1, 10.2)
RUN = Run("run", "scheduled", "succeeded", "complete", due=9, started=9, finished=30)
SWEEP = Run("sweep", "sweep", "succeeded", "complete", due=40, started=40, finished=90)


def sent(at, value=1, key="a", version=1, edition="e1", **rest):
    return Write(at, at, "sync", value, edition, key, version, **rest)


def found(writes, crashes=(), revisions=None, others=0, **parts):
    """The kinds of finding for one record. `others` are later calls, which carry other records."""
    parts = {"concurrency": 1, "runs": [RUN, SWEEP], "editions": {"e1": 0}} | parts
    trace = Trace("sync", **parts)
    trace.revisions[0], trace.writes[0] = revisions or [Revision(1, 1)], writes
    for record in range(1, others + 1):
        trace.revisions[record], trace.writes[record] = [Revision(1, 1)], [sent(10 + record / 1000)]
    return {finding.kind for finding in check(Evidence([trace], list(crashes)))[0]}


def test_a_repeat_is_explained_by_a_fault_that_struck_its_write():
    assert found([sent(10), sent(15)], [KILL]) == set()
    assert found([sent(10), sent(15)], unanswered=[Span("", 9.9, 10.1)]) == set()


@pytest.mark.parametrize(
    "case",
    [
        pytest.param({"crashes": []}, id="no fault"),
        pytest.param({"crashes": [Span("kill", 16, 17)]}, id="the fault came after both"),
        pytest.param({"others": 3}, id="later calls show that it was settled"),
        pytest.param({"runs": [RUN._replace(finished=10.05), SWEEP]}, id="its run had ended"),
        pytest.param({"writes": [sent(10), sent(15, key="b", version=2)]}, id="another key"),
        pytest.param({"writes": [sent(10), sent(15), sent(20)]}, id="twice for one fault"),
        pytest.param(
            {"writes": [sent(10), sent(45, key="b", version=2)]}, id="a sweep with nothing to repair"
        ),
    ],
)
def test_any_other_repeat_is_unexplained(case):
    assert found(**{"writes": [sent(10), sent(15)], "crashes": [KILL]} | case) == {"unexplained repeat"}


def test_one_doubt_allows_one_repair():
    revisions = [Revision(1, 1), Revision(11, 2)]
    writes = [sent(10), sent(15, 2, "b", 15_000), sent(45, 2, "c", 45_000)]
    assert found(writes, [KILL], revisions) == set()
    assert found(writes, [], revisions) == {"unexplained repeat"}
    assert found([*writes, sent(80, 2, "d", 80_000)], [KILL], revisions) == {"unexplained repeat"}


def test_a_missing_stale_or_undeleted_record_is_lost():
    assert found([]) == {"lost"}
    assert found([sent(10)], revisions=[Revision(1, 1), Revision(11, 2)]) == {"lost"}
    assert found([sent(10)], revisions=[Revision(1, 1), Revision(11, 2, live=False)]) == {"lost"}


def test_consent_is_judged_by_each_write_and_by_the_end():
    def breaches(consents, *contacts):
        sides = zip((None, *contacts), contacts, strict=False)
        writes = [
            sent(10 + n, key=None, before=before, after=after) for n, (before, after) in enumerate(sides)
        ]
        revisions = [Revision(n, n, consent=consent) for n, consent in enumerate(consents, 1)]
        return found(writes, revisions=revisions, audience=True, concurrency=None)

    listed, blocked = Contact(0, listed=True, blocked=False), Contact(0, listed=False, blocked=True)
    assert breaches(["yes", "no"], listed, blocked) == set()
    assert breaches(["none"], listed, blocked) == {"mailable without consent"}
    assert breaches(["yes", "no"], listed) == {"mailable without consent"}
    assert breaches(["yes"], blocked, listed) == {"mailable without consent"}


def test_the_other_promises_can_fail_too():
    assert found([sent(10, edition="draft"), sent(15, key="b", version=2)]) == {"unpublished write"}
    assert found([sent(10)], stopped=[Span("paused", 0.5, 20)]) == {"unpublished write"}
    assert found([sent(10)], blinded=[Span("empty", 8, 31)]) == {"failed read called clean"}
    assert found([sent(10)._replace(owner="other")]) == {"leak"}
    assert found([sent(10)], runs=[RUN, RUN]) == {"tick doubled"}
    changed = Evidence(first_seen={"run": {"read": 1}}, last_seen={"run": {"read": 2}})
    assert [finding.kind for finding in check(changed)[0]] == ["written without the lease"]
    assert check(Evidence(texts={"log": "a secret"}, secrets=["secret"]))[0][0].kind == "leak"
