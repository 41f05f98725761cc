"""A sync as a file: the body of `POST W/syncs`, where an end may name its connection."""

from collections import Counter
from collections.abc import Sequence
from pathlib import Path

from app.cli.choices import Choices
from app.cli.failure import Failure
from app.cli.files.yamlfile import YamlFile
from app.cli.session import pick
from app.client import Json

_KEYS = ("name", "rule", "schedule", "policy")
SIDES = ("source", "destination")
_TEXTS = {"name", "was", "rule.filter", "rule.consent", "rule.sms_consent", "rule.consent_at"}
_TEXTS |= {f"rule.{side}.connection" for side in SIDES}
_TEXTS |= {f"rule.destination.{option}" for option in ("list", "newsletter", "success", "delete.success")}


def _is_text(where: str) -> bool:
    return where in _TEXTS or where.startswith("rule.mapping.")


def read(path: Path, also: Sequence[str] = ()) -> tuple[YamlFile, Json]:
    """Checks only what is needed to find the sync. The server checks the rest."""
    file = YamlFile(path, _is_text)
    body = file.load()
    if not (isinstance(body, dict) and isinstance(body.get("rule"), dict)):
        raise Failure(
            "invalid_file", file.locate("rule", "A sync needs a `name` and a `rule` with its ends.")
        )
    for key in body:
        if key not in (*_KEYS, *also):
            raise Failure("invalid_file", file.locate(key, f"A sync has only {', '.join(_KEYS)}."))
    if not isinstance(body.get("name"), str):
        raise Failure("invalid_file", file.locate("name", "A sync needs a name."))
    return file, body | {"name": body["name"].strip(), "policy": body.get("policy") or {}}


def with_connection_ids(file: YamlFile, body: Json, connections: Sequence[Json]) -> Json:
    rule = dict(body["rule"])
    for side in SIDES:
        if not (isinstance(rule.get(side), dict) and "connection" in rule[side]):
            continue
        where, end = f"rule.{side}.connection", dict(rule[side])
        if "connection_id" in end:
            raise Failure("invalid_file", file.locate(where, "Give this or `connection_id`, not both."))
        try:
            end["connection_id"] = pick("connection", str(end.pop("connection")), connections)["id"]
        except Failure as failure:
            raise Failure(failure.code, file.locate(where, failure.lines[0])) from None
        rule[side] = end
    return body | {"rule": rule}


def destination_of(body: Json, connections: Sequence[Json]) -> Json | None:
    """The connection that a body with ids writes to."""
    end = body["rule"].get("destination")
    wanted = end.get("connection_id") if isinstance(end, dict) else None
    return next((one for one in connections if one["id"] == wanted), None)


def with_list_ids(file: YamlFile, body: Json, connections: Sequence[Json], choices: Choices) -> Json:
    if not (connection := destination_of(body, connections)):
        return body
    end = choices.by_id(body["rule"]["destination"], connection, file.locate)
    return body | {"rule": body["rule"] | {"destination": end}}


def without_nulls(values: Json) -> Json:
    return {name: value for name, value in values.items() if value is not None}


def of_sync(sync: Json, connections: Sequence[Json], choices: Choices) -> Json:
    uses = Counter(one["name"] for one in connections)
    names = {one["id"]: one["name"] for one in connections if uses[one["name"]] == 1}
    rule = without_nulls(sync["rule"]) | {"limits": without_nulls(sync["rule"]["limits"])}
    if connection := destination_of(sync, connections):
        rule["destination"] = choices.by_name(rule["destination"], connection)
    for side in SIDES:
        options = dict(rule[side])
        connection_id = options.pop("connection_id")
        rule[side] = {"connection": names.get(connection_id, connection_id)} | options
    policy = without_nulls(sync["policy"])
    return {"name": sync["name"], "rule": rule, "schedule": sync["schedule"], "policy": policy}
