from cryptography.exceptions import UnsupportedAlgorithm
from cryptography.hazmat.primitives import serialization
from pydantic import Field, field_validator

from app.contract import Link, Model
from app.kit.sql.options import Name


class Config(Model):
    # The host is this with .snowflakecomputing.com after it, so the pattern lets it name no other.
    account: str = Field(
        pattern=r"^[A-Za-z0-9][A-Za-z0-9_-]{0,62}(\.[a-z0-9-]{1,40}){0,3}$",
        description="The account identifier, without .snowflakecomputing.com.",
        examples=["myorg-myaccount"],
    )
    user: Name
    warehouse: Name
    database: Name
    role: Name | None = Field(
        default=None, description="Best one that can only read what the query needs. Else the user's default."
    )

    @field_validator("account")
    @classmethod
    def _is_no_host(cls, account: str) -> str:
        if "snowflakecomputing" in account.lower():
            raise ValueError("Leave out .snowflakecomputing.com.")
        return account


class Secret(Model):
    private_key: str = Field(max_length=20_000, repr=False, description="PEM, without a passphrase.")

    @field_validator("private_key")
    @classmethod
    def _is_a_key(cls, pem: str) -> str:
        try:
            _der(pem)
        except TypeError:
            raise ValueError("It has a passphrase. Remove that with `openssl pkey -in KEY`.") from None
        except (ValueError, UnsupportedAlgorithm):
            raise ValueError("It must be PEM text, starting with -----BEGIN PRIVATE KEY-----.") from None
        return pem

    @property
    def der(self) -> bytes:
        return _der(self.private_key)


def _der(pem: str) -> bytes:
    # Only the driver signs with it. Checking an RSA key's primes would hold up the event loop.
    key = serialization.load_pem_private_key(pem.encode(), None, unsafe_skip_rsa_key_validation=True)
    return key.private_bytes(
        serialization.Encoding.DER, serialization.PrivateFormat.PKCS8, serialization.NoEncryption()
    )


SnowflakeLink = Link[Config, Secret]
