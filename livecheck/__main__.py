"""Checks a development store and a Brevo test account against what the sandbox assumes of them.

The exit status is 1 if an answer differs or a question failed, and 2 if an account was refused.
"""

import argparse
import asyncio
import os
import sys
from pathlib import Path

import httpx

from app.core.clock import Clock
from app.core.settings import Settings
from livecheck import report, run
from livecheck.session import Failed, Session


async def main(path: Path, clock: Clock) -> int:
    given = run.credentials(os.environ)
    if not given:
        print(run.USAGE)
        return 0
    async with httpx.AsyncClient(timeout=60) as http:
        session = Session(http, clock)
        print("Asking. This usually takes a few minutes.", flush=True)
        try:
            await run.check(session, Settings(), given)
        except Failed as refusal:
            print(refusal, file=sys.stderr)
            return 2
    text = report.render(session)
    await asyncio.to_thread(path.write_text, text)
    print(f"\n{text}\nSaved in {path}")
    return int(bool(session.failures) or any(answer.differs for answer in session.answers))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(prog="python -m livecheck", description=__doc__)
    parser.add_argument("--report", type=Path, default=Path("live-report.md"), help="where to save it")
    sys.exit(asyncio.run(main(parser.parse_args().report, Clock())))
