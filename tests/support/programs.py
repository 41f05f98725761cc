"""Programs that some tests need and that Python cannot install."""

import os
import shutil

import pytest

_PATH = f"{os.environ.get('PATH', os.defpath)}:/usr/sbin:/usr/local/sbin"


def program(name, package):
    """Its path. Without it the test is skipped, or fails where CI is set."""
    if path := shutil.which(name, path=_PATH):
        return path
    end = pytest.fail if os.environ.get("CI") else pytest.skip
    return end(f"`{name}` is not installed. On Debian it is in the package {package}.")
