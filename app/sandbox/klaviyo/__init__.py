"""A simulated Klaviyo: profiles, lists and email consent, as of revision 2026-07-15."""

from app.sandbox.klaviyo.account import Account
from app.sandbox.klaviyo.service import Klaviyo

__all__ = ["Account", "Klaviyo"]
