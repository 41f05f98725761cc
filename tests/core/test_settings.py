import os
import re
from concurrent.futures import ThreadPoolExecutor
from ipaddress import ip_network
from pathlib import Path

import pytest

from app.connectors import settings_groups
from app.connectors.shopify.config import ShopifySettings
from app.core.errors import StartupError
from app.core.settings import Settings, load_settings, with_secrets


@pytest.fixture(autouse=True)
def clean_environment(monkeypatch):
    for name in list(os.environ):
        if name.startswith("SYNCWARD_"):
            monkeypatch.delenv(name)


def test_lists_are_comma_separated_and_empty_means_unset(monkeypatch):
    monkeypatch.setenv("SYNCWARD_RETRY_WAITS", "0, 1.5,")
    monkeypatch.setenv("SYNCWARD_ALLOW_NETWORKS", "127.0.0.1/8,::1")
    monkeypatch.setenv("SYNCWARD_CORS_ORIGINS", "https://App.example.com/")
    monkeypatch.setenv("SYNCWARD_LOG_LEVEL", "DEBUG")
    monkeypatch.setenv("SYNCWARD_SECRET_KEY", "")
    settings = load_settings()
    assert settings.retry_waits == (0, 1.5)
    assert settings.allow_networks == (ip_network("127.0.0.0/8"), ip_network("::1"))
    assert settings.cors_origins == ("https://app.example.com",)
    assert settings.log_level == "debug"
    assert settings.secret_key is None


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("SECRET_KEY", "planted"),
        ("PREVIOUS_SECRET_KEYS", "planted"),
        ("SMTP_URL", "smtp://user:planted@host:planted"),
        ("OPERATOR_WEBHOOK_URL", "example.com/planted"),
        ("ALLOW_NETWORKS", "10.0.0.0/8,planted"),
        ("CORS_ORIGINS", "planted.example.com"),
        ("RETRY_WAITS", "1,-2"),
        ("LEASE_SECONDS", "nan"),
        ("MAX_RUNS", "0"),
        ("BREVO_URL", "planted"),
        ("SHOPIFY_CLIENT_SECRETS", "planted"),
        ("ROLE", "planted"),
        ("DATABSE_URL", "postgres://user:planted@host/db"),
        ("ALLOW_NETWORK", "planted"),
    ],
)
def test_a_bad_value_is_named_on_one_line_and_not_shown(monkeypatch, name, value):
    monkeypatch.setenv(f"SYNCWARD_{name}", value)
    with pytest.raises(StartupError) as caught:
        load_settings(*settings_groups())
    assert re.fullmatch(f"SYNCWARD_{name}: .+", str(caught.value))
    assert "planted" not in str(caught.value)


def test_the_names_of_other_programs_are_no_misspellings(monkeypatch):
    for name in ("URL", "API_KEY", "WORKSPACE", "PORT", "SERVICE_HOST", "DATABASE_PORT"):
        monkeypatch.setenv(f"SYNCWARD_{name}", "other")
    assert load_settings().database_url is None


def test_printing_settings_shows_no_secret():
    key = "planted" * 5
    settings = Settings(
        database_url=f"postgres://u:{key}@h/d",
        admin_token=key,
        secret_key=key,
        previous_secret_keys=key,
        shopify_client_secret=key,
        smtp_url=f"smtp://u:{key}@h",
        operator_slack_url=f"https://example.com/{key}",
    )
    assert "planted" not in f"{settings} {settings!r} {settings.of(ShopifySettings)!r}"


def test_a_connectors_settings_come_from_the_environment_unless_they_are_given(monkeypatch):
    monkeypatch.setenv("SYNCWARD_SHOPIFY_CLIENT_ID", "set")
    monkeypatch.setenv("SYNCWARD_SHOPIFY_SCOPES", "set")
    own = load_settings(shopify_scopes="given").of(ShopifySettings)
    assert (own.shopify_client_id, own.shopify_scopes) == ("set", "given")


def test_racing_starts_agree_on_private_generated_secrets(tmp_path):
    settings = Settings(data_dir=tmp_path / "new")
    with ThreadPoolExecutor(8) as pool:
        results = list(pool.map(with_secrets, [settings] * 8))
    assert len({(one.admin_token, one.secret_key) for one in results}) == 1
    assert results[0].admin_token != results[0].secret_key
    modes = {path.name: path.stat().st_mode & 0o777 for path in tmp_path.rglob("*")}
    assert modes == {"new": 0o700, "admin_token": 0o600, "secret_key": 0o600}


def test_given_secrets_write_nothing(tmp_path):
    with_secrets(Settings(data_dir=tmp_path / "new", admin_token="token", secret_key="k" * 32))
    assert not (tmp_path / "new").exists()


def test_an_outside_database_needs_a_secret_key(tmp_path):
    with pytest.raises(StartupError, match="SECRET_KEY is required"):
        with_secrets(Settings(data_dir=tmp_path, database_url="postgres://host/db"))


def test_a_damaged_key_file_is_reported_and_not_replaced(tmp_path):
    (tmp_path / "secret_key").write_text("")
    with pytest.raises(StartupError, match="Restore it"):
        with_secrets(Settings(data_dir=tmp_path))
    assert (tmp_path / "secret_key").read_text() == ""


def test_every_setting_is_documented():
    page = (Path(__file__).parents[2] / "docs" / "settings.md").read_text()
    names = [name for group in (Settings, *settings_groups()) for name in group.model_fields]
    assert [name for name in names if f"`{name.upper()}`" not in page] == []
