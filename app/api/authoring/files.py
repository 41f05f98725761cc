from typing import Annotated, Any, Literal, get_args
from uuid import UUID

from fastapi import APIRouter, Query, Request
from pydantic import Field

from app.api.common.access import WORKSPACE, Editor, Rt
from app.api.common.bodies import allow_raw_body
from app.api.common.schemas import Input
from app.contract import Upload, UploadOptions
from app.contract.upload import DeclaredType
from app.core.shares import Share
from app.services.authoring import uploads

router = APIRouter(prefix=WORKSPACE + "/connections", tags=["Connections"])

_TYPE = rf"[^,:]+:({'|'.join(get_args(DeclaredType))})"
_BODY = {"required": True, "content": {"text/csv": {"schema": {"type": "string", "format": "binary"}}}}


class Reading(Input):
    name: str | None = Field(default=None, min_length=1, max_length=255, pattern=r"^[^\x00-\x1f]*$")
    """The file's name, which the connection then shows."""
    encoding: str | None = Field(default=None, max_length=40)
    """Such as `cp1250`. Without it the encoding is detected."""
    delimiter: Literal[",", ";", "tab", "|", ":", "^", "~"] | None = None
    header_line: int | None = Field(default=None, ge=1, le=1000)
    decimal: Literal["point", "comma"] | None = None
    dates: Literal["dmy", "mdy"] | None = None
    timezone: str = Field(default="UTC", max_length=60)
    """Of times that name none."""
    types: str | None = Field(default=None, pattern=f"^{_TYPE}(,{_TYPE})*$", max_length=20_000)
    """Such as `size:text,member:boolean`. The types are auto, text, boolean, number and date."""

    def options(self) -> UploadOptions:
        given: dict[str, Any] = dict(self)
        given["delimiter"] = "\t" if self.delimiter == "tab" else self.delimiter
        given["types"] = dict(pair.split(":") for pair in self.types.split(",")) if self.types else {}
        return UploadOptions(**given)


@router.put("/{connection_id}/file", openapi_extra={"requestBody": _BODY})
async def upload_file(
    connection_id: UUID, reading: Annotated[Reading, Query()], request: Request, rt: Rt, actor: Editor
) -> Upload:
    """The body is a CSV file's bytes. It replaces the file before only if all of it can be read."""
    allow_raw_body(request, rt.settings.max_upload_bytes, Share(actor.workspace_id), streamed=True)
    return await uploads.upload(rt, actor, connection_id, request.stream(), reading.options())
