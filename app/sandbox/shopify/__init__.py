"""A simulated Shopify: the Admin GraphQL API, its tokens and its webhooks."""

from app.sandbox.shopify.routes import Shopify
from app.sandbox.shopify.shop import Shop

__all__ = ["Shop", "Shopify"]
