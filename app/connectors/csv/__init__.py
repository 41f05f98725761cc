"""An uploaded CSV file."""

from pydantic import Field

from app.connectors.csv.erase import disclose, erase
from app.connectors.csv.source import CsvSource
from app.connectors.csv.stored import summary_of
from app.connectors.csv.upload import upload
from app.contract import Account, Connector, Json, Link, Model, Options


class Config(Model):
    pass


class Secret(Model):
    pass


class SourceOptions(Options):
    key: str = Field(description="The column that identifies a row.", min_length=1, max_length=200)


async def identify(link: Link[Config, Secret]) -> Account:
    details: dict[str, Json] = {
        "checked": "It has no file yet.",
        "warning": "Upload a file before it is used.",
    }
    if stored := await link.store.files.find():
        file = summary_of(stored)
        details = {
            "checked": f"It has {file.name or 'a file'}, with {file.rows:,} row{'s' * (file.rows != 1)}.",
            "file": {"name": file.name, "rows": file.rows, "uploaded_at": file.uploaded_at},
        }
    return Account(f"csv:{link.store.identity}", "Uploaded file", details)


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
