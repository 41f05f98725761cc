"""Promises 2, 8 and 9 on an account that several syncs share, judged once it is at rest.

The lab cannot know whether a no that was soon replaced by an unknown was ever read. Such a no excuses a
person who is not mailable through another sync, and does not condemn one who is.
"""

from collections.abc import Iterator

from chaos.checker.evidence import Finding, Trace


def _word(trace: Trace, person: int) -> str:
    past = trace.revisions.get(person)
    return past[-1].consent if past and past[-1].live else "none"


def _may_have_said_no(trace: Trace, person: int) -> bool:
    """A `false` that comes of an edit is a no only once the person's own consent has changed under it."""
    assert trace.listing
    words = {each.consent if each.live else "gone" for each in trace.revisions.get(person, ())}
    return "no" in words or (person in trace.listing.edited_out and len(words) > 1)


def _no_stands(trace: Trace, person: int) -> bool:
    """An expression's `false` binds others if the sync wrote the person, and no edit has put it in doubt."""
    assert trace.listing
    return (
        _word(trace, person) == "no" and person in trace.listing.ever_listed and not trace.listing.edited_out
    )


def at_rest(trace: Trace, sharing: list[Trace]) -> Iterator[Finding]:
    """`sharing` are all the syncs on the account, this one too."""
    listing, edition = trace.listing, list(trace.editions)[-1]
    assert listing
    bound_by = sharing if listing.one_consent else [trace]
    deleted = {person for each in sharing if each.listing for person in each.listing.deleted}
    for person in sorted(trace.revisions.keys() | listing.mailable):
        wanted = _word(trace, person) == "yes" and person not in listing.filtered
        doubters = [each for each in bound_by if _may_have_said_no(each, person)]
        problem = None
        if person not in listing.mailable - listing.unconfirmed and wanted:
            excused = person in listing.opted_out | deleted or any(
                _word(t, person) != "yes" for t in doubters
            )
            problem = None if excused else ("yes lost", "Their last word is yes, and they are not mailable.")
        if person in listing.mailable:
            if person in listing.opted_out:
                problem = "opt-out undone", "They opted out at the destination, and are mailable."
            elif not wanted:
                problem = (
                    "mailable without consent",
                    "They are mailable, though the sync has no yes for them.",
                )
            elif any(_no_stands(each, person) for each in bound_by):
                problem = "mailable without consent", "They are mailable, though another sync's no stands."
            elif person not in deleted and listing.values.get(person) != (
                f"{trace.name}:{trace.revisions[person][-1].value}/{edition}"
            ):
                problem = "lost", "The destination lacks its current value."
        if problem:
            yield Finding(*problem, trace.name, person)
        if person in listing.ever_blocked and not doubters:
            yield Finding("blocked on a guess", "They never said no, and were blocked.", trace.name, person)


def while_stopped(trace: Trace) -> Iterator[Finding]:
    assert trace.listing
    for wait in trace.listing.waits:
        for person in sorted(wait.still_mailable) if not wait.run_failed else ():
            message = (
                f"They said no while the sync was {wait.state}, and were mailable {wait.seconds:.0f} s later."
            )
            yield Finding("opt-out not carried", message, trace.name, person)
