"""With no Docker engine: the Dockerfile's steps run on this machine, with its paths moved into a folder."""

import json
import os
import pwd
import re
import shlex
import shutil
import stat
import subprocess
import sys
import tempfile
from dataclasses import dataclass, field
from pathlib import Path

import pytest
import yaml

from tests.support.ports import reserved_port

pytestmark = pytest.mark.shipping

ROOT = Path(__file__).parents[2]
IS_ROOT = os.geteuid() == 0
# Stands in for the account that the Dockerfile adds.
ACCOUNT = pwd.getpwnam("nobody") if IS_ROOT else pwd.getpwuid(os.geteuid())
_IMAGE_PATH = re.compile(r"(?<![\w/.])(?=/(?:src|opt|data)\b)")


@dataclass
class Stage:
    root: Path
    workdir: Path
    environment: dict[str, str]
    # The instructions that only describe the container, by name.
    declared: dict[str, str] = field(default_factory=dict)


def instructions():
    lines = (ROOT / "Dockerfile").read_text().replace("\\\n", " ").splitlines()
    return [line.split(maxsplit=1) for line in lines if line.strip() and not line.startswith("#")]


def base_python():
    """Stands in for the image's. Under root it must be one that another user can reach."""
    for path in map(Path, (sys.executable, "/usr/local/bin/python3", "/usr/bin/python3")):
        path = path.resolve()
        if not path.exists() or (IS_ROOT and not all(p.stat().st_mode & stat.S_IXOTH for p in path.parents)):
            continue
        probe = "import ensurepip, sys; sys.exit(sys.version_info < (3, 11))"
        if subprocess.run([path, "-c", probe], capture_output=True).returncode == 0:
            return path
    pytest.skip("no Python 3.11 with venv that an ordinary user can run")


def base_programs(folder):
    """`useradd` does nothing, since this machine's accounts are not the test's to change."""
    folder.mkdir()
    (folder / "python").symlink_to(base_python())
    (folder / "useradd").symlink_to(shutil.which("true"))
    return folder


def copy_from_context(names, target):
    sent = {line[1:] for line in (ROOT / ".dockerignore").read_text().split() if line.startswith("!")}
    for name in names:
        assert name in sent, f".dockerignore keeps {name} out of the build"
        if (ROOT / name).is_dir():
            shutil.copytree(ROOT / name, target, ignore=shutil.ignore_patterns("__pycache__"))
        else:
            shutil.copy(ROOT / name, target)


def build(folder, run):
    """Every stage is built at the same path, as in a container, and moved aside when the next begins."""
    root, path = folder / "root", f"{base_programs(folder / 'base')}{os.pathsep}{os.defpath}"
    owner = f"-o {ACCOUNT.pw_uid} -g {ACCOUNT.pw_gid}"
    stage = name = None
    for verb, given in instructions():
        text = _IMAGE_PATH.sub(str(root), given)
        words = shlex.split(text)
        match verb:
            case "FROM":
                if stage:
                    root.rename(folder / name)
                root.mkdir()
                stage, name = Stage(root, root, {"PATH": path}), words[-1]
            case "WORKDIR":
                stage.workdir /= text
                stage.workdir.mkdir(parents=True)
            case "RUN":
                command = text.replace("-o syncward -g syncward", owner)
                run("/bin/sh", "-c", command, cwd=stage.workdir, **stage.environment)
            case "COPY" if words[0].startswith("--from="):
                source = folder / words[0].removeprefix("--from=") / Path(words[1]).relative_to(root)
                shutil.copytree(source, words[2], symlinks=True)
            case "COPY":
                copy_from_context(words[:-1], stage.workdir / words[-1])
            case "ENV":
                expanded = (word.replace("$PATH", stage.environment["PATH"]) for word in words)
                stage.environment |= dict(word.split("=", 1) for word in expanded)
            case "USER" | "VOLUME" | "EXPOSE" | "HEALTHCHECK" | "ENTRYPOINT" | "CMD":
                stage.declared[verb] = text
            case _:
                pytest.fail(f"This test cannot play {verb} yet.")
    assert stage.declared["USER"] == re.search(r"--uid (\d+)", (ROOT / "Dockerfile").read_text())[1] != "0"
    return stage


@pytest.fixture
def image(run):
    mask = os.umask(0o022)
    # pytest's own folders are closed to other users.
    with tempfile.TemporaryDirectory(prefix="image-") as folder:
        os.chmod(folder, 0o755)
        try:
            yield build(Path(folder), run)
        finally:
            os.umask(mask)


def test_the_dockerfile_gives_a_healthy_server_that_is_not_root(image):
    port, declared = str(reserved_port()), image.declared

    def command(text):
        return json.loads(text.replace(declared["EXPOSE"], port).replace("0.0.0.0", "127.0.0.1"))

    options = {"env": image.environment, "cwd": image.workdir, "text": True, "stdin": subprocess.DEVNULL}
    if IS_ROOT:
        options |= {"user": ACCOUNT.pw_uid, "group": ACCOUNT.pw_gid, "extra_groups": []}
    health_check = command(declared["HEALTHCHECK"].partition("CMD")[2])

    def healthy():
        return subprocess.run(health_check, capture_output=True, timeout=60, **options).returncode == 0

    assert not healthy()
    serve = command(declared["ENTRYPOINT"]) + command(declared["CMD"])
    with subprocess.Popen(serve, stdout=subprocess.PIPE, **options) as server:
        try:
            assert "listening" in server.stdout.readline()
            assert healthy()
            assert (Path(declared["VOLUME"]) / "secret_key").stat().st_uid == ACCOUNT.pw_uid
        finally:
            server.terminate()
        assert server.wait(60) == 0


def test_compose_runs_two_processes_on_one_database():
    services = yaml.safe_load((ROOT / "compose.yaml").read_text())["services"]
    first, second = (service for service in services.values() if "build" in service)
    assert first["environment"] == second["environment"]
    assert "@postgres/" in first["environment"]["SYNCWARD_DATABASE_URL"]
    assert first["ports"] != second["ports"] and "ports" not in services["postgres"]


def test_compose_accepts_the_file(run, tmp_path):
    for compose in (["docker", "compose"], ["docker-compose"]):
        said = shutil.which(compose[0]) and subprocess.run(
            [*compose, "version", "--short"], capture_output=True
        )
        if said and said.returncode == 0 and not said.stdout.startswith(b"1."):
            break
    else:
        pytest.skip("Docker Compose is not installed")
    shutil.copy(ROOT / "compose.yaml", tmp_path)
    secrets = ("POSTGRES_PASSWORD", "SYNCWARD_SECRET_KEY", "SYNCWARD_ADMIN_TOKEN")
    (tmp_path / ".env").write_text("".join(f"{name}={'0' * 64}\n" for name in secrets))
    config = yaml.safe_load(run(*compose, "config", cwd=tmp_path))
    assert config["services"]["syncward-1"]["environment"]["SYNCWARD_SECRET_KEY"] == "0" * 64
