import sys
from pathlib import Path
from zipfile import ZipFile

import pytest

pytestmark = pytest.mark.shipping

ROOT = Path(__file__).parents[2]


@pytest.fixture(scope="module")
def wheel(run, tmp_path_factory):
    folder = tmp_path_factory.mktemp("wheel")
    run(sys.executable, "-m", "pip", "wheel", "--no-deps", ROOT, cwd=folder)
    [built] = folder.glob("syncward-*.whl")
    return built


@pytest.fixture(scope="module")
def programs(run, wheel, tmp_path_factory):
    """A new environment that has only what the wheel declares, at the pinned versions."""
    folder = tmp_path_factory.mktemp("with a space")
    run(sys.executable, "-m", "venv", folder, cwd=folder)
    run(folder / "bin/pip", "install", "--constraint", ROOT / "requirements.txt", wheel, cwd=folder)
    return folder / "bin"


def files_under(folder):
    found = [
        path for path in (ROOT / folder).rglob("*") if path.is_file() and "__pycache__" not in path.parts
    ]
    assert found
    return {path.relative_to(ROOT).as_posix() for path in found}


def test_the_wheel_carries_migrations_console_and_schema_and_nothing_else(wheel):
    with ZipFile(wheel) as archive:
        shipped = {name for name in archive.namelist() if ".dist-info/" not in name}
    migrations = {name.replace("alembic/", "app/migrations/") for name in files_under("alembic")}
    assert shipped == files_under("app") | migrations
    assert {"app/sandbox/shopify/schema.graphql", "app/console/static/index.html"} <= shipped


def test_the_demo_passes_installed_from_the_wheel(run, programs, tmp_path):
    run(programs / "syncward", "demo", cwd=tmp_path)


@pytest.mark.skipif(not (ROOT / ".git").exists(), reason="not a git checkout")
def test_the_demo_passes_installed_from_a_git_url(run, programs, tmp_path):
    run(programs / "pip", "uninstall", "--yes", "syncward", cwd=tmp_path)
    run(programs / "pip", "install", f"git+{ROOT.as_uri()}", cwd=tmp_path)
    run(programs / "syncward", "demo", cwd=tmp_path)
