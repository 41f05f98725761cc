"""A line for each finished step. A terminal also shows the step in progress."""

import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass

from rich.console import Console
from rich.progress import BarColumn, Progress, SpinnerColumn, TaskID, TextColumn
from rich.text import Text

_LABEL = 11
_WIDEST = 100


@dataclass
class ProgressLine:
    _progress: Progress
    _task: TaskID
    result: str = ""

    def show(self, doing: str, done: int = 0, total: int | None = None) -> None:
        self._progress.update(self._task, description=doing, completed=done, total=total)


class Screen:
    def __init__(self) -> None:
        self._console = Console(highlight=False, markup=False, emoji=False)
        self._console.width = min(self._console.width, _WIDEST) if self._console.is_terminal else _WIDEST
        self._plain = self._console.options.ascii_only
        self._began = time.monotonic()

    def title(self) -> None:
        self._console.print("Syncward demo", style="bold")
        self._console.print(
            "The real service, between a simulated Shopify shop and a simulated Brevo account."
        )

    def heading(self, text: str) -> None:
        self._console.print(f"\n{text}", style="bold")

    def note(self, text: str) -> None:
        self._console.print(f"\n{text}")

    def line(self, label: str, text: str, *, good: bool = True) -> None:
        mark = ("+" if good else "x") if self._plain else ("✓" if good else "✗")
        lead = Text.assemble("  ", (mark, "green" if good else "red"), " ", (label.ljust(_LABEL), "cyan"))
        self._hanging(lead, Text(text))

    def quote(self, text: str) -> None:
        self._hanging(Text(" " * (4 + _LABEL)), Text(text, "dim"))

    def _hanging(self, lead: Text, text: Text) -> None:
        for row in text.wrap(self._console, max(20, self._console.width - len(lead))):
            row.rstrip()
            self._console.print(lead + row, soft_wrap=True)
            lead = Text(" " * len(lead))

    @contextmanager
    def step(self, label: str, doing: str) -> Iterator[ProgressLine]:
        progress = Progress(
            TextColumn(" "),
            SpinnerColumn("line" if self._plain else "dots"),
            TextColumn(label.ljust(_LABEL - 1), style="cyan"),
            BarColumn(20, pulse_style="cyan", complete_style="cyan"),
            TextColumn("{task.description}", markup=False),
            console=self._console,
            transient=True,
        )
        step = ProgressLine(progress, progress.add_task(doing, total=None))
        if self._console.is_interactive:
            with progress:
                yield step
        else:
            yield step
        self.line(label, step.result)

    def failure(self, cause: str, log: Sequence[str]) -> None:
        self.line("Failed", cause, good=False)
        for entry in log:
            self.quote(entry)

    def invitation(self, url: str, key: str) -> None:
        self.heading("Open the console")
        self._console.print(f"  {url}/console/#key={key}", style="bold cyan", soft_wrap=True)
        self.heading("Or use the command line")
        self._console.print(f"  export SYNCWARD_URL={url} SYNCWARD_API_KEY={key}", soft_wrap=True)
        self._console.print("  syncward status")
        self.note("The shop keeps changing. Ctrl-C stops everything and deletes the data.")

    def farewell(self) -> None:
        seconds = time.monotonic() - self._began
        self.note(
            f"Done in {seconds:.0f} s, and nothing is left behind. Add --keep to look around in the console."
        )
