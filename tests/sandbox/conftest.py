import pytest

from tests.support import brevo_rig, shopify_admin


@pytest.fixture
async def rig():
    async with brevo_rig.serving() as rig:
        yield rig


@pytest.fixture
async def admin():
    async with shopify_admin.serving() as admin:
        yield admin
