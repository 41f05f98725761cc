"""Klaviyo as a destination: profiles on one list, with their email consent."""

from app.connectors.klaviyo import account
from app.connectors.klaviyo.destination import KlaviyoList
from app.connectors.klaviyo.options import Config, KlaviyoSettings, Secret, Target
from app.contract import Connector

CONNECTOR = Connector(
    kind="klaviyo",
    title="Klaviyo",
    config=Config,
    secret=Secret,
    identify=account.identify,
    settings=KlaviyoSettings,
    destination_options=Target,
    destination=KlaviyoList,
    catalogs={"lists": account.lists},
)
