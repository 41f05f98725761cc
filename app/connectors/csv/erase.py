"""Finds a person's rows, and erases them by replacing the file with one that lacks them."""

from collections.abc import AsyncIterator
from contextlib import suppress
from typing import Any

import orjson

from app.connectors.csv.stored import Block, load, summary_of
from app.contract import Link, Retry
from app.contract.store import Addresses, Erasures, Files, StoredFile, emails_in


async def disclose(link: Link[Any, Any], email: str) -> list[dict[str, Any]]:
    files = link.store.files
    if (file := await files.find()) is None:
        return []
    names = [column.name for column in summary_of(file).columns]
    found = []
    for number in range(file.blocks):
        block = await load(files, file, number)
        lines = await files.share.off_loop(_lines_of, email.strip().lower(), block)
        found += [row for line, row in zip(block.lines, block.rows, strict=True) if line in lines]
    return [dict(zip(names, row, strict=False)) for row in found]


async def erase(link: Link[Any, Any], email: str) -> int:
    files, erased = link.store.files, None
    while erased is None:
        file = await files.find()
        # An upload that comes between is searched in its turn.
        with suppress(Retry):
            erased = await _erase_from(files, file, email.strip().lower()) if file else 0
    await files.drop_replaced()
    return erased


async def _erase_from(files: Files, file: StoredFile, email: str) -> int | None:
    doomed = {}
    for number in range(file.blocks):
        if lines := await files.share.off_loop(_lines_of, email, await load(files, file, number)):
            doomed[number] = lines
    erased = sum(map(len, doomed.values()))

    async def blocks() -> AsyncIterator[bytes]:
        for number in range(file.blocks):
            block = await load(files, file, number)
            yield orjson.dumps(_without(block, doomed.get(number, set())))

    summary = file.summary | {"rows": file.summary["rows"] - erased}
    if erased and not await files.replace(blocks(), lambda: summary, instead_of=file.id):
        return None
    return erased


async def without_erased(erasures: Erasures, names: list[str], block: Block) -> Block:
    own = [place for place, name in enumerate(names) if name == "email"]

    def addresses(row: list[str]) -> Addresses:
        return Addresses(emails_in(" ".join(row[place] for place in own)), emails_in(" ".join(row)))

    theirs = await erasures.among(await erasures.share.off_loop(lambda: list(map(addresses, block.rows))))
    return _without(block, {block.lines[place] for place in theirs})


def _without(block: Block, lines: set[int]) -> Block:
    kept = [place for place, line in enumerate(block.lines) if line not in lines]
    return Block([block.lines[at] for at in kept], [block.rows[at] for at in kept])


def _lines_of(email: str, block: Block) -> set[int]:
    texts = zip(block.lines, map(" ".join, block.rows), strict=True)
    return {line for line, text in texts if email in text.lower() and email in emails_in(text)}
