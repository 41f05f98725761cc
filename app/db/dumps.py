"""Archives in pg_dump's custom format: writing one, and playing one inside our own transaction."""

import os
import re
import shutil
import subprocess
import tempfile
from collections.abc import AsyncIterator, Generator, Iterable, Iterator
from contextlib import closing
from itertools import takewhile
from pathlib import Path
from typing import IO, Any
from urllib.parse import parse_qsl, quote, unquote, urlencode, urlsplit

import asyncpg

from app.core.errors import StartupError
from app.core.redact import scrub
from app.core.settings import sync_folder
from app.db.embedded import binary

# The rest of a DSN's query is either secret or a server setting, which libpq refuses.
_LIBPQ = re.compile(
    r"host|port|user|dbname|options|service|target_session_attrs|ssl(mode|cert|key|crl|rootcert)"
)
# psql's own commands, a setting that servers before 17 lack, and the schema, which is there already.
_LEFT_OUT = re.compile(rb"\\(un)?restrict |SET transaction_timeout |(CREATE|DROP) SCHEMA ")
_COPY = re.compile(rb"COPY (.+)\.(\S+) \((.+)\) FROM stdin;$")
_CHUNK_BYTES = 1024 * 1024


def _programs(name: str) -> list[tuple[int, str]]:
    """With their major versions, that on PATH first: the bundled one cannot speak TLS."""
    found = []
    for path in filter(None, map(shutil.which, (name, str(binary(name))))):
        said = subprocess.run([path, "--version"], capture_output=True, text=True).stdout
        if version := re.search(r"\d+", said):
            found.append((int(version[0]), path))
    return found


def _last_words(errors: IO[bytes]) -> str:
    errors.seek(0)
    return scrub(" ".join(errors.read().decode(errors="replace").split()))


def _without_password(dsn: str) -> tuple[str, dict[str, str]]:
    """A URL that may be seen in the process list, and the environment that completes it."""
    parts = urlsplit(dsn)
    credentials, at, hosts = parts.netloc.rpartition("@")
    user, _, password = credentials.partition(":")
    given = dict(parse_qsl(parts.query))
    query = urlencode(
        {name: value for name, value in given.items() if _LIBPQ.fullmatch(name)}, quote_via=quote
    )
    environment = {"PGCONNECT_TIMEOUT": "10"} | dict(os.environ)
    if password := unquote(password) or given.get("password", ""):
        environment["PGPASSWORD"] = password
    return f"postgresql://{user}{at}{hosts}{parts.path}?{query}".rstrip("?"), environment


def write(dsn: str, server_version: int, schema: str, path: Path) -> None:
    """One snapshot of the schema. The file is private, and appears whole or not at all."""
    programs = [program for version, program in _programs("pg_dump") if version >= server_version]
    if not programs:
        raise StartupError(f"No backup was made. Put a pg_dump of version {server_version} or newer on PATH.")
    url, environment = _without_password(dsn)
    command = [programs[0], "--format=custom", "--no-password", f'--schema="{schema}"', f"--dbname={url}"]
    with (
        tempfile.TemporaryDirectory(dir=path.parent, prefix=".backup-") as folder,
        tempfile.NamedTemporaryFile(dir=folder, delete=False) as draft,
        tempfile.TemporaryFile() as errors,
    ):
        command.append(f"--file={draft.name}")
        if subprocess.call(command, env=environment, stdin=subprocess.DEVNULL, stderr=errors):
            cause = _last_words(errors)
            if "SSL support is not compiled in" in cause or "no encryption" in cause:
                cause = f"TLS needs a pg_dump of version {server_version} or newer on PATH."
            raise StartupError(f"No backup was made. {cause}")
        os.fsync(draft.fileno())
        os.replace(draft.name, path)
    sync_folder(path.parent)


def _script(path: Path, *options: str) -> Generator[bytes, None, None]:
    """The archive as lines of SQL. A damaged one raises after its last good line."""
    _, program = max(_programs("pg_restore"))
    command = [program, "--file=-", "--no-owner", "--no-privileges", "--no-comments", "--no-tablespaces"]
    with (
        tempfile.TemporaryFile() as errors,
        subprocess.Popen(
            [*command, *options, path.absolute()], stdout=subprocess.PIPE, stderr=errors
        ) as reader,
    ):
        assert reader.stdout
        yield from reader.stdout
        if reader.wait():
            raise StartupError(f"{path} is not a whole backup. Nothing was changed. {_last_words(errors)}")


def _names(copy: re.Match[bytes]) -> tuple[str, str, list[str]]:
    schema, table, columns = (part.decode().replace('"', "") for part in copy.groups())
    return schema, table, columns.split(", ")


def _rows(lines: Iterator[bytes]) -> Iterator[bytes]:
    return takewhile(lambda line: line != b"\\.\n", lines)


def read_tables(path: Path, *tables: str) -> dict[str, list[dict[str, str]]]:
    """Those of these small tables that the archive holds, with values as COPY writes them."""
    found = {}
    lines = _script(path, "--data-only", *(f"--table={table}" for table in tables))
    for line in lines:
        if copy := _COPY.match(line):
            _, table, columns = _names(copy)
            values = [row.decode(errors="replace").rstrip("\n").split("\t") for row in _rows(lines)]
            found[table] = [dict(zip(columns, row, strict=True)) for row in values]
    return found


async def _chunks(rows: Iterable[bytes]) -> AsyncIterator[bytes]:
    chunk = bytearray()
    for row in rows:
        chunk += row
        if len(chunk) >= _CHUNK_BYTES:
            yield bytes(chunk)
            chunk.clear()
    yield bytes(chunk)


async def play(connection: "asyncpg.Connection[Any]", path: Path) -> None:
    """In the caller's transaction, replacing whatever has the name of something in the archive."""
    search_path = await connection.fetchval("SHOW search_path")
    statements = bytearray()
    with closing(_script(path, "--clean", "--if-exists")) as lines:
        for line in lines:
            if copy := _COPY.match(line):
                await connection.execute(f"{statements.decode()}\nSELECT")
                statements.clear()
                schema, table, columns = _names(copy)
                source = _chunks(_rows(lines))
                await connection.copy_to_table(table, schema_name=schema, columns=columns, source=source)
            elif not _LEFT_OUT.match(line):
                statements += line
    await connection.execute(f"{statements.decode()}\nSELECT")
    await connection.execute("SELECT set_config('search_path', $1, false)", search_path)
