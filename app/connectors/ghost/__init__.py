"""Ghost as a destination: members, and their subscription to one newsletter."""

from app.connectors.ghost import site
from app.connectors.ghost.destination import Newsletter
from app.connectors.ghost.options import Config, Secret, Target
from app.contract import Connector

CONNECTOR = Connector(
    kind="ghost",
    title="Ghost",
    config=Config,
    secret=Secret,
    identify=site.identify,
    destination_options=Target,
    destination=Newsletter,
    catalogs={"newsletters": site.newsletters, "labels": site.labels},
)
