"""A simulated Brevo API v3."""

from app.sandbox.brevo.account import Account
from app.sandbox.brevo.service import Brevo

__all__ = ["Account", "Brevo"]
