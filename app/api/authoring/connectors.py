from typing import Any, Self

from fastapi import APIRouter
from pydantic import BaseModel

from app import contract
from app.api.common.access import Caller, Rt
from app.api.common.paging import Page
from app.api.common.schemas import Output

router = APIRouter(tags=["Connections"])

JsonSchema = dict[str, Any]


def _schema(model: type[BaseModel] | None) -> JsonSchema | None:
    return None if model is None else model.model_json_schema()


class Connector(Output):
    """Each part is a JSON Schema, to draw a form from."""

    kind: str
    title: str
    config: JsonSchema
    secret: JsonSchema
    source: JsonSchema | None
    """A rule's `source`, less `connection_id`. Null where it cannot be a source."""
    destination: JsonSchema | None
    catalogs: list[str]
    """What `GET .../connections/{id}/{catalog}` can list."""
    webhooks: bool
    """It takes calls at `/v1/hooks/{connection_id}`."""
    install: bool
    """`POST .../installs` can connect it by approval at the vendor, if the operator has an app there."""

    @classmethod
    def of(cls, connector: contract.Connector) -> Self:
        return cls(
            kind=connector.kind,
            title=connector.title,
            config=connector.config.model_json_schema(),
            secret=connector.secret.model_json_schema(),
            source=_schema(connector.source_options),
            destination=_schema(connector.destination_options),
            catalogs=list(connector.catalogs),
            webhooks=connector.receive is not None,
            install=connector.install is not None,
        )


@router.get("/v1/connectors")
async def list_connectors(rt: Rt, _: Caller) -> Page[Connector]:
    return Page(items=[Connector.of(connector) for connector in rt.connectors.values()], next_cursor=None)
