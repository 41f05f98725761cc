"""Any HTTP endpoint as a destination: one that takes Syncward's batches, or anybody's REST API."""

from contextlib import suppress

from app.connectors.http.account import examine, identify
from app.connectors.http.destination import HttpDestination
from app.connectors.http.models import Config, HttpLink, Secret
from app.connectors.http.options import HttpOptions
from app.connectors.http.rest import RestDestination
from app.contract import Connector, Destination
from app.core.guard import Refused, parse_url


def recipient(config: Config, secret: Secret) -> object:
    """The signing secret is never sent."""
    with suppress(Refused):
        url = parse_url(config.url)
        return (url.scheme, url.netloc) if secret.headers or secret.oauth2 else None
    return None


def open_destination(link: HttpLink, options: HttpOptions) -> Destination:
    return RestDestination(link, options) if options.request else HttpDestination(link, options)


CONNECTOR = Connector(
    kind="http",
    title="HTTP endpoint",
    config=Config,
    secret=Secret,
    identify=identify,
    examine=examine,
    recipient=recipient,
    destination_options=HttpOptions,
    destination=open_destination,
)
