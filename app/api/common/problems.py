"""The one error handler. Every error is answered as an RFC 9457 problem document."""

import errno
from collections.abc import Iterator
from http import HTTPStatus

import asyncpg
import sqlalchemy.exc
import structlog
from fastapi import Request, Response
from fastapi.exceptions import RequestValidationError
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect

from app.api.common.schemas import Output
from app.db.database import OUTAGE
from app.services.problems import Cause, Problem, cause_of, invalid_fields, not_found

MEDIA_TYPE = "application/problem+json"

log = structlog.get_logger()

_ROUTING = {
    404: ("not_found", "There is no such route. /openapi.json lists them all."),
    405: ("method_not_allowed", "This route does not take that method."),
}
_RACES = (asyncpg.ForeignKeyViolationError, asyncpg.DeadlockDetectedError)


class ProblemDocument(Output):
    type: str = "about:blank"
    title: str
    status: int
    code: str
    """Stable, for programs."""
    detail: str
    """What happened and what to do, for people."""
    errors: list[Cause]
    """The fields at fault, each by its path in the request."""
    request_id: str


def _chain(error: BaseException | None) -> Iterator[BaseException]:
    while error is not None:
        yield error
        error = error.__cause__


def _is_outage(error: BaseException) -> bool:
    # PostgreSQL turns a connection away with a FATAL error, whatever its class.
    turned_away = isinstance(error, asyncpg.PostgresError) and error.severity_en == "FATAL"
    return turned_away or isinstance(error, (*OUTAGE, sqlalchemy.exc.TimeoutError))


def _is_disk_full(error: BaseException) -> bool:
    if isinstance(error, OSError):
        return error.errno in (errno.ENOSPC, errno.EDQUOT)
    return isinstance(error, asyncpg.DiskFullError)


def _translate(error: Exception) -> Problem:
    # FastAPI wraps whatever is raised while it reads a body.
    for cause in _chain(error):
        if isinstance(cause, Problem):
            return cause
        if isinstance(cause, ClientDisconnect):
            return Problem(400, "bad_request", "The request ended before its body did.")
        if isinstance(cause, _RACES):
            return Problem(409, "concurrent_change", "Another change came between. Try again.")
        if _is_disk_full(cause):
            log.error("disk full", disk="temporary folder" if isinstance(cause, OSError) else "database")
            detail = "A disk of the service is full. Tell the operator, and try again once there is room."
            return Problem(503, "database_unavailable", detail, headers={"Retry-After": "60"})
        if _is_outage(cause):
            log.warning("database unavailable", error=type(cause).__name__)
            detail = "The database cannot be reached. Try again shortly, and check whether a change was made."
            return Problem(503, "database_unavailable", detail, headers={"Retry-After": "5"})
    if isinstance(error, RequestValidationError):
        if any(one["loc"][0] == "path" for one in error.errors()):
            return not_found("object")
        return invalid_fields([cause_of(one, one["loc"][1:]) for one in error.errors()])
    if isinstance(error, HTTPException):
        general = (HTTPStatus(error.status_code).name.lower(), error.detail)
        return Problem(error.status_code, *_ROUTING.get(error.status_code, general), headers=error.headers)
    log.error("request failed", exc_info=error)
    return Problem(500, "internal_error", "Something failed on our side. Give the operator the request id.")


async def answer(request: Request, error: Exception) -> Response:
    problem = _translate(error)
    document = ProblemDocument(
        title=HTTPStatus(problem.status).phrase,
        status=problem.status,
        code=problem.code,
        detail=problem.detail,
        errors=list(problem.errors),
        request_id=request.state.request_id,
    )
    return Response(document.model_dump_json(), problem.status, problem.headers, MEDIA_TYPE)
