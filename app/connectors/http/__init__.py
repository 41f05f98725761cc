"""Any HTTP endpoint as a destination."""

from contextlib import suppress

from app.connectors.http.destination import HttpDestination
from app.connectors.http.models import Config, HttpLink, HttpOptions, Secret
from app.contract import Account, Connector, Invalid
from app.core.guard import Refused, parse_url


async def identify(link: HttpLink) -> Account:
    """Posts nothing: a receiver could take any request for real."""
    try:
        await link.outbound.guard.check_url(link.config.url)
    except Refused as refusal:
        raise Invalid("connection_invalid", str(refusal), field="config.url") from None
    url = parse_url(link.config.url)
    return Account(identity=link.config.url, label=f"{url.scheme}://{url.netloc.decode()}")


def recipient(config: Config, secret: Secret) -> object:
    """The signing secret is never sent."""
    with suppress(Refused):
        url = parse_url(config.url)
        return (url.scheme, url.netloc) if secret.headers else None
    return None


CONNECTOR = Connector(
    kind="http",
    title="HTTP endpoint",
    config=Config,
    secret=Secret,
    identify=identify,
    recipient=recipient,
    destination_options=HttpOptions,
    destination=HttpDestination,
)
