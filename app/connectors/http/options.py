"""What a rule says about an HTTP destination."""

from typing import Annotated, Literal, Self

from pydantic import AfterValidator, Field, model_validator

from app.connectors.http.paths import MAX_LENGTH, compile_path
from app.contract import Json, Model, Options
from app.rules.expressions import MAX_LENGTH as MAX_EXPRESSION
from app.rules.expressions import compile_expression


def _over(*known: str) -> AfterValidator:
    def check(source: str) -> str:
        expression = compile_expression(source)
        if expression.uses_today:
            raise ValueError("`days_ago` and `days_since` cannot be used here. Use them in the mapping.")
        names = expression.names
        if unknown := sorted(names - set(known)):
            hint = f" A mapped field is data.{unknown[0]}." if "data" in known else ""
            raise ValueError(f"There is no `{unknown[0]}` here. There are {', '.join(known)}.{hint}")
        if "records" in names and len(names) > 1:
            raise ValueError("A body that names `records` is for a whole batch, so it can name nothing else.")
        return source

    return AfterValidator(check)


def _compiles(template: str) -> str:
    compile_path(template)
    return template


def _unset(value: object) -> bool:
    return value is None


PathText = Annotated[str, Field(max_length=MAX_LENGTH), AfterValidator(_compiles)]
_Expression = Annotated[str, Field(max_length=MAX_EXPRESSION)]
Success = Annotated[_Expression, _over("status", "reply")]


class _Call(Model):
    method: str
    path: PathText = Field(
        default="",
        description="Follows the connection's URL. {id} and mapped fields, as in {email}, are filled in.",
        examples=["/users/{id}"],
    )
    body: str | None

    @property
    def body_names(self) -> frozenset[str]:
        return compile_expression(self.body).names if self.body else frozenset()

    @property
    def batched(self) -> bool:
        return "records" in self.body_names

    @model_validator(mode="after")
    def _a_batch_has_no_id(self) -> Self:
        if self.batched and "id" in compile_path(self.path).placeholders:
            raise ValueError("A body that names `records` is for a whole batch, so its path has no {id}.")
        return self


class WriteCall(_Call):
    """The call that creates or updates a record. Making it twice must be harmless."""

    method: Literal["POST", "PUT", "PATCH"] = "POST"
    body: Annotated[_Expression, _over("id", "key", "version", "data", "records")] = Field(
        default="data",
        description="An expression over id, key, version and data. With `records`, one call takes a batch.",
        examples=["{'user': data}"],
    )
    content_type: str = Field(
        default="application/json",
        pattern=r"^application/([a-z0-9.-]{1,80}\+)?json$",
        description="For an API that wants its own JSON type, such as application/vnd.api+json.",
    )


class DeleteCall(_Call):
    """The call that deletes a record. Without one, nothing is ever deleted."""

    method: Literal["DELETE", "POST", "PUT", "PATCH"] = "DELETE"
    body: Annotated[_Expression, _over("id", "key", "version", "records")] | None = Field(
        default=None, description="An expression over id, key and version, or over `records`."
    )
    success: Success | None = Field(default=None, description="In place of `success`, for deletes.")

    @model_validator(mode="after")
    def _names_its_record(self) -> Self:
        if not (compile_path(self.path).placeholders or self.body_names & {"id", "records"}):
            raise ValueError(
                "This call names no record, so it could delete them all. "
                "Put a placeholder in its path, or `id` or `records` in its body."
            )
        return self


class HttpOptions(Options):
    batch_size: int = Field(default=500, ge=1, le=10_000, description="Most records in one request.")
    concurrency: int = Field(default=4, ge=1, le=32, description="Most requests in flight.")
    # These are left out of a rule that does not set them, since a stored rule's digest may not change.
    request: WriteCall | None = Field(
        default=None,
        exclude_if=_unset,
        description="How to write to anybody's API. Without it, batches are posted in Syncward's own format.",
    )
    delete: DeleteCall | None = Field(
        default=None, exclude_if=_unset, description="With `request`: how to delete a record."
    )
    success: Success | None = Field(
        default=None,
        exclude_if=_unset,
        description="With `request`: an expression over status and reply. If false, the call failed.",
        examples=["reply.ok"],
    )
    per_second: float | None = Field(
        default=None, exclude_if=_unset, ge=0.01, le=100_000, description="Most requests in a second."
    )

    @model_validator(mode="after")
    def _has_a_request(self) -> Self:
        if self.request is None and (self.delete or self.success):
            raise ValueError("`delete` and `success` need a `request`.")
        return self

    def place(self) -> Json:
        return {"path": self.request.path} if self.request else {}
