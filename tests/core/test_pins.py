import tomllib
from pathlib import Path

import pytest
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

ROOT = Path(__file__).parents[2]
PROJECT = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
NEEDS = {
    "requirements.txt": PROJECT["dependencies"],
    "requirements-dev.txt": PROJECT["dependencies"] + PROJECT["optional-dependencies"]["dev"],
}


@pytest.mark.parametrize("name", NEEDS)
def test_the_pins_satisfy_every_dependency(name):
    pins = [Requirement(line) for line in (ROOT / name).read_text().splitlines()]
    versions = {canonicalize_name(pin.name): str(pin.specifier).removeprefix("==") for pin in pins}
    for needed in map(Requirement, NEEDS[name]):
        version = versions.get(canonicalize_name(needed.name))
        assert version and version in needed.specifier, f"{needed} is not pinned: run `make pins`"
