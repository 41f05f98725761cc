"""What an HTTP connection holds."""

import re
from typing import Annotated, Self

from pydantic import AfterValidator, Field, field_validator, model_validator

from app.contract import Link, Model
from app.core.signing import check_secret
from app.kit.oauth import ClientCredentials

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
        description="Where batches go, or an API's base URL. It is not secret: put keys in a header.",
        examples=["https://example.com/syncward"],
    )


class Secret(Model):
    signing_secret: Annotated[str, Field(max_length=500), AfterValidator(check_secret)] | None = Field(
        default=None, repr=False, description="Signs each request as Standard Webhooks describes."
    )
    headers: dict[str, str] | None = Field(
        default=None, max_length=30, repr=False, description="Sent with each request, such as Authorization."
    )
    oauth2: ClientCredentials | None = Field(
        default=None, repr=False, title="OAuth 2", description="Client credentials, for a bearer token."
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

    @model_validator(mode="after")
    def _signs_in_one_way(self) -> Self:
        if self.oauth2 and "authorization" in map(str.lower, self.headers or ()):
            raise ValueError("oauth2 sets the header Authorization, so it cannot be among `headers` too.")
        return self


HttpLink = Link[Config, Secret]
