"""Programs that some tests need and that Python cannot install."""

import os
import shutil
from glob import glob

import pytest

# Debian keeps servers off an ordinary user's path.
_SERVERS = ["/usr/sbin", *sorted(glob("/usr/lib/postgresql/*/bin"), reverse=True)]
_PATH = os.pathsep.join([*_SERVERS, os.environ.get("PATH", os.defpath)])


def program(name, package):
    """Its path. Without it the test is skipped, or fails where CI is set."""
    if path := shutil.which(name, path=_PATH):
        return path
    end = pytest.fail if os.environ.get("CI") else pytest.skip
    return end(f"`{name}` is not installed. On Debian it is in the package {package}.")
