"""JSON logs on stderr, one object a line, from structlog and the standard library alike."""

import logging
import sys
import traceback
from typing import Any

import structlog
from structlog.typing import EventDict, Processor

from app.core.redact import scrub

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
            processors=[
                structlog.stdlib.ProcessorFormatter.remove_processors_meta,
                _make_safe,
                structlog.processors.JSONRenderer(default=lambda value: _first_line(str(value))),
            ],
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
    event["event"] = _first_line(str(event.get("event", "")))
    error = event.pop("exc_info", None)
    if error is True:
        error = sys.exception()
    elif isinstance(error, tuple):
        error = error[1]
    if isinstance(error, BaseException):
        event["exception"] = _describe(error)
    return event


def _describe(error: BaseException) -> list[dict[str, Any]]:
    """The exception and then its causes, each with its frames and without their variables."""
    described: list[dict[str, Any]] = []
    pending = [error]
    while pending and len(described) < _MAX_CAUSES:
        error = pending.pop(0)
        frames = [
            f"{frame.f_code.co_filename}:{line} in {frame.f_code.co_name}"
            for frame, line in traceback.walk_tb(error.__traceback__)
        ]
        described.append(
            {
                "type": type(error).__name__,
                "message": _first_line(str(error)),
                "frames": frames[-_MAX_FRAMES:],
            }
        )
        if isinstance(error, BaseExceptionGroup):
            pending.extend(error.exceptions)
        if cause := error.__cause__ or (None if error.__suppress_context__ else error.__context__):
            pending.append(cause)
    return described


def _first_line(text: str) -> str:
    # PostgreSQL, SQLAlchemy and pydantic quote rows, parameters and inputs on the lines that follow.
    return scrub(text.strip().partition("\n")[0])
