"""Asks each vendor that has credentials, once both are known to be safe to write to."""

from collections.abc import Mapping
from functools import partial

from app.core.settings import Settings
from livecheck import brevo_questions, shopify_questions
from livecheck.account import Account
from livecheck.session import Failed, Session
from livecheck.shop import Shop

USAGE = """There are no credentials in the environment, so nothing was called. Set either or both of:

  LIVE_SHOPIFY_SHOP, a development store, with LIVE_SHOPIFY_ACCESS_TOKEN
    or with LIVE_SHOPIFY_CLIENT_ID and LIVE_SHOPIFY_CLIENT_SECRET
  LIVE_BREVO_API_KEY, of a test account

See docs/live-check.md."""
_NAMES = (
    "SHOPIFY_SHOP",
    "SHOPIFY_ACCESS_TOKEN",
    "SHOPIFY_CLIENT_ID",
    "SHOPIFY_CLIENT_SECRET",
    "BREVO_API_KEY",
)


def credentials(environment: Mapping[str, str]) -> dict[str, str]:
    found = {name.lower(): environment.get(f"LIVE_{name}", "").strip() for name in _NAMES}
    return {name: value for name, value in found.items() if value}


async def _open_shop(session: Session, settings: Settings, given: Mapping[str, str]) -> Shop | None:
    own = {name.removeprefix("shopify_"): value for name, value in given.items() if "shopify" in name}
    if not own:
        return None
    if "shop" not in own or not ("access_token" in own or own.keys() >= {"client_id", "client_secret"}):
        raise Failed("Set LIVE_SHOPIFY_SHOP, and either an access token or a client id and secret.")
    try:
        shop = Shop(session, settings, own.pop("shop"))
    except ValueError:
        raise Failed("LIVE_SHOPIFY_SHOP is neither a shop's handle nor its myshopify.com domain.") from None
    await shop.open(own)
    return shop


async def check(session: Session, settings: Settings, given: Mapping[str, str]) -> None:
    """Raises `Failed`, with nothing written, if either account is refused."""
    shop = await _open_shop(session, settings, given)
    account = Account(session, settings, given["brevo_api_key"]) if "brevo_api_key" in given else None
    if account:
        await account.open()
    try:
        if shop:
            for ask_shop in shopify_questions.QUESTIONS:
                await session.attempt(f"Shopify, {ask_shop.__name__}", partial(ask_shop, shop))
            session.steps += shopify_questions.STEPS
        if account:
            for ask_account in brevo_questions.QUESTIONS:
                await session.attempt(f"Brevo, {ask_account.__name__}", partial(ask_account, account))
            session.steps += brevo_questions.STEPS
    finally:
        await session.remove_all()
