"""JSON logs on stderr, one object a line, from structlog and the standard library alike.

A line cannot hold a record's values. A message is shown only if it stands word for word in the source
code, and text in a field only if that field is listed here. All other text is withheld.
"""

import errno
import logging
import os
import re
import sys
import traceback
from collections.abc import Iterable
from types import FrameType
from typing import Any
from uuid import UUID

import structlog
from structlog.typing import EventDict, Processor

# Each holds a word of our own, such as a state, a fault's code or an exception's class. Never a message.
_TEXT_FIELDS = frozenset(
    (
        "timestamp",
        "level",
        "logger",
        "request_id",
        "method",
        "route",
        "job",
        "kind",
        "status",
        "code",
        "error",
        "disk",
    )
)
_UUID = re.compile(r"[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}")
_WITHHELD = "[withheld]"
# Below a warning these log URLs, queries and their parameters, or only chatter.
_QUIET = ("httpx", "httpcore", "aiohttp", "uvicorn.access", "sqlalchemy", "apscheduler", "alembic")
_MAX_FRAMES = 30
_MAX_CAUSES = 8


def configure_logging(level: str = "info") -> None:
    shared: list[Processor] = [
        structlog.contextvars.merge_contextvars,
        structlog.stdlib.add_log_level,
        structlog.stdlib.add_logger_name,
        structlog.processors.TimeStamper(fmt="iso", utc=True),
    ]
    structlog.configure(
        processors=[
            structlog.stdlib.filter_by_level,
            *shared,
            structlog.stdlib.ProcessorFormatter.wrap_for_formatter,
        ],
        logger_factory=structlog.stdlib.LoggerFactory(),
        wrapper_class=structlog.stdlib.BoundLogger,
    )
    handler = logging.StreamHandler(sys.stderr)
    handler.setFormatter(
        structlog.stdlib.ProcessorFormatter(
            foreign_pre_chain=shared,
            pass_foreign_args=True,
            processors=[_make_safe, structlog.processors.JSONRenderer(default=str)],
        )
    )
    root = logging.getLogger()
    root.handlers = [handler]
    root.setLevel(level.upper())
    logging.captureWarnings(True)
    for name in ("uvicorn", "uvicorn.error", "uvicorn.access"):
        logging.getLogger(name).handlers = []
        logging.getLogger(name).propagate = True
    for name in _QUIET:
        logging.getLogger(name).setLevel(max(root.level, logging.WARNING))


def _make_safe(_logger: object, _method: str, event: EventDict) -> EventDict:
    record: logging.LogRecord = event.pop("_record")
    ours = event.pop("_from_structlog")
    text, error = event.pop("event", ""), event.pop("exc_info", None)
    arguments = event.pop("positional_args", None) or ()
    safe = {name: value if _may_show(name, value) else _WITHHELD for name, value in event.items()}
    # The logging call is still on the stack, since handlers run inside it.
    callers = (frame for frame, _ in traceback.walk_stack(None))
    if not _is_literal(text if ours else record.msg, callers):
        safe["event"] = _WITHHELD
        if not ours:
            safe["at"] = f"{record.pathname}:{record.lineno}"
    elif ours or all(isinstance(argument, int | float) for argument in arguments):
        safe["event"] = text
    else:
        safe["event"] = record.msg
    if error is True:
        error = sys.exception()
    elif isinstance(error, tuple):
        error = error[1]
    if isinstance(error, BaseException):
        safe["exception"] = _describe(error)
    return safe


def _may_show(name: str, value: object) -> bool:
    if isinstance(value, str):
        return name in _TEXT_FIELDS or _UUID.fullmatch(value) is not None
    return isinstance(value, int | float | UUID | None)


def _is_literal(text: object, frames: Iterable[FrameType]) -> bool:
    """Whether one of these functions has this very text in its source, so that no value can be in it."""
    return isinstance(text, str) and any(text in frame.f_code.co_consts for frame in frames)


def _describe(error: BaseException) -> list[dict[str, Any]]:
    """The exception and then its causes."""
    described: list[dict[str, Any]] = []
    pending = [error]
    while pending and len(described) < _MAX_CAUSES:
        error = pending.pop(0)
        described.append(_describe_one(error))
        if isinstance(error, BaseExceptionGroup):
            pending.extend(error.exceptions)
        if cause := error.__cause__ or (None if error.__suppress_context__ else error.__context__):
            pending.append(cause)
    return described


def _describe_one(error: BaseException) -> dict[str, Any]:
    steps = list(traceback.walk_tb(error.__traceback__))[-_MAX_FRAMES:]
    described: dict[str, Any] = {
        "type": type(error).__name__,
        "frames": [f"{frame.f_code.co_filename}:{line} in {frame.f_code.co_name}" for frame, line in steps],
    }
    if isinstance(error, OSError) and error.errno in errno.errorcode:
        described["message"] = os.strerror(error.errno or 0)
    elif error.args and _is_literal(error.args[0], (frame for frame, _ in steps[-1:])):
        described["message"] = error.args[0]
    if re.fullmatch("[0-9A-Z]{5}", state := str(getattr(error, "sqlstate", ""))):
        described["sqlstate"] = state
    return described
