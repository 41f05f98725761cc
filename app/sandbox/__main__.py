"""Serve the sandbox in a process of its own. The first line printed is its URL."""

import argparse
import asyncio
import gc
import signal
import sys

import uvloop

from app.sandbox.server import Sandbox


async def serve(port: int, until_stdin_closes: bool) -> None:
    stop = asyncio.Event()
    loop = asyncio.get_running_loop()
    for signum in (signal.SIGINT, signal.SIGTERM):
        loop.add_signal_handler(signum, stop.set)
    if until_stdin_closes:
        loop.add_reader(sys.stdin, stop.set)
    async with Sandbox().serve(port) as url:
        print(url, flush=True)
        await stop.wait()


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m app.sandbox", description=__doc__)
    parser.add_argument("--port", type=int, default=0, help="default: any free port")
    parser.add_argument("--until-stdin-closes", action="store_true", help="end with the parent process")
    options = parser.parse_args()
    # Full collections over a million records would show up as vendor latency.
    gc.set_threshold(50_000, 20, 100)
    try:
        uvloop.run(serve(options.port, options.until_stdin_closes))
    except (OSError, OverflowError) as error:
        sys.exit(f"The sandbox cannot listen on port {options.port}: {error}. Choose another with --port.")


if __name__ == "__main__":
    main()
