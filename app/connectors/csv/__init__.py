"""An uploaded CSV file."""

from pydantic import Field

from app.connectors.csv.erase import disclose, erase
from app.connectors.csv.source import CsvSource
from app.connectors.csv.upload import upload
from app.contract import Account, Connector, Link, Model, Options


class Config(Model):
    pass


class Secret(Model):
    pass


class SourceOptions(Options):
    key: str = Field(description="The column that identifies a row.", min_length=1, max_length=200)


async def identify(link: Link[Config, Secret]) -> Account:
    return Account(f"csv:{link.store.identity}", "Uploaded file")


CONNECTOR = Connector(
    kind="csv",
    title="CSV file",
    config=Config,
    secret=Secret,
    identify=identify,
    source_options=SourceOptions,
    source=lambda link, options, used: CsvSource(link.store.files, options.key, used),
    upload=upload,
    erase=erase,
    disclose=disclose,
)
