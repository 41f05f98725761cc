"""Brevo as a destination for contacts, orders and products."""

from app.connectors.brevo import account
from app.connectors.brevo.client import Client
from app.connectors.brevo.contacts.destination import Contacts
from app.connectors.brevo.options import Config, Secret, Target
from app.contract import Connector, Destination, Link


def _destination(link: Link[Config, Secret], target: Target) -> Destination:
    return Contacts(Client(link), target)


CONNECTOR = Connector(
    kind="brevo",
    title="Brevo",
    config=Config,
    secret=Secret,
    identify=account.identify,
    destination_options=Target,
    destination=_destination,
    catalogs={"lists": account.lists, "attributes": account.attribute_catalog},
)
