"""A real `syncward serve` in a child process that can reach only the sandbox."""

import os
import re
import signal
import subprocess
import sys
from pathlib import Path
from typing import Self

from app.sandbox.urls import Urls

_STOP_SECONDS = 30


class ServiceProcess:
    """`settings` are its whole configuration, by lower-case name. None is taken from this environment."""

    # The folder that holds the package `app`.
    code = Path(__file__).parents[2]

    def __init__(self, sandbox: Urls, log: Path, port: int = 0, **settings: object) -> None:
        settings = {"allow_networks": "127.0.0.0/8"} | settings
        settings |= {
            "shopify_url": sandbox.shopify_url,
            "brevo_url": sandbox.brevo_url,
            "klaviyo_url": sandbox.klaviyo_url,
        }
        self._environment = {name: value for name, value in os.environ.items() if "SYNCWARD_" not in name}
        self._environment |= {f"SYNCWARD_{name.upper()}": str(value) for name, value in settings.items()}
        self.log = log
        self.port = port

    def start(self) -> Self:
        """Returns once it serves. Started again, it takes the same port."""
        with self.log.open("ab") as log:
            self.process = subprocess.Popen(
                [sys.executable, "-m", "app", "serve", "--port", str(self.port)],
                cwd=self.code,
                env=self._environment,
                stdout=subprocess.PIPE,
                stderr=log,
                text=True,
            )
        assert self.process.stdout
        listening = re.search(r"http://\S+:(\d+)", self.process.stdout.readline())
        if not listening:
            self.stop(signal.SIGKILL)
            raise RuntimeError(f"The service did not start: {self.log.read_text()[-2000:]}")
        self.url, self.port = listening[0], int(listening[1])
        return self

    def command(self, *arguments: object) -> subprocess.CompletedProcess[str]:
        """Another `syncward` command, with the same settings."""
        line = [sys.executable, "-m", "app", *map(str, arguments)]
        return subprocess.run(line, cwd=self.code, env=self._environment, capture_output=True, text=True)

    def stop(self, number: int = signal.SIGTERM) -> int:
        """Send a signal that ends it, and return its exit status."""
        self.process.send_signal(number)
        self.process.send_signal(signal.SIGCONT)
        try:
            return self.process.wait(_STOP_SECONDS)
        finally:
            self.process.kill()
            assert self.process.stdout
            self.process.stdout.close()

    def __enter__(self) -> Self:
        return self.start()

    def __exit__(self, *_: object) -> None:
        self.stop()
