"""Reads a folder into what each of its workspaces should have."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from uuid import uuid4

from app.cli.failure import Exit, Failure
from app.cli.files import syncfile
from app.cli.files.variables import Variables, escaped
from app.cli.files.yamlfile import YamlFile
from app.client import Json

KINDS = ("connections", "channels", "syncs")
WORKSPACE_FILE = "workspace.yaml"
_SECRETS = {"connections": ("secret",), "channels": ("url", "to"), "syncs": ()}
_WORKSPACE_KEYS = ("name", "was", "quotas", "vars")
_ERRORS_SHOWN = 50


@dataclass
class Item:
    """A connection, a channel or a sync, as its file has it with the variables filled in."""

    kind: str
    file: YamlFile
    body: Json
    # Its name before a rename.
    was: str | None
    # Filled in by planning: what the server has under this name, and what it says would happen.
    stored: Json | None = None
    step: Json = field(default_factory=dict)
    # What a rule calls it while it does not exist.
    new_id: str = field(default_factory=lambda: str(uuid4()))

    @property
    def name(self) -> str:
        return str(self.body["name"])

    @property
    def id(self) -> str:
        return self.stored["id"] if self.stored else self.new_id


@dataclass
class Wanted:
    """One workspace. Without a `name`, it is the one that the key or --workspace chooses."""

    name: str | None
    was: str | None
    quotas: Json | None
    file: YamlFile | None
    items: list[Item]

    def of(self, kind: str) -> list[Item]:
        return [item for item in self.items if item.kind == kind]


@dataclass
class Errors:
    """Gathers every mistake, so that one plan shows them all. A shared file's is shown once."""

    _lines: dict[str, list[str]] = field(default_factory=dict)
    _refused: bool = False

    def add(self, line: str, workspace: str | None, *, unavailable: bool = False) -> None:
        self._lines.setdefault(line, []).extend([workspace] if workspace else [])
        self._refused |= not unavailable

    @contextmanager
    def caught(self, workspace: str | None = None) -> Iterator[None]:
        try:
            yield
        except Failure as failure:
            for line in failure.lines:
                self.add(line, workspace)

    def raise_any(self, ending: str = "Nothing was changed.") -> None:
        if not self._lines:
            return
        lines = [line + _among(workspaces) for line, workspaces in self._lines.items()]
        more = [f"And {len(lines) - _ERRORS_SHOWN:,} more."] if len(lines) > _ERRORS_SHOWN else []
        code, status = ("invalid_file", Exit.REFUSED) if self._refused else ("unavailable", Exit.UNAVAILABLE)
        raise Failure(code, *lines[:_ERRORS_SHOWN], *more, ending, status=status)


def _among(workspaces: list[str]) -> str:
    others = f" and {len(workspaces) - 1} more" if len(workspaces) > 1 else ""
    return f" (in `{min(workspaces)}`{others})" if workspaces else ""


def _is_text(where: str) -> bool:
    return where.partition(".")[0] in ("name", "was", "secret", "url", "to")


def _yaml_files(folder: Path) -> list[Path]:
    found = (path.relative_to(folder) for path in folder.rglob("*") if path.suffix in (".yaml", ".yml"))
    return sorted(folder / path for path in found if not any(part.startswith(".") for part in path.parts))


def _load(kind: str, path: Path) -> tuple[YamlFile, Json]:
    if kind == "syncs":
        return syncfile.read(path, also=("was",))
    file = YamlFile(path, _is_text)
    body = file.load()
    if not (isinstance(body, dict) and isinstance(body.get("name"), str)):
        raise Failure("invalid_file", file.locate("name", "It needs a `name`."))
    return file, body


_Loaded = list[tuple[str, YamlFile, Json]]


def _load_items(folder: Path, errors: Errors, *, is_root: bool) -> _Loaded:
    loaded = []
    for path in _yaml_files(folder):
        kind, *rest = path.relative_to(folder).parts
        if kind == WORKSPACE_FILE or (is_root and kind == "workspaces" and len(rest) > 1):
            continue
        with errors.caught():
            if kind not in KINDS:
                places = "connections/, channels/, syncs/ or workspaces/NAME/"
                raise Failure("invalid_file", f"{path}: A set-up's files go in {places}.")
            loaded.append((kind, *_load(kind, path)))
    return loaded


def _settings(path: Path) -> tuple[YamlFile, Json]:
    file = YamlFile(path, _is_text)
    body = file.load() or {}
    for key in body if isinstance(body, dict) else [""]:
        expected = dict if key in ("quotas", "vars") else str
        if key not in _WORKSPACE_KEYS or not isinstance(body[key], expected):
            message = (
                "A workspace has a `name` and a former one, `was`, and the mappings `quotas` and `vars`."
            )
            raise Failure("invalid_file", file.locate(key, message))
    return file, body


def _items(
    loaded: _Loaded, variables: Variables, keep_secrets: bool, errors: Errors, of: str | None
) -> dict[tuple[str, str], Item]:
    items: dict[tuple[str, str], Item] = {}
    for kind, file, given in loaded:
        with errors.caught(of):
            body = {
                key: variables.fill(file, value, key, secret=key in _SECRETS[kind])
                for key, value in given.items()
                if not (keep_secrets and key in _SECRETS[kind])
            }
            if isinstance(body.get("to"), str):
                body["to"] = body["to"].split(",")
            body["name"] = body["name"].strip()
            was = body.pop("was", None)
            item = Item(kind, file, body, None if was is None else str(was).strip())
            if (twin := items.setdefault((kind, item.name), item)) is not item:
                raise Failure("invalid_file", file.locate("name", f"{twin.file.path} has this name too."))
    return items


def read(root: Path, only: str | None, *, keep_secrets: bool) -> list[Wanted]:
    """The root's own items belong to every workspace. A workspace's item of the same name replaces one."""
    errors = Errors()
    if not _yaml_files(root):
        raise Failure("invalid_file", f"{root}: There is no YAML file here.")
    shared = _load_items(root, errors, is_root=True)
    file, common = _settings(root / WORKSPACE_FILE) if (root / WORKSPACE_FILE).exists() else (None, {})
    folders = sorted(path for path in root.glob("workspaces/[!.]*") if path.is_dir())
    wanted: dict[str | None, Wanted] = {}
    for folder in folders or [root]:
        with errors.caught():
            settings = common
            if folders:
                file, own = _settings(folder / WORKSPACE_FILE)
                settings = {"quotas": common.get("quotas"), "name": folder.name} | own
                settings["vars"] = common.get("vars", {}) | own.get("vars", {})
            name = settings["name"].strip() if "name" in settings else None
            if only and name and only != name:
                continue
            if name in wanted:
                raise Failure(
                    "invalid_file", f"{folder / WORKSPACE_FILE}: Two workspaces are named `{name}`."
                )
            variables = Variables(({"workspace": escaped(name)} if name else {}) | settings.get("vars", {}))
            items = _items(shared, variables, keep_secrets, errors, name)
            if folders:
                items |= _items(
                    _load_items(folder, errors, is_root=False), variables, keep_secrets, errors, name
                )
            wanted[name] = Wanted(
                name, settings.get("was"), settings.get("quotas"), file, list(items.values())
            )
    errors.raise_any()
    if not wanted:
        raise Failure("not_found", f"{root} has no workspace named `{only}`.")
    return list(wanted.values())
