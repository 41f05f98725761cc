"""`syncward demo`: the real service against the sandbox, through the public API alone."""

import signal
from collections.abc import Callable, Sequence

from app.client import Refused, Unavailable
from app.demo import keep_running, story
from app.demo.comparison import compare
from app.demo.screen import Screen
from app.demo.stage import Stage, Stuck, open_stage

_STOP_SIGNALS = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)


def _interrupt(*_: object) -> None:
    """Only the first signal counts, so that a second one cannot cut the clean-up short."""
    _ignore_signals()
    raise KeyboardInterrupt


def _ignore_signals() -> None:
    for number in _STOP_SIGNALS:
        signal.signal(number, lambda *_: None)


def _play(stage: Stage, screen: Screen, scenes: Sequence[Callable[[story.Story], None]]) -> bool:
    told = story.connect(stage, screen)
    for scene in scenes:
        scene(told)
    screen.heading("The result")
    comparison = compare(stage.shop("customers"), stage.brevo("contacts", list_id=told.list_id))
    screen.line("Compare", comparison.summary(), good=comparison.exact)
    return comparison.exact


def run(
    *, keep: bool = False, port: int = 0, scenes: Sequence[Callable[[story.Story], None]] = story.SCENES
) -> int:
    """Returns the exit status: 0 only if the list ends up holding exactly the shop's subscribers."""
    for number in _STOP_SIGNALS:
        signal.signal(number, _interrupt)
    screen = Screen()
    screen.title()
    status = 130
    try:
        with open_stage(screen, port) as stage:
            try:
                if not _play(stage, screen, scenes):
                    return 1
                if keep:
                    keep_running.add_more_syncs(stage, screen)
                    status = 0
                    screen.invitation(stage.url, stage.key)
                    keep_running.change_the_shop(stage)
            except (Stuck, Refused, Unavailable) as error:
                screen.failure(str(error), stage.complaints())
                return 1
            finally:
                _ignore_signals()
    except KeyboardInterrupt:
        screen.note("Stopped. Nothing is left behind.")
        return status
    screen.farewell()
    return 0
