"""`${NAME}` in a folder's files: a workspace's own variable or, inside a secret, one of the environment."""

import os
import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from app.cli.failure import Failure
from app.cli.files.yamlfile import YamlFile

_REFERENCE = re.compile(r"\$\$\{|\$\{(?:([A-Za-z_]\w*)\})?", re.ASCII)
# Parts of a secret that give nothing away.
_MAY_BE_WRITTEN_OUT = ("token_url", "client_id", "scope")


class _Unusable(Exception):
    pass


def escaped(value: Any) -> Any:
    """So that it reads back as it is."""
    if isinstance(value, dict):
        return {name: escaped(part) for name, part in value.items()}
    if isinstance(value, list):
        return list(map(escaped, value))
    return value.replace("${", "$${") if isinstance(value, str) else value


@dataclass
class Variables:
    own: Mapping[str, Any]
    _from_environment: int = field(default=0, init=False)

    def fill(self, file: YamlFile, value: Any, where: str, *, secret: bool = False) -> Any:
        """Only a secret can read the environment, so nothing that is shown or exported comes from there."""
        if isinstance(value, dict):
            return {
                key: self.fill(file, part, f"{where}.{key}", secret=secret) for key, part in value.items()
            }
        if isinstance(value, list):
            return [self.fill(file, part, f"{where}.{at}", secret=secret) for at, part in enumerate(value)]
        if not isinstance(value, str):
            return value
        whole = _REFERENCE.fullmatch(value)
        if whole and not file.is_text(where) and not isinstance(self.own.get(whole[1], ""), str):
            return self.own[whole[1]]
        before = self._from_environment
        try:
            text = self._text(value, self.own, secret)
            may_be_plain = where.rpartition(".")[2] in _MAY_BE_WRITTEN_OUT or where.partition(".")[0] == "to"
            if secret and text and self._from_environment == before and not may_be_plain:
                raise _Unusable("A secret is not written in a file. Write ${NAME}, and set that variable.")
        except _Unusable as cause:
            raise Failure("invalid_file", file.locate(where, str(cause))) from None
        return text

    def _text(self, text: str, own: Mapping[str, Any], secret: bool) -> str:
        def replace(found: re.Match[str]) -> str:
            name = found[1]
            if found[0] == "$${":
                return "${"
            if name is None:
                raise _Unusable("A variable is written as ${NAME}. For the characters themselves, write $${.")
            if name in own:
                value = own[name]
                return self._text(value, {}, secret) if isinstance(value, str) else str(value).lower()
            if not secret:
                raise _Unusable(
                    f"There is no `{name}` in workspace.yaml's `vars`. Only secrets read the environment."
                )
            if not os.environ.get(name):
                raise _Unusable(f"The environment variable {name} is not set, or is empty.")
            self._from_environment += 1
            return os.environ[name]

        return _REFERENCE.sub(replace, text)
