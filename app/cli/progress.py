"""Following a run to its end."""

import sys
import time

from rich.console import Console
from rich.progress import BarColumn, Progress, TextColumn, TimeElapsedColumn

from app.cli import show
from app.cli.failure import Exit, Failure
from app.client import ENDED, Api, Json, Unavailable

# A run outlives a restart of the service, so waiting for it does too.
_OUTAGE_SECONDS = 60


def _bar() -> Progress:
    return Progress(
        BarColumn(bar_width=24),
        TimeElapsedColumn(),
        TextColumn("{task.description}", markup=False),
        console=Console(stderr=True),
        transient=True,
        redirect_stdout=False,
        redirect_stderr=False,
        disable=not sys.stderr.isatty(),
    )


def follow(api: Api, run: Json, timeout: float | None) -> Json:
    """The run once it has ended or is held, or as it was when the time ran out."""
    began = answered = time.monotonic()
    pause = 0.05
    with _bar() as bar:
        task = bar.add_task("", total=None)
        while run["status"] not in (*ENDED, "held"):
            if timeout is not None and time.monotonic() - began >= timeout:
                break
            text = show.plain(f"{run['status']}: {show.run_remark(run) or show.counts(run['counts'])}")
            progress = run["progress"]
            bar.update(task, description=text, completed=progress["read"], total=progress["total"])
            time.sleep(pause)
            pause = min(pause * 1.5, 0.5)
            try:
                run = api.get(f"/runs/{run['id']}")
                answered = time.monotonic()
            except Unavailable as error:
                if time.monotonic() - answered > _OUTAGE_SECONDS:
                    unknown = f"Run {run['id']} was started and is not cancelled. See `syncward runs`."
                    raise Failure("unavailable", str(error), unknown, status=Exit.UNAVAILABLE) from None
    return run
