"""Paths with placeholders. A value is escaped whole, so it cannot leave its segment."""

import re
from collections.abc import Mapping
from dataclasses import dataclass
from functools import lru_cache
from typing import Any
from urllib.parse import quote, unquote

from app.contract import Unfit
from app.contract.fields import as_typed
from app.rules.values import as_text

MAX_LENGTH = 2000
_PLACEHOLDER = re.compile(r"\{([^{}]+)\}")
_LITERAL = re.compile(r"(?:[A-Za-z0-9._~!$&'()*+,;=:@/?\[\]-]|%[0-9A-Fa-f]{2})*")


@dataclass(frozen=True, slots=True)
class Path:
    # One more than there are placeholders: the text before, between and after them.
    literals: tuple[str, ...]
    placeholders: tuple[str, ...]

    @property
    def fields(self) -> list[str]:
        """The mapped fields that it names. `{id}` is the record's own id, and `{data.id}` a mapped one."""
        return [_field(name) for name in self.placeholders if name != "id"]

    def fill(self, id: str, data: Mapping[str, Any]) -> str:
        """Raises `Unfit` where a value cannot stand in a path."""
        path = self.literals[0]
        for name, literal in zip(self.placeholders, self.literals[1:], strict=True):
            value = id if name == "id" else as_typed(data, _field(name))
            if isinstance(value, list | dict):
                raise Unfit(f"{name} is a list or an object, and the path needs a single value.")
            if not (text := as_text(value)).strip():
                raise Unfit(f"{name} is empty, and the path needs it.")
            path += quote(text[: MAX_LENGTH + 1], safe="") + literal
        if len(path) > MAX_LENGTH:
            raise Unfit(f"The path would be longer than {MAX_LENGTH:,} characters.")
        if _climbs(path):
            raise Unfit("A value in the path is only dots, which would lead to another path.")
        return path

    def could_give(self, path: str) -> bool:
        """Whether `fill` may have made this path. Not by a pattern, which a template could make slow."""
        rest = path
        for literal in self.literals[:-1]:
            if literal not in rest:
                return False
            rest = rest.partition(literal)[2]
        ends = path.startswith(self.literals[0]) and rest.endswith(self.literals[-1])
        return ends and _separators(path) == _separators("".join(self.literals))


@lru_cache(maxsize=256)
def compile_path(template: str) -> Path:
    """Raises ValueError with the cause."""
    if template[:1] not in ("", "/", "?"):
        raise ValueError("A path follows the connection's URL, so it starts with /, as in /users/{id}.")
    parts = _PLACEHOLDER.split(template)
    literals, placeholders = parts[::2], [name.strip() for name in parts[1::2]]
    if not all(map(_LITERAL.fullmatch, literals)):
        raise ValueError(
            "The path holds an unmatched brace, a space, a # or another character that a URL cannot hold. "
            "Write a placeholder as {name}, and a space as %20."
        )
    if _climbs("x".join(literals)):
        raise ValueError("A path cannot have . or .. as a segment.")
    return Path(tuple(literals), tuple(placeholders))


def join(url: str, path: str) -> str:
    """A query that the URL has is kept, after the path."""
    if not path:
        return url
    base, _, query = url.partition("#")[0].partition("?")
    path, _, own_query = path.partition("?")
    queries = "&".join(filter(None, (query, own_query)))
    return (base.rstrip("/") + path if path else base) + (f"?{queries}" if queries else "")


def _field(placeholder: str) -> str:
    return "id" if placeholder == "data.id" else placeholder


def _separators(path: str) -> list[str]:
    """The characters that no escaped value holds."""
    return re.findall("[^A-Za-z0-9._~%-]", path)


def _climbs(path: str) -> bool:
    """Some servers drop what follows a semicolon before they resolve dots."""
    segments = path.partition("?")[0].split("/")
    return any(unquote(segment.partition(";")[0]) in (".", "..") for segment in segments)
