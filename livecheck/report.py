"""The report, as Markdown."""

from livecheck.session import Session


def render(session: Session) -> str:
    differing = [answer for answer in session.answers if answer.differs]
    lines = [
        f"# Live check of {session.clock.now():%Y-%m-%d}",
        "",
        f"Answers: {len(session.answers)}. Different from the sandbox: {len(differing)}. "
        f"Failures: {len(session.failures)}.",
    ]
    sections = {
        "Failures": session.failures,
        "Different from the sandbox": [
            f"{one.vendor}: {one.question}: **{one.found}**, where the sandbox has {one.assumed}. "
            f"Effect: {one.effect}"
            for one in differing
        ],
        "As in the sandbox": [
            f"{one.vendor}: {one.question}: {one.found}" for one in session.answers if not one.differs
        ],
        "Waits": session.timings,
        "To do by hand": session.steps,
        f"Left behind (look for {session.tag})": session.left,
    }
    for title, items in sections.items():
        if items:
            lines += ["", f"## {title}", "", *(f"- {item}" for item in items)]
    return "\n".join(lines) + "\n"
