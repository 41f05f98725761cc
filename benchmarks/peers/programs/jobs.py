"""How a peer's program takes its jobs: a line of JSON in, `done` out."""

import json
import sys
from collections.abc import Callable
from contextlib import redirect_stdout


def serve(work: Callable[..., None]) -> None:
    for line in sys.stdin:
        with redirect_stdout(sys.stderr):
            work(**json.loads(line))
        print("done", flush=True)
