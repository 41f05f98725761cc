"""The operator's settings, read from SYNCWARD_* environment variables."""

import os
import re
import secrets
import tempfile
from collections.abc import Iterable
from contextlib import suppress
from difflib import get_close_matches
from ipaddress import IPv4Network, IPv6Network, ip_network
from pathlib import Path
from typing import Annotated, Any, Literal, TypeVar, cast
from urllib.parse import urlsplit

from platformdirs import user_data_path
from pydantic import (
    AfterValidator,
    BeforeValidator,
    Field,
    PositiveInt,
    PrivateAttr,
    SecretStr,
    ValidationError,
    ValidationInfo,
    field_validator,
)
from pydantic_settings import BaseSettings, NoDecode, SettingsConfigDict

from app.core.crypto import fingerprint
from app.core.errors import StartupError
from app.core.signing import check_secret

PREFIX = "SYNCWARD_"
MIN_KEY_LENGTH = 32
_KEY_FILE = re.compile(r"secret_key(\.[0-9a-f]{8})?$")


def _split(value: object) -> object:
    if isinstance(value, str):
        return [part.strip() for part in value.split(",") if part.strip()]
    return value


def _network(value: Any) -> IPv4Network | IPv6Network:
    try:
        return ip_network(value, strict=False)
    except ValueError:
        raise ValueError("must be a network such as 10.0.0.0/8") from None


def _url(*schemes: str) -> AfterValidator:
    def check(value: str) -> str:
        with suppress(ValueError):
            parts = urlsplit(value)
            if parts.scheme in schemes and parts.hostname and parts.port != 0:
                return value
        starts = " or ".join(f"{scheme}://" for scheme in schemes)
        raise ValueError(f"must be a URL that starts with {starts} and has a valid host and port")

    return AfterValidator(check)


def _origin(value: str) -> str:
    parts = urlsplit(value)
    if value != "*" and not (parts.scheme and parts.netloc and parts.path in ("", "/")):
        raise ValueError("must be an origin such as https://app.example.com, or *")
    return value.rstrip("/").lower()


def _long_enough(key: str | SecretStr) -> str | SecretStr:
    if len(key) < MIN_KEY_LENGTH:
        raise ValueError(f"must have at least {MIN_KEY_LENGTH} characters (try `openssl rand -hex 32`)")
    return key


def _lower(value: object) -> object:
    return value.lower() if isinstance(value, str) else value


Commas = BeforeValidator(_split)
Seconds = Annotated[float, Field(gt=0, allow_inf_nan=False)]
Wait = Annotated[float, Field(ge=0, allow_inf_nan=False)]
Network = Annotated[IPv4Network | IPv6Network, BeforeValidator(_network)]
Origin = Annotated[str, AfterValidator(_origin)]
HttpUrl = Annotated[str, _url("https", "http")]
BaseUrl = Annotated[HttpUrl, AfterValidator(lambda url: url.rstrip("/"))]
LogLevel = Annotated[Literal["debug", "info", "warning", "error"], BeforeValidator(_lower)]


class SettingsGroup(BaseSettings):
    """Read from the environment. A connector subclasses it for its own, as `Connector.settings`."""

    model_config = SettingsConfigDict(
        env_prefix=PREFIX, env_ignore_empty=True, hide_input_in_errors=True, str_strip_whitespace=True
    )


GroupT = TypeVar("GroupT", bound=SettingsGroup)


class Settings(SettingsGroup):
    """A keyword that is no field here overrides a connector's setting of that name."""

    model_config = SettingsConfigDict(extra="allow")
    _groups: dict[object, Any] = PrivateAttr(default_factory=dict)

    # Storage and secrets
    database_url: str | None = Field(default=None, repr=False)
    database_pool_size: PositiveInt = 10
    database_timeout_seconds: Seconds = 120
    data_dir: Annotated[Path, AfterValidator(lambda path: path.expanduser().absolute())] = Field(
        default_factory=lambda: user_data_path("syncward")
    )
    admin_token: SecretStr | None = None
    secret_key: Annotated[SecretStr, AfterValidator(_long_enough)] | None = None
    previous_secret_keys: Annotated[
        tuple[Annotated[str, AfterValidator(_long_enough)], ...], NoDecode, Commas
    ] = Field(default=(), repr=False)

    # This process
    role: Literal["all", "api", "worker"] = "all"
    log_level: LogLevel = "info"
    public_url: BaseUrl | None = None
    claim_url: HttpUrl | None = None
    cors_origins: Annotated[tuple[Origin, ...], NoDecode, Commas] = ()
    max_upload_bytes: PositiveInt = 256 * 1024 * 1024
    requests_per_minute: PositiveInt = 6000
    failed_logins_per_minute: PositiveInt = 30
    hooks_per_minute: PositiveInt = 120_000
    trusted_proxies: Annotated[tuple[Network, ...], NoDecode, Commas] = (
        ip_network("127.0.0.1"),
        ip_network("::1"),
    )

    # Outbound calls
    allow_networks: Annotated[tuple[Network, ...], NoDecode, Commas] = ()
    request_timeout_seconds: Seconds = 30

    # Runs
    max_runs: PositiveInt = 64
    retry_waits: Annotated[tuple[Wait, ...], NoDecode, Commas] = (60, 120, 240, 480)
    lease_seconds: Seconds = 900
    worker_timeout_seconds: Seconds = 45
    min_interval_seconds: Seconds = 30
    run_retention_days: PositiveInt = 30

    # The policy of a sync that sets none
    pause_after_failures: PositiveInt = 5
    silence_seconds: PositiveInt = 86400
    empty_runs: PositiveInt = 10
    sweep_seconds: PositiveInt = 86400
    auto_resume: bool = False
    repair_drift: bool = False

    # The operator's alerts. These URLs hold credentials.
    operator_webhook_url: HttpUrl | None = Field(default=None, repr=False)
    operator_webhook_secret: Annotated[str, AfterValidator(check_secret)] | None = Field(
        default=None, repr=False
    )
    operator_slack_url: HttpUrl | None = Field(default=None, repr=False)
    operator_email: str | None = None
    heartbeat_url: HttpUrl | None = Field(default=None, repr=False)
    smtp_url: Annotated[str, _url("smtp", "smtps")] | None = Field(default=None, repr=False)
    mail_from: str | None = None
    smtp_oauth_token_url: HttpUrl | None = Field(default=None, repr=False)
    smtp_oauth_client_id: str | None = None
    smtp_oauth_client_secret: str | None = Field(default=None, repr=False)
    smtp_oauth_refresh_token: str | None = Field(default=None, repr=False)
    smtp_oauth_scope: str | None = None

    @field_validator("smtp_oauth_token_url")
    @classmethod
    def _has_a_mailbox(cls, url: str | None, info: ValidationInfo) -> str | None:
        if url and not urlsplit(info.data.get("smtp_url") or "").username:
            raise ValueError(f"needs the mailbox's address as the user in {PREFIX}SMTP_URL")
        return url

    def of(self, group: type[GroupT]) -> GroupT:
        """A connector's own settings."""
        given = {
            name: value for name, value in (self.model_extra or {}).items() if name in group.model_fields
        }
        key = (group, *given.items())
        if key not in self._groups:
            self._groups[key] = group(**given)
        return cast(GroupT, self._groups[key])

    def __repr_args__(self) -> Iterable[tuple[str | None, Any]]:
        """Without the connectors' settings, which may be secret."""
        return [(name, value) for name, value in super().__repr_args__() if name in Settings.model_fields]

    def brief(self, seconds: float) -> float:
        """A pause inside an attempt is never longer than the first wait between attempts."""
        return min((seconds, *self.retry_waits[:1]))


