"""The API as an application with no runtime behind it, and its OpenAPI document."""

from collections.abc import Sequence
from http import HTTPStatus
from typing import Any

from fastapi import APIRouter, FastAPI
from fastapi.exceptions import RequestValidationError
from starlette.exceptions import HTTPException

from app import __version__
from app.api.common import idempotency, problems
from app.api.common.middleware import RequestMiddleware
from app.api.routers import ROUTERS
from app.api.spec import examples, outgoing, unions
from app.connectors import registered

_DESCRIPTION = """\
Connect two systems, save a rule as a draft sync, preview it, and publish the digest that the preview returns.

Send `Authorization: Bearer KEY`. Lists are newest first and page by `next_cursor`. Every error is an
RFC 9457 problem document whose `code` is stable. Ids from other workspaces answer 404."""

# Each with the codes that it can carry, the commonest first.
_ERRORS = {
    "400": ("The request is not valid HTTP, its URL is too long, or its body was cut short", "bad_request"),
    "401": (
        "The key or signature is missing, unknown, expired or revoked",
        "unauthorized key_expired key_revoked invalid_signature invalid_state",
    ),
    "403": (
        "The key's role is too low, the workspace is suspended or a quota is used up",
        "forbidden workspace_suspended quota_exceeded",
    ),
    "404": ("No such object in this workspace", "not_found"),
    "409": (
        "The object's state does not allow this",
        "concurrent_change digest_not_previewed digest_stale preview_blocked sync_not_active run_finished "
        "run_not_held connection_in_use not_a_webhook no_file install_unavailable "
        "idempotency_in_progress idempotency_outcome_unknown",
    ),
    "412": ("The sync was edited since the `ETag` in `If-Match`", "precondition_failed"),
    "413": ("The body is too large", "body_too_large"),
    "422": (
        "A field is wrong, and nothing was changed. Connectors add codes of their own",
        "invalid_request invalid_json invalid_cursor too_deep unknown_field consent_required "
        "mail_not_configured secret_required idempotency_key_reused connection_invalid",
    ),
    "424": (
        "The source or destination could not be read. Connectors add codes of their own",
        "source_unreadable destination_unavailable connection_invalid vendor_busy vendor_timeout",
    ),
    "429": ("A rate limit is used up", "rate_limited"),
    "500": ("A fault of ours. Give the operator the request id", "internal_error"),
    "503": ("The service cannot work just now", "database_unavailable disk_full scheduler_stalled"),
}
_RETRY_AFTER = {"Retry-After": {"description": "Seconds to wait", "schema": {"type": "integer"}}}
_ETAG = {"ETag": {"description": "The sync's `revision`, for `If-Match`", "schema": {"type": "string"}}}
_REPLAYED = {idempotency.REPLAYED: {"description": "Set on a stored reply", "schema": {"type": "string"}}}


def _errors_of(path: str, method: str, operation: dict[str, Any]) -> list[str]:
    keyed, has_body = "security" in operation, "requestBody" in operation
    applies = {
        "401": keyed,
        "403": keyed,
        "404": "{" in path,
        "409": method != "get",
        "412": False,
        "413": has_body,
        "424": False,
        "429": keyed,
    }
    return [status for status in _ERRORS if applies.get(status, True) or status in operation["responses"]]


def _error_response(status: str) -> dict[str, Any]:
    meaning, listed = _ERRORS[status]
    codes = listed.split()
    example = problems.ProblemDocument(
        title=HTTPStatus(int(status)).phrase,
        status=int(status),
        code=codes[0],
        detail=f"{meaning}.",
        errors=[],
        request_id="5b0c7c1e-3f0a-4d57-8a44-6f1d2c9e7b10",
    )
    media = {"schema": unions.ref("ProblemDocument"), "example": example.model_dump()}
    return {
        "description": f"{meaning}. Codes: {', '.join(f'`{code}`' for code in codes)}.",
        "content": {problems.MEDIA_TYPE: media},
    } | ({"headers": _RETRY_AFTER} if status in ("409", "424", "429", "503") else {})


def _complete(path: str, method: str, operation: dict[str, Any]) -> None:
    responses = operation["responses"]
    idempotent = any(one["name"] == "Idempotency-Key" for one in operation.get("parameters", ()))
    for status, response in responses.items():
        schema = response.get("content", {}).get("application/json", {}).get("schema")
        if schema in (unions.ref("Sync"), unions.ref("PublishedSync")):
            response.setdefault("headers", {}).update(_ETAG)
        if idempotent and status.startswith("2"):
            response.setdefault("headers", {}).update(_REPLAYED)
    for status in _errors_of(path, method, operation):
        responses[status] = {"$ref": f"#/components/responses/Error{status}"}
    operation["responses"] = dict(sorted(responses.items()))
    if bodies := examples.BODIES.get(operation["operationId"]):
        for media in operation["requestBody"]["content"].values():
            media["examples"] = {title: {"value": body} for title, body in bodies.items()}


class Api(FastAPI):
    def openapi(self) -> dict[str, Any]:
        """FastAPI's own document, with every error, the connectors' types and examples."""
        document = super().openapi()
        components = document["components"]
        if "responses" in components:
            return document
        components["responses"] = {f"Error{status}": _error_response(status) for status in _ERRORS}
        schemas = components["schemas"]
        unions.add_model(schemas, "ProblemDocument", problems.ProblemDocument, mode="serialization")
        unions.type_by_connector(schemas, registered().values())
        del schemas["HTTPValidationError"], schemas["ValidationError"]
        components["schemas"] = dict(sorted(schemas.items()))
        for path, operations in document["paths"].items():
            for method, operation in operations.items():
                _complete(path, method, operation)
        for webhook in document["webhooks"].values():
            del webhook["post"]["responses"]["422"]
        return document


def build_api(routers: Sequence[APIRouter] = ROUTERS) -> FastAPI:
    """With only some of the routers it has no document."""
    handlers: dict[Any, Any] = dict.fromkeys((HTTPException, RequestValidationError), problems.answer)
    api = Api(
        title="Syncward",
        version=__version__,
        summary="Data syncs that nobody has to watch.",
        description=_DESCRIPTION,
        openapi_url="/openapi.json" if routers is ROUTERS else None,
        docs_url=None,
        redoc_url=None,
        redirect_slashes=False,
        webhooks=outgoing.router,
        # A route function's name is its operation id, and so a method's name in generated clients.
        generate_unique_id_function=lambda route: route.name,
        exception_handlers=handlers | {idempotency.Replay: idempotency.replay},
    )
    api.add_middleware(RequestMiddleware)
    for router in routers:
        api.include_router(router)
    return api
