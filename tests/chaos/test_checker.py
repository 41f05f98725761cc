"""The checker fails on each kind of breach, and a fault nearby does not excuse a repeat."""

from collections import Counter

import pytest

from chaos.checker import check
from chaos.checker.evidence import (
    Approval,
    Carts,
    Contact,
    Evidence,
    Listing,
    Repair,
    Revision,
    Run,
    Span,
    Trace,
    Wait,
    Write,
)

KILL = Span("kill", 10.1, 10.2)
RUN = Run("run", "scheduled", "succeeded", "complete", due=9, started=9, finished=30)
SWEEP = Run("sweep", "sweep", "succeeded", "complete", due=40, started=40, finished=90)


def sent(at, value=1, key="a", version=9900, edition="e1", **rest):
    return Write(at, at, "sync", value, edition, key, version, **rest)


def recorded(at, cause="late_write", run="sweep"):
    return Repair(at - 0.1, at * 1000 - 200, cause, run)


def fresh(at, value):
    """Under a key of its own, with the version that `recorded` gives."""
    return sent(at, value, f"key {at}", at * 1000 - 200)


def found(writes, crashes=(), revisions=None, others=0, repairs=(), **parts):
    """The kinds of finding for one record. `others` are later calls, which carry other records."""
    parts = {"concurrency": 1, "runs": [RUN, SWEEP], "editions": {"e1": 0}} | parts
    trace = Trace("sync", **parts)
    trace.revisions[0], trace.writes[0] = revisions or [Revision(1, 1)], writes
    trace.repairs[0] = list(repairs)
    for record in range(1, others + 1):
        trace.revisions[record], trace.writes[record] = [Revision(1, 1)], [sent(10 + record / 1000)]
    return {finding.kind for finding in check(Evidence([trace], list(crashes), late_seconds=8))[0]}


def test_a_repeat_is_explained_by_a_fault_that_struck_its_write():
    assert found([sent(10), sent(15)], [KILL], others=2) == set()
    assert found([sent(10), sent(15)], unanswered=[Span("", 9.9, 10.1)]) == set()


@pytest.mark.parametrize(
    "case",
    [
        pytest.param({"crashes": []}, id="no fault"),
        pytest.param({"crashes": [Span("kill", 16, 17)]}, id="the fault came after both"),
        pytest.param({"others": 3}, id="later calls show that it was settled"),
        pytest.param({"runs": [RUN._replace(finished=10.05), SWEEP]}, id="its run had ended"),
        pytest.param({"writes": [sent(10), fresh(15, 1)]}, id="another key"),
        pytest.param({"writes": [sent(10), sent(15), sent(20)]}, id="twice for one fault"),
        pytest.param({"writes": [sent(10), fresh(45, 1)]}, id="a sweep with nothing to repair"),
    ],
)
def test_any_other_repeat_is_unexplained(case):
    assert found(**{"writes": [sent(10), sent(15)], "crashes": [KILL]} | case) == {"unexplained repeat"}


REPAIRED = {
    "revisions": [Revision(1, 1), Revision(11, 2)],
    "crashes": [KILL],
    "writes": [sent(10), fresh(15, 2), fresh(45, 2)],
    "repairs": [recorded(45)],
}
TWICE = {"writes": [*REPAIRED["writes"], fresh(80, 2)], "repairs": [recorded(45), recorded(80)]}
IN_BREVO = {
    "concurrency": None,
    "writes": [sent(10, key=None), sent(15, 2, None), sent(45, 2, None, changed=False)],
}


def test_a_recorded_repair_of_a_doubt_is_explained():
    assert found(**REPAIRED) == found(**REPAIRED | IN_BREVO) == set()
    never_sent = {"writes": [sent(10), fresh(15, 2), fresh(80, 2)]}
    assert found(**REPAIRED | TWICE | never_sent) == set()
    too_early_to_count = {"writes": [sent(10), fresh(40, 2), fresh(45, 2), fresh(80, 2)]}
    assert found(**REPAIRED | TWICE | too_early_to_count) == set()


@pytest.mark.parametrize(
    "case",
    [
        pytest.param({"repairs": []}, id="not recorded"),
        pytest.param({"repairs": [], **IN_BREVO}, id="not recorded, in Brevo"),
        pytest.param({"repairs": [recorded(45)._replace(recorded=46)]}, id="recorded afterwards"),
        pytest.param({"repairs": [recorded(46)], **IN_BREVO}, id="recorded afterwards, in Brevo"),
        pytest.param({"repairs": [recorded(44)]}, id="another version"),
        pytest.param({"writes": TWICE["writes"]}, id="one record for two"),
        pytest.param(
            IN_BREVO | {"writes": [*IN_BREVO["writes"], sent(80, 2, None, changed=False)]},
            id="one record for two, in Brevo",
        ),
    ],
)
def test_a_repair_that_was_not_recorded_beforehand_is_unexplained(case):
    assert found(**REPAIRED | case) == {"unexplained repeat"}


