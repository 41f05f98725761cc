"""Shopify as a source, over the Admin GraphQL API."""

from app.connectors.shopify import install
from app.connectors.shopify.account import identify
from app.connectors.shopify.config import Config, Secret, ShopifySettings, SourceOptions
from app.connectors.shopify.source import ShopifySource
from app.connectors.shopify.webhooks import receive
from app.contract import Connector, Install

CONNECTOR = Connector(
    kind="shopify",
    title="Shopify",
    config=Config,
    secret=Secret,
    identify=identify,
    settings=ShopifySettings,
    source_options=SourceOptions,
    source=ShopifySource,
    shares_ids=True,
    receive=receive,
    install=Install(
        install.start, install.finish, install.verify_query, install.verify_hook, install.ends_on_reinstall
    ),
)
