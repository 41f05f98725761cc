"""The schemas that depend on which connectors are installed: connections by kind, and a rule's ends.

Routes take these parts as plain objects, and the connector's own models, shown here, validate them.
"""

from collections.abc import Iterable, Mapping
from typing import Any

from pydantic import BaseModel

from app.contract import Connector

Schema = dict[str, Any]
REFERENCE = "#/components/schemas/{model}"


def ref(name: str) -> Schema:
    return {"$ref": REFERENCE.format(model=name)}


def add_model(schemas: dict[str, Schema], name: str, model: type[BaseModel], **options: Any) -> Schema:
    schema = model.model_json_schema(ref_template=REFERENCE, **options)
    schemas |= schema.pop("$defs", {}) | {name: schema | {"title": name}}
    return ref(name)


def _variant(base: Schema, name: str, properties: Schema, required: Iterable[str] = ()) -> Schema:
    needed = list(dict.fromkeys([*base.get("required", ()), *required]))
    return base | {"title": name, "properties": base["properties"] | properties, "required": needed}


def _by_kind(names: Mapping[str, str]) -> Schema:
    mapping = {kind: ref(name)["$ref"] for kind, name in names.items()}
    discriminator = {"propertyName": "kind", "mapping": mapping}
    return {"oneOf": [ref(name) for name in names.values()], "discriminator": discriminator}


def _type_connections(schemas: dict[str, Schema], connectors: Mapping[str, Connector]) -> None:
    configs, secrets = [], []
    for stem, connector in connectors.items():
        config = add_model(schemas, f"{stem}Config", connector.config)
        secret = add_model(schemas, f"{stem}Secret", connector.secret)
        configs.append(config)
        secrets.append(secret)
        shown = {"kind": {"type": "string", "const": connector.kind}, "config": config}
        needed = [part for part in ("config", "secret") if schemas[stem + part.title()].get("required")]
        name = f"{stem}Connection"
        schemas[name] = _variant(schemas["Connection"], name, shown)
        given = shown | {"secret": secret}
        schemas[f"New{name}"] = _variant(schemas["NewConnection"], f"New{name}", given, needed)
    for start in ("", "New"):
        names = {connector.kind: f"{start}{stem}Connection" for stem, connector in connectors.items()}
        schemas[f"{start}Connection"] = _by_kind(names)
    for part, choices in (("config", configs), ("secret", secrets)):
        change = schemas["ConnectionChange"]["properties"]
        change[part] = {"anyOf": choices, "description": change[part]["description"]}


def _type_ends(schemas: dict[str, Schema], connectors: Mapping[str, Connector]) -> None:
    connection_id = {"connection_id": schemas.pop("End")["properties"]["connection_id"]}
    rules = [schema for name, schema in schemas.items() if name.partition("-")[0] == "Rule"]
    for side in ("source", "destination"):
        choices = []
        for stem, connector in connectors.items():
            if options := getattr(connector, f"{side}_options"):
                name = stem + side.title()
                choices.append(add_model(schemas, name, options))
                schemas[name] = _variant(schemas[name], name, connection_id, connection_id)
        schemas[side.title()] = {"description": "The connection's kind decides which.", "anyOf": choices}
        for rule in rules:
            rule["properties"][side] |= ref(side.title())


def type_by_connector(schemas: dict[str, Schema], connectors: Iterable[Connector]) -> None:
    by_stem = {connector.kind.title().replace("_", ""): connector for connector in connectors}
    by_stem = dict(sorted(by_stem.items()))
    _type_connections(schemas, by_stem)
    _type_ends(schemas, by_stem)
