"""How a service refuses. The API turns each of these into an RFC 9457 document."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, TypeVar

from pydantic import BaseModel, ValidationError

ModelT = TypeVar("ModelT", bound=BaseModel)

_CAUSES_SHOWN = 20
_PATH_LENGTH = 200


@dataclass(frozen=True, slots=True)
class Cause:
    field: str
    message: str


class Problem(Exception):
    """`code` is stable. `detail` says what happened and what to do, and holds no secret."""

    def __init__(
        self,
        status: int,
        code: str,
        detail: str,
        *,
        errors: Sequence[Cause] = (),
        headers: Mapping[str, str] | None = None,
    ) -> None:
        super().__init__(detail)
        self.status = status
        self.code = code
        self.detail = detail
        self.errors = errors
        self.headers = headers


def not_found(what: str) -> Problem:
    return Problem(404, "not_found", f"There is no such {what}.")


def invalid(field: str, message: str, code: str = "invalid_request") -> Problem:
    return invalid_fields([Cause(field, message)], code)


def invalid_fields(causes: Sequence[Cause], code: str = "invalid_request") -> Problem:
    shown = causes[:_CAUSES_SHOWN]
    detail = " ".join(f"{cause.field}: {cause.message.rstrip('.')}." for cause in shown)
    return Problem(422, code, detail, errors=shown)


def field_path(parts: Iterable[object]) -> str:
    return ".".join(map(str, parts))[:_PATH_LENGTH] or "body"


def cause_of(error: Mapping[str, Any], path: Iterable[object]) -> Cause:
    """From one of pydantic's errors, without its input, which may be a secret."""
    message = "Unknown field" if error["type"] == "extra_forbidden" else error["msg"]
    if error["type"] == "string_too_short" and error["ctx"]["min_length"] == 1:
        message = "It must not be blank"
    return Cause(field_path(path), message.removeprefix("Value error, "))


def parse(model: type[ModelT], data: object, field: str) -> ModelT:
    """Validate the part of a request at `field`."""
    try:
        return model.model_validate(data)
    except ValidationError as error:
        raise invalid_fields([cause_of(one, (field, *one["loc"])) for one in error.errors()]) from None
