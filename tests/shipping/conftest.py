import os
import subprocess

import pytest


@pytest.fixture(scope="session")
def outside():
    """The environment of someone who has no checkout and has set nothing."""
    return {
        name: value
        for name, value in os.environ.items()
        if not name.startswith(("SYNCWARD_", "PYTHON", "VIRTUAL_ENV"))
    }


@pytest.fixture(scope="session")
def run(outside):
    def run(*command, cwd, **environment):
        done = subprocess.run(
            command,
            cwd=cwd,
            env=outside | environment,
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
            timeout=1200,
        )
        assert done.returncode == 0, f"{command}\n{done.stdout[-4000:]}\n{done.stderr[-4000:]}"
        return done.stdout

    return run
