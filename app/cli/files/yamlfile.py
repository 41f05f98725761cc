"""A YAML 1.2 file as plain JSON values, with the line of each."""

import io
import json
import math
import re
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from ruamel.yaml import YAML
from ruamel.yaml.composer import MaxDepthExceededError
from ruamel.yaml.error import MarkedYAMLError
from ruamel.yaml.nodes import MappingNode, Node, ScalarNode, SequenceNode
from ruamel.yaml.reader import ReaderError

from app.cli import show
from app.cli.failure import Failure

MAX_BYTES = 256 * 1024
MAX_DEPTH = 30
# With every alias written out. A value counts as its length and `_NODE_COST`.
_MAX_EXPANDED = 1024 * 1024
_NODE_COST = 16
_TOO_DEEP = f"It is nested more than {MAX_DEPTH} levels deep."
# Raised with no position, for an unknown %YAML version or an escape that names no character.
_UNMARKED = (AssertionError, ValueError, OverflowError)
# The library drops a lone `!`, which would turn `filter: ! vip` into its opposite.
_LONE_BANG = re.compile(r"!\s")
_NEEDS_QUOTES = re.compile(r""":\s+['"[*]""")

_TAG = "tag:yaml.org,2002:"
_TEXT = {_TAG + name for name in ("str", "timestamp", "value", "merge")}
_TYPED = {_TAG + name for name in ("null", "bool", "int", "float")}


@dataclass
class YamlFile:
    path: Path
    # Whether the value at a dotted path is text even where it looks like a number or a boolean.
    is_text: Callable[[str], bool]
    lines: dict[str, int] = field(default_factory=dict)
    _expanded: int = 0

    def locate(self, where: str, message: str) -> str:
        """At the line of that dotted path, or of its nearest parent that the file has."""
        known = where
        while known and known not in self.lines:
            known = known.rpartition(".")[0]
        return f"{self.path}:{self.lines.get(known, 1)}: {where}{': ' if where else ''}{message}"

    def _fault(self, line: int, message: str) -> Failure:
        return Failure("invalid_file", f"{self.path}:{line + 1}: {message}")

    def _text(self) -> str:
        try:
            with self.path.open("rb") as stream:
                data = stream.read(MAX_BYTES + 1)
        except OSError as error:
            raise Failure("invalid_file", f"{self.path}: {error.strerror}.") from None
        if len(data) > MAX_BYTES:
            raise Failure("invalid_file", f"{self.path}: A file may have at most {MAX_BYTES:,} bytes.")
        try:
            return data.decode(json.detect_encoding(data))
        except UnicodeDecodeError as error:
            line = error.object.count(b"\n", 0, error.start)
            raise self._fault(line, "This is not valid text. Save the file as UTF-8.") from None

    def load(self) -> Any:
        text = self._source = self._text()
        self._yaml = YAML(typ="safe", pure=True)
        self._yaml.max_depth = MAX_DEPTH
        try:
            root = self._yaml.compose(text)
        except ReaderError as error:
            line = text.count("\n", 0, error.position)
            raise self._fault(line, "YAML does not allow a control character here.") from None
        except MaxDepthExceededError as error:
            raise self._fault(error.problem_mark.line, _TOO_DEEP) from None
        except MarkedYAMLError as error:
            raise self._fault(error.problem_mark.line, _syntax(error, text)) from None
        except _UNMARKED as error:
            raise self._fault(_last_line_parsed(text), f"It is not valid YAML: {error}.") from None
        return root and self._value(root, "", 0)

    def _value(self, node: Node, where: str, depth: int) -> Any:
        """The library would build aliases as shared objects, which only grow once they are sent."""
        line = node.start_mark.line
        self._expanded += _NODE_COST + (len(node.value) if isinstance(node, ScalarNode) else 0)
        if self._expanded > _MAX_EXPANDED:
            raise self._fault(line, "With its aliases written out, the file is larger than 1 MiB.")
        if depth > MAX_DEPTH:
            raise self._fault(line, f"{_TOO_DEEP} Does an alias contain itself?")
        if isinstance(node, MappingNode) and node.tag == _TAG + "map":
            return self._mapping(node, where, depth)
        if isinstance(node, SequenceNode) and node.tag == _TAG + "seq":
            return [self._value(one, f"{where}.{index}", depth + 1) for index, one in enumerate(node.value)]
        if isinstance(node, ScalarNode) and node.tag in _TEXT | _TYPED:
            return self._scalar(node, where)
        raise self._fault(line, f"The tag {node.tag} is not supported. If it is text, put it in quotes.")

    def _scalar(self, node: ScalarNode, where: str) -> Any:
        if _LONE_BANG.match(self._source, node.start_mark.index):
            raise self._fault(node.start_mark.line, "YAML reads `!` as a tag. To negate, write `not`.")
        if node.tag in _TEXT or (node.tag != _TAG + "null" and self.is_text(where)):
            return node.value
        try:
            value = self._yaml.constructor.construct_object(node)
            if value is None or (math.isfinite(value) and abs(value) < 2**53):
                return value
        except (ValueError, LookupError, OverflowError):
            pass
        raise self._fault(node.start_mark.line, "This value is not a usable number. Put it in quotes.")

    def _mapping(self, node: MappingNode, where: str, depth: int) -> dict[str, Any]:
        merged: dict[str, Any] = {}
        own: dict[str, Any] = {}
        seen: dict[str, int] = {}
        for key, value in node.value:
            line = key.start_mark.line
            if not isinstance(key, ScalarNode):
                raise self._fault(line, "A key must be text. Put a value that starts with { in quotes.")
            if key.value in seen:
                raise self._fault(line, f"`{key.value}` is repeated. It is first on line {seen[key.value]}.")
            seen[key.value] = line + 1
            self._expanded += len(key.value)
            if key.tag != _TAG + "merge":
                path = f"{where}.{key.value}" if where else key.value
                self.lines[path] = line + 1
                own[key.value] = self._value(value, path, depth + 1)
                continue
            for source in value.value if isinstance(value, SequenceNode) else [value]:
                if not isinstance(source, MappingNode):
                    raise self._fault(line, "`<<` takes a mapping, or a list of them.")
                merged = self._value(source, where, depth + 1) | merged
        return merged | own


def _last_line_parsed(text: str) -> int:
    line = 0
    with suppress(*_UNMARKED):
        for event in YAML(typ="safe", pure=True).parse(text):
            line = event.end_mark.line
    return line


def _syntax(error: MarkedYAMLError, text: str) -> str:
    if "'\\t'" in error.problem:
        return "There is a tab here. Use spaces."
    if "another document" in error.problem:
        return "A second document starts here. Give each sync its own file."
    context = f"{error.context} from line {error.context_mark.line + 1}, " if error.context_mark else ""
    line = text[: error.problem_mark.index + 1].rpartition("\n")[2]
    hint = " Put a value that starts with a quote, [ or * in double quotes, all of it."
    return f"It is not valid YAML: {context}{error.problem}.{hint if _NEEDS_QUOTES.search(line) else ''}"


def dump(value: object) -> str:
    as_typed = json.dumps(value, ensure_ascii=False)
    yaml = YAML(typ="safe", pure=True)
    yaml.default_flow_style = False
    yaml.representer.sort_base_mapping_type_on_output = False
    # Escapes carry what a terminal would act on, or could not show.
    yaml.allow_unicode = show.plain(as_typed) == as_typed
    yaml.width = MAX_BYTES
    text = io.StringIO()
    yaml.dump(value, text)
    return text.getvalue()