@pytest.mark.parametrize(
    "case",
    [
        pytest.param({"crashes": []}, id="no fault"),
        pytest.param({"crashes": [], **IN_BREVO}, id="no fault, in Brevo"),
        pytest.param({"others": 5, "crashes": [Span("kill", 15.1, 15.2)]}, id="it struck the newest value"),
        pytest.param({"others": 5, "crashes": [Span("kill", 12, 13)]}, id="the older write was settled"),
        pytest.param(TWICE, id="twice for one doubt"),
        pytest.param({"repairs": [recorded(45, run="run")]}, id="not by a sweep"),
        pytest.param({"repairs": [recorded(45, "resend")]}, id="nobody asked"),
        pytest.param({"repairs": [recorded(45, "overtaken")]}, id="nobody withdrew"),
        pytest.param({"repairs": [recorded(45, "consent")]}, id="nobody changed their mind"),
        pytest.param({"repairs": [recorded(45, "drift")]}, id="nobody asked for drift to be repaired"),
        pytest.param({"repairs": [recorded(45, "restore")]}, id="nothing was restored"),
    ],
)
def test_recording_a_repair_does_not_excuse_it(case):
    assert found(**REPAIRED | case) == {"unjustified repair"}


@pytest.mark.parametrize(("address", "breached"), [(0, True), (1, False)])
def test_a_no_passes_a_second_import_only_if_its_address_changes(address, breached):
    revisions = [Revision(1, 1), Revision(11, 2, consent="no"), Revision(12, 3, True, "no", address)]
    revisions.append(Revision(13, 4, address=address))
    listed = Contact(address, listed=True, blocked=False)
    writes = [sent(10, key=None, imported=True, after=listed), sent(20, 4, None, before=listed, after=listed)]
    writes += [sent(at, 4, None, changed=False, before=listed, after=listed) for at in (45, 80)]
    repairs = [recorded(at, "overtaken") for at in (45, 80)]
    kinds = found(writes, revisions=revisions, repairs=repairs, audience=True, concurrency=None)
    assert ("unjustified repair" in kinds) == breached


def test_one_request_allows_one_resend():
    writes, repairs = [sent(10), fresh(45, 1), fresh(80, 1)], [recorded(at, "resend") for at in (45, 80)]
    assert found(writes, repairs=repairs, resends={0: [44, 79]}) == set()
    assert found(writes, repairs=repairs, resends={0: [44]}) == {"unjustified repair"}


@pytest.mark.parametrize(("killed_at", "breaches"), [(42, set()), (25, {"unjustified repair"})])
def test_a_request_stands_if_a_fault_came_between_its_resend_and_the_destination(killed_at, breaches):
    writes, repairs = (
        [sent(10), sent(50, 1, "b", 40_800), fresh(80, 1)],
        [recorded(at, "resend") for at in (41, 80)],
    )
    kill = Span("kill", killed_at, killed_at + 0.1)
    assert found(writes, [kill], repairs=repairs, resends={0: [40]}) == breaches


def test_a_value_that_returns_is_new_only_if_a_fault_can_have_lost_the_one_between():
    revisions, writes = [Revision(1, 1), Revision(15, 2), Revision(20, 1)], [sent(10), fresh(25, 1)]
    assert found(writes, [Span("kill", 16, 17)], revisions) == set()
    assert found(writes, [], revisions) == {"unexplained repeat"}
    assert found([*writes, fresh(28, 1)], [Span("kill", 16, 17)], revisions) == {"unexplained repeat"}


@pytest.mark.parametrize("between", [Revision(5, 2), Revision(5, 2, live=False)])
def test_a_row_that_returns_and_is_skipped_is_found_though_a_later_change_hides_it(between):
    revisions = [Revision(1, 1), between, Revision(8, 1), Revision(35, 3)]
    writes = [fresh(2, 1), fresh(6, 2 if between.live else None), fresh(10, 1), fresh(45, 3)]
    assert found(writes, revisions=revisions, whole=True) == set()
    assert found([*writes[:2], writes[3]], revisions=revisions, whole=True) == {"passed over"}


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
    assert breaches(["none", "no"], listed, blocked) == {"mailable without consent"}
    assert breaches(["yes", "no"], listed) == {"mailable without consent"}
    assert breaches(["yes", "no"], listed, blocked, listed) == {"mailable without consent"}
    assert breaches(["yes", "none"], listed, blocked) == {"blocked on a guess"}
    assert breaches(["yes", "no", "yes"], listed, blocked) == {"lost", "yes lost"}


def test_only_our_own_block_may_be_lifted():
    listed, blocked = Contact(0, listed=True, blocked=False), Contact(0, listed=True, blocked=True)
    revisions = [Revision(1, 1), Revision(11, 2, consent="no"), Revision(13, 3)]

    def breaches(opt_out):
        writes = [
            sent(10, key=None, after=listed),
            sent(12, key=None, before=listed, after=blocked, opt_out=opt_out),
            sent(14, 3, None, before=blocked, after=listed),
        ]
        return found(writes, revisions=revisions, audience=True, concurrency=None)

    assert breaches(opt_out=False) == set()
    assert breaches(opt_out=True) == {"opt-out undone"}


