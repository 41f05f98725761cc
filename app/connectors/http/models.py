import re
from typing import Annotated

from pydantic import AfterValidator, Field, field_validator

from app.contract import Json, Link, Model, Options
from app.core.signing import check_secret

_NAME = re.compile(r"[A-Za-z0-9!#$%&'*+.^_`|~-]{1,100}")
_VALUE = re.compile(r"[\t -~]{0,8000}")
_OURS = re.compile(
    r"(content|webhook|proxy)-.*|idempotency-key|host|connection|keep-alive|transfer-encoding|te|trailer"
    r"|upgrade|expect|accept-encoding",
    re.IGNORECASE,
)


class Config(Model):
    url: str = Field(
        max_length=2000,
        description="Where batches are posted. It is not secret: put credentials in a header.",
        examples=["https://example.com/syncward"],
    )


class Secret(Model):
    signing_secret: Annotated[str, Field(max_length=500), AfterValidator(check_secret)] | None = Field(
        default=None, repr=False, description="Signs each request as Standard Webhooks describes."
    )
    headers: dict[str, str] | None = Field(
        default=None, max_length=30, repr=False, description="Sent with each request, such as Authorization."
    )

    @field_validator("headers")
    @classmethod
    def _can_be_sent(cls, headers: dict[str, str] | None) -> dict[str, str] | None:
        for name, value in (headers or {}).items():
            if not _NAME.fullmatch(name):
                raise ValueError("A header's name may hold letters, digits and hyphens, and no colon.")
            if _OURS.fullmatch(name):
                raise ValueError(f"The header {name} is set by Syncward and cannot be replaced.")
            if not _VALUE.fullmatch(value):
                raise ValueError(f"The header {name} must be one line of up to 8,000 ASCII characters.")
        return headers


class HttpOptions(Options):
    batch_size: int = Field(default=500, ge=1, le=10_000, description="Most records in one request.")
    concurrency: int = Field(default=4, ge=1, le=32, description="Most requests in flight.")

    def place(self) -> Json:
        return {}


HttpLink = Link[Config, Secret]
