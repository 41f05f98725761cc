"""Settings for tests."""

from app.core.settings import Settings

ADMIN_TOKEN = "operator-token-for-tests-0123456789"
SECRET_KEY = "secret-key-for-tests-0123456789abcdef"


def sandbox_settings(sandbox, **overrides):
    """Settings under which nothing can reach a real vendor."""
    defaults = {
        "shopify_url": sandbox.shopify_url,
        "brevo_url": sandbox.brevo_url,
        "klaviyo_url": sandbox.klaviyo_url,
        "allow_networks": "127.0.0.0/8",
        "admin_token": ADMIN_TOKEN,
        "secret_key": SECRET_KEY,
    }
    return Settings(**defaults | overrides)