def on_a_shared_account(mine, theirs, mailable, one_consent=True, their_parts=None, **parts):
    """The findings for the first of two syncs, about one person with these words in each source."""
    traces = []
    for name, words, more in (("a", mine, parts), ("b", theirs, their_parts or {})):
        more = {"ever_listed": {1}, "values": {1: f"{name}:1/e1"}} | more
        trace = Trace(name, editions={"e1": 0}, listing=Listing(one_consent, **more))
        trace.revisions[1] = [Revision(n, 1, consent=word) for n, word in enumerate(words.split())]
        traces.append(trace)
    traces[0].listing.mailable = {1} if mailable else set()
    return {finding.kind for finding in check(Evidence(traces))[0] if finding.sync == "a"}


@pytest.mark.parametrize(
    ("mine", "theirs", "parts", "if_mailable", "if_not"),
    [
        ("yes", "yes", {}, None, "yes lost"),
        ("yes no yes", "yes no yes", {}, None, "yes lost"),
        ("yes", "yes none", {}, None, "yes lost"),
        ("yes none", "yes", {}, "mailable without consent", None),
        ("yes", "yes", {"filtered": {1}}, "mailable without consent", None),
        ("yes", "yes no", {}, "mailable without consent", None),
        ("yes", "yes no", {"one_consent": False}, None, "yes lost"),
        ("yes", "yes no none", {}, None, None),
        ("yes", "no", {"their_parts": {"ever_listed": set()}}, None, None),
        ("yes", "yes", {"their_parts": {"edited_out": {1}}}, None, "yes lost"),
        ("yes", "yes", {"opted_out": {1}}, "opt-out undone", None),
        ("yes", "yes", {"deleted": {1}}, None, None),
        ("yes", "yes", {"unconfirmed": {1}}, "yes lost", "yes lost"),
        ("yes", "yes", {"values": {1: "a:0/e1"}}, "lost", "yes lost"),
    ],
)
def test_a_shared_account_is_judged_at_rest(mine, theirs, parts, if_mailable, if_not):
    assert on_a_shared_account(mine, theirs, True, **parts) == {if_mailable} - {None}
    assert on_a_shared_account(mine, theirs, False, **parts) == {if_not} - {None}


def test_a_block_needs_a_no_and_a_stopped_sync_carries_one():
    assert on_a_shared_account("yes none yes", "yes", True, ever_blocked={1}) == {"blocked on a guess"}
    assert on_a_shared_account("yes", "yes no yes", True, ever_blocked={1}) == set()
    assert on_a_shared_account("no", "yes", False, waits=[Wait("paused", 20, {1})]) == {"opt-out not carried"}
    assert on_a_shared_account("no", "yes", False, waits=[Wait("paused", 2, set())]) == set()


def test_a_removal_needs_the_approval_that_counted_it():
    revisions, writes = [Revision(1, 1), Revision(11, 1, live=False)], [sent(10), fresh(20, None)]

    def breaches(*approval):
        return found(writes, revisions=revisions, approvals=[Approval(11, *approval)])

    assert breaches(15, 25, 1, {0}, set()) == breaches(15, 18, 0, set(), {0}) == set()
    assert breaches(22, 25, 1, {0}, set()) == {"unapproved removal"}
    assert breaches(15, 25, 0, set(), {0}) == {"unapproved removal"}
    assert breaches(15, 25, 2, {0}, set()) == {"unapproved removal"}


def test_a_checkout_has_one_event_if_its_shopper_consents():
    def breaches(consents, events, pending=()):
        return found([], carts=Carts({1: consents}, Counter([1] * events), set(pending)))

    assert breaches(True, 1) == breaches(False, 0) == breaches(True, 0, [1]) == set()
    assert breaches(True, 2) == {"second event"}
    assert breaches(False, 1) == {"mailable without consent"}
    assert breaches(True, 0) == {"lost"}


def test_the_other_promises_can_fail_too():
    assert found([sent(10, edition="draft"), fresh(15, 1)]) == {"unpublished write"}
    assert found([sent(10)], stopped=[Span("paused", 0.5, 20)]) == {"unpublished write"}
    assert found([sent(10)], blinded=[Span("empty", 8, 31)]) == {"failed read called clean"}
    assert found([sent(10)._replace(owner="other")]) == {"leak"}
    assert found([sent(10)], runs=[RUN, RUN]) == {"tick doubled"}
    changed = Evidence(first_seen={"run": {"read": 1}}, last_seen={"run": {"read": 2}})
    assert [finding.kind for finding in check(changed)[0]] == ["written without the lease"]
    assert check(Evidence(texts={"log": "a secret"}, secrets=["secret"]))[0][0].kind == "leak"
