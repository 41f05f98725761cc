import pytest

from tests.support.clock import SOME_MOMENT, JumpingClock


@pytest.fixture
def clock():
    """Cursors and quotas turn on single seconds, so no real time may pass."""
    return JumpingClock(stopped_at=SOME_MOMENT)
