import pytest

from tests.support.brevo_driver import driving
from tests.support.clock import SOME_MOMENT, JumpingClock
from tests.support.shopify_rig import shop_rig


@pytest.fixture
def clock():
    """Cursors and quotas turn on single seconds, so no real time may pass."""
    return JumpingClock(stopped_at=SOME_MOMENT)


@pytest.fixture
async def brevo(sandbox, settings, clock):
    async with driving(sandbox, settings, clock) as driver:
        yield driver


@pytest.fixture
async def rig(sandbox, settings, clock):
    async with shop_rig(sandbox, settings, clock) as rig:
        yield rig
