"""What can be read from a shop."""

from app.connectors.shopify.streams.checkouts import CHECKOUTS
from app.connectors.shopify.streams.customers import CUSTOMERS
from app.connectors.shopify.streams.orders import ORDERS
from app.connectors.shopify.streams.products import PRODUCTS

STREAMS = {stream.name: stream for stream in (CUSTOMERS, ORDERS, PRODUCTS, CHECKOUTS)}