def _refuse_misspellings(groups: Iterable[type[SettingsGroup]]) -> None:
    """Only near misses: the command line has names under the prefix too, and Kubernetes adds its own."""
    known = [name.upper() for group in groups for name in group.model_fields]
    for variable, value in os.environ.items():
        name = variable.upper().removeprefix(PREFIX)
        if value and variable.upper().startswith(PREFIX) and name not in known:
            for near in get_close_matches(name, known, n=1, cutoff=0.9):
                raise StartupError(f"{variable}: There is no such setting. The nearest is {PREFIX}{near}.")


def load_settings(*groups: type[SettingsGroup], **overrides: Any) -> Settings:
    """Reads the environment. Bad values raise one line that names them and shows none."""
    _refuse_misspellings([Settings, *groups])
    try:
        settings = Settings(**overrides)
        for group in groups:
            settings.of(group)
        return settings
    except ValidationError as error:
        problems = dict.fromkeys(
            f"{PREFIX}{str(problem['loc'][0]).upper()}: {problem['msg'].removeprefix('Value error, ')}"
            for problem in error.errors()
        )
        raise StartupError("; ".join(problems)) from None


def with_secrets(settings: Settings) -> Settings:
    """Fills an unset admin token and secret key from the data folder, generating each once."""
    if settings.database_url and settings.secret_key is None:
        raise StartupError(
            f"{PREFIX}SECRET_KEY is required with {PREFIX}DATABASE_URL, because every process on that "
            "database needs the same one. Make one with `openssl rand -hex 32` and keep a copy."
        )
    missing = [name for name in ("admin_token", "secret_key") if getattr(settings, name) is None]
    return settings.model_copy(
        update={name: SecretStr(stored_secret(settings.data_dir / name)) for name in missing}
    )


def generated_keys(data_dir: Path) -> list[str]:
    """The generated secret key, and those that it has replaced."""
    return [
        stored_secret(path) for path in sorted(data_dir.glob("secret_key*")) if _KEY_FILE.match(path.name)
    ]


def replace_generated_key(data_dir: Path) -> Path:
    """Returns where the old key is now. At every moment both are in `generated_keys`."""
    path = data_dir / "secret_key"
    old = stored_secret(path)
    retired, draft = data_dir / f"secret_key.{fingerprint(old)}", data_dir / ".next_secret_key"
    _publish(retired, old)
    stored_secret(draft)
    draft.replace(path)
    sync_folder(data_dir)
    return retired


def stored_secret(path: Path) -> str:
    """The secret in a private file, created on first use. Racing processes all get the same one."""
    try:
        if not path.exists():
            _publish(path, secrets.token_hex(32))
        secret = path.read_text().strip()
    except OSError as error:
        raise StartupError(
            f"Cannot use {path}: {error.strerror}. Set {PREFIX}DATA_DIR to a folder that you can write to."
        ) from None
    if len(secret) < MIN_KEY_LENGTH:
        raise StartupError(f"{path} holds fewer than {MIN_KEY_LENGTH} characters. Restore it from a backup.")
    return secret


def _publish(path: Path, text: str) -> None:
    # A hard link appears whole and never replaces a file, so the first writer wins.
    path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
    with tempfile.NamedTemporaryFile("w", dir=path.parent, prefix=".new-") as draft:
        draft.write(text + "\n")
        draft.flush()
        os.fsync(draft.fileno())
        with suppress(FileExistsError):
            os.link(draft.name, path)
    sync_folder(path.parent)


def sync_folder(path: Path) -> None:
    """Make a new name in the folder survive a power cut."""
    folder = os.open(path, os.O_RDONLY)
    try:
        os.fsync(folder)
    finally:
        os.close(folder)
