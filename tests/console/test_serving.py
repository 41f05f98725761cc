import re
from pathlib import Path

import pytest

import app.console
from app.main import create_app

STATIC = Path(app.console.__file__).parent / "static"


@pytest.mark.parametrize("path", ["/", "/console"])
async def test_the_root_leads_to_the_console(stack, path):
    reply = await stack.anonymous.get(path, follow_redirects=True)
    assert (reply.status_code, reply.url.path) == (200, "/console/")


async def test_every_file_is_served_under_a_strict_policy(stack):
    files = [file for file in STATIC.rglob("*") if file.is_file()]
    assert files
    for file in files:
        reply = await stack.anonymous.get(f"/console/{file.relative_to(STATIC)}")
        policy = reply.headers["content-security-policy"]
        assert reply.content == file.read_bytes()
        assert "default-src 'none'" in policy and "require-trusted-types-for 'script'" in policy
        assert set(re.findall(r" ([^ ;]+)(?:;|$)", policy)) == {"'none'", "'self'", "'script'"}
        assert "unsafe" not in policy
        assert reply.headers["x-content-type-options"] == "nosniff"


@pytest.mark.settings(role="worker")
def test_a_worker_serves_no_console(rt):
    assert "/console" not in {getattr(route, "path", None) for route in create_app(rt).routes}
