import asyncio
import shutil
from pathlib import Path

import pytest

from tests.support.shops import exact

HERE = Path(__file__).parent
OPENAPI = HERE.parents[1] / "openapi" / "openapi.json"


async def npm(folder, *arguments):
    process = await asyncio.create_subprocess_exec(
        "npm", *arguments, cwd=folder, stdout=asyncio.subprocess.PIPE, stderr=asyncio.subprocess.STDOUT
    )
    output, _ = await process.communicate()
    assert process.returncode == 0, output.decode()


@pytest.mark.shipping
@pytest.mark.skipif(not shutil.which("npm"), reason="needs Node.js 20 or newer")
async def test_a_generated_client_type_checks_and_takes_a_draft_to_published(stack, tmp_path):
    folder = shutil.copytree(HERE, tmp_path / "client", ignore=shutil.ignore_patterns("node_modules"))
    shutil.copy(OPENAPI, folder)
    await npm(folder, "install", "--no-package-lock", "--ignore-scripts", "--no-audit", "--no-fund")
    await npm(folder, "run", "build")

    stack.shop.seed_customers(5)
    assert stack.list_id
    await npm(folder, "start", "--", stack.url, stack.key)

    [sync] = (await stack.get("/syncs"))["items"]
    assert (sync["name"], sync["state"], sync["version"]) == ("From TypeScript", "active", 1)
    await stack.run(sync)
    assert exact(stack) and stack.brevo.members(stack.list_id)
