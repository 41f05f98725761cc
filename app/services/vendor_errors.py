"""Calls to a vendor while a person waits. No transaction may be open around them."""

import asyncio
import math
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from app.contract import Fault, Invalid, Wait
from app.services.problems import Problem, invalid

DEADLINE_SECONDS = 120
# The other system failed, not the request and not this service.
FAILED_DEPENDENCY = 424


@asynccontextmanager
async def calling_vendor(
    seconds: float = DEADLINE_SECONDS, *, status: int = FAILED_DEPENDENCY
) -> AsyncIterator[None]:
    """Turns a connector's faults into problems: a wrong setting is a 422, and any other has `status`."""
    deadline = asyncio.timeout(seconds)
    try:
        async with deadline:
            yield
    except Invalid as fault:
        raise invalid(fault.field, fault.message, fault.code) from None
    except Fault as fault:
        raise Problem(status, fault.code, fault.message) from None
    except Wait as wait:
        retry_after = math.ceil(wait.seconds)
        detail = f"The other system asks for time ({wait.reason.rstrip('.')}). Try again in {retry_after} s."
        raise Problem(status, "vendor_busy", detail, headers={"Retry-After": str(retry_after)}) from None
    except TimeoutError:
        if not deadline.expired():
            raise
        detail = f"The other system did not finish within {seconds:g} seconds. Try again later."
        raise Problem(status, "vendor_timeout", detail) from None
