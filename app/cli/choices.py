"""Lists by name: with an option `list_id` and a catalog `lists`, a file can say `list`."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from difflib import get_close_matches

from app.cli.failure import Failure
from app.client import Api, Json


def nameable(connectors: Sequence[Json]) -> dict[str, list[str]]:
    """By kind of connection, the destination's options that can be given as a name."""
    return {
        connector["kind"]: [
            catalog[:-1]
            for catalog in connector["catalogs"]
            if f"{catalog[:-1]}_id" in (connector["destination"] or {}).get("properties", ())
        ]
        for connector in connectors
    }


@dataclass
class Choices:
    """One workspace's catalogs, each fetched once."""

    api: Api
    options: Mapping[str, list[str]]
    known: dict[tuple[str, str], list[Json]] = field(default_factory=dict)

    def _catalog(self, connection: Json, option: str) -> list[Json]:
        key = connection["id"], f"{option}s"
        if key not in self.known:
            self.known[key] = self.api.get("/connections/{}/{}".format(*key))["items"]
        return self.known[key]

    def by_id(self, end: Json, connection: Json, locate: Callable[[str, str], str]) -> Json:
        """`locate` puts a message at the place of a field."""
        end = dict(end)
        for option in self.options.get(str(connection["kind"]), ()):
            if option not in end:
                continue
            name, where = str(end.pop(option)), f"rule.destination.{option}"
            if f"{option}_id" in end:
                raise Failure("invalid_file", locate(where, f"Give this or `{option}_id`, not both."))
            catalog = self._catalog(connection, option)
            ids = [one["id"] for one in catalog if one["name"] == name]
            if len(ids) > 1:
                message = f"{len(ids)} are named `{name}`. Give `{option}_id`: {', '.join(map(str, ids))}."
                raise Failure("ambiguous_name", locate(where, message))
            if not ids:
                nearest = get_close_matches(name, [one["name"] for one in catalog], n=1)
                hint = "".join(f" The nearest is `{near}`." for near in nearest)
                message = f"`{connection['name']}` has no {option} `{name}`.{hint}"
                raise Failure("not_found", locate(where, message))
            end[f"{option}_id"] = ids[0]
        return end

    def by_name(self, end: Json, connection: Json) -> Json:
        """An id stays where its name is gone, or is another's too."""
        end = dict(end)
        for option in self.options.get(connection["kind"], ()):
            if end.get(f"{option}_id") is None:
                continue
            names = {one["id"]: one["name"] for one in self._catalog(connection, option)}
            name = names.get(end[f"{option}_id"])
            if list(names.values()).count(name) == 1:
                del end[f"{option}_id"]
                end[option] = name
        return end
