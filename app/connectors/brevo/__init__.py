"""Brevo as a destination for contacts, orders, products and events."""

from app.connectors.brevo import account
from app.connectors.brevo.client import Client
from app.connectors.brevo.contacts.destination import Contacts
from app.connectors.brevo.events.destination import Events
from app.connectors.brevo.options import BrevoSettings, Config, Secret, Target
from app.connectors.brevo.orders.destination import Orders
from app.connectors.brevo.products import Products
from app.contract import Connector, Destination, Link


def _destination(link: Link[Config, Secret], target: Target) -> Destination:
    match target.object:
        case "contacts":
            return Contacts(Client(link), target)
        case "orders":
            return Orders(Client(link), target)
        case "products":
            return Products(Client(link))
        case "events":
            return Events(Client(link), target)


CONNECTOR = Connector(
    kind="brevo",
    title="Brevo",
    config=Config,
    secret=Secret,
    identify=account.identify,
    settings=BrevoSettings,
    destination_options=Target,
    destination=_destination,
    catalogs={"lists": account.lists, "attributes": account.attribute_catalog},
)
