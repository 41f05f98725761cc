"""Each tenant's share of what a whole process has only so much of."""

import asyncio
from contextlib import AbstractAsyncContextManager, nullcontext
from contextvars import ContextVar
from uuid import UUID
from weakref import WeakValueDictionary

# The workspace that this task works for.
tenant: ContextVar[UUID | None] = ContextVar("tenant", default=None)

_shares: WeakValueDictionary[tuple[UUID, str], asyncio.Semaphore] = WeakValueDictionary()


def share(resource: str, size: int) -> AbstractAsyncContextManager[None]:
    """Admits `size` of the tenant's tasks at once, in the order in which they came."""
    workspace_id = tenant.get()
    if workspace_id is None:
        return nullcontext()
    return _shares.setdefault((workspace_id, resource), asyncio.Semaphore(size))
