import pytest

from tests.support.confined import confine


@pytest.fixture
def confined(stack, database, monkeypatch):
    """A `stack` in a process that can reach only it, its sandbox and its database."""
    confine(monkeypatch, stack.url, stack.sandbox.brevo_url, database)
    return stack
