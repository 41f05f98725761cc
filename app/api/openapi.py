"""The API as an application with no runtime behind it, and its OpenAPI document."""

from collections.abc import Sequence
from typing import Any

from fastapi import APIRouter, FastAPI
from fastapi.exceptions import RequestValidationError
from starlette.exceptions import HTTPException

from app import __version__
from app.api import problems
from app.api.middleware import Envelope
from app.api.routers import ROUTERS

_ERRORS = {
    "401": "The key or signature is missing, unknown, expired or revoked",
    "403": "The key's role is too low, the workspace is suspended or a quota is used up",
    "404": "No such object in this workspace",
    "409": "The object's state does not allow this",
    "412": "The sync was edited since the `ETag` in `If-Match`",
    "413": "The body is too large",
    "422": "A field is wrong, and nothing was changed",
    "424": "The source or destination could not be read",
    "503": "The database cannot be reached",
    "default": "Any other error",
}


def _errors_of(path: str, method: str, operation: dict[str, Any]) -> list[str]:
    applies = {
        "401": "security" in operation,
        "403": "security" in operation,
        "404": "{" in path,
        "409": "{" in path and method != "get",
        "413": "requestBody" in operation,
        "422": "requestBody" in operation or "parameters" in operation,
        "412": "412" in operation["responses"],
        "424": "424" in operation["responses"],
    }
    return [status for status in _ERRORS if applies.get(status, True)]


class Api(FastAPI):
    def openapi(self) -> dict[str, Any]:
        """FastAPI's own document, with every error as a problem document."""
        document = super().openapi()
        schemas = document["components"]["schemas"]
        problem = problems.ProblemDocument.model_json_schema(
            ref_template="#/components/schemas/{model}", mode="serialization"
        )
        schemas |= problem.pop("$defs") | {"ProblemDocument": problem}
        for unused in ("HTTPValidationError", "ValidationError"):
            schemas.pop(unused, None)
        content = {problems.MEDIA_TYPE: {"schema": {"$ref": "#/components/schemas/ProblemDocument"}}}
        for path, operations in document["paths"].items():
            for method, operation in operations.items():
                responses = operation["responses"]
                for status in _errors_of(path, method, operation):
                    responses[status] = {"description": _ERRORS[status]}
                for status, response in responses.items():
                    if status[0] not in "23":
                        response["content"] = content
        return document


def build_api(routers: Sequence[APIRouter] = ROUTERS) -> FastAPI:
    api = Api(
        title="Syncward",
        version=__version__,
        summary="Data syncs that nobody has to watch.",
        docs_url=None,
        redoc_url=None,
        redirect_slashes=False,
        # A route function's name is its operation id, and so a method's name in generated clients.
        generate_unique_id_function=lambda route: route.name,
        exception_handlers=dict.fromkeys((HTTPException, RequestValidationError), problems.answer),
    )
    api.add_middleware(Envelope)
    for router in routers:
        api.include_router(router)
    return api
