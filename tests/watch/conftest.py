import pytest

from tests.support.mailbox import open_mailbox
from tests.support.watching import Watching


@pytest.fixture
async def mailbox():
    async with open_mailbox() as mailbox:
        yield mailbox


@pytest.fixture
def settings(settings, sandbox, mailbox):
    """The operator listens at the receiver `operator`, and mail goes to `mailbox`."""
    ours = {"operator_webhook_url": sandbox.receiver_url("operator"), "smtp_url": mailbox.url}
    return settings.model_copy(
        update={name: value for name, value in ours.items() if name not in settings.model_fields_set}
    )


@pytest.fixture
async def watch(stack):
    watching = Watching(stack)
    yield watching
    await watching.notifier.close()
