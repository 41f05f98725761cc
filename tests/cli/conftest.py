import asyncio
import json

import pytest
from structlog.testing import capture_logs
from typer.testing import CliRunner

from app.cli import cli as commands


class Cli:
    """The command line in a thread, against the stack's server over HTTP."""

    def __init__(self, stack, folder):
        self.stack = stack
        self.env = {
            "SYNCWARD_URL": stack.url,
            "SYNCWARD_API_KEY": stack.key,
            "SYNCWARD_DATA_DIR": str(folder),
            "SYNCWARD_WORKSPACE": None,
        }

    async def __call__(self, *arguments, exits=0, **env):
        result = await asyncio.to_thread(
            CliRunner().invoke,
            commands,
            list(map(str, arguments)),
            env=self.env | env,
            catch_exceptions=False,
        )
        assert result.exit_code == exits, result.output
        return result

    async def json(self, *arguments, **options):
        return json.loads((await self(*arguments, "--json", **options)).stdout)

    async def working(self, *arguments, **options):
        """With runs being executed meanwhile."""
        command = asyncio.create_task(self(*arguments, **options))
        while not command.done():
            await self.stack.drain()
            await asyncio.wait([command], timeout=0.02)
        return command.result()


@pytest.fixture
def cli(stack, tmp_path):
    # The server shares this process, and its log must stay out of the command's output.
    with capture_logs():
        yield Cli(stack, tmp_path)
