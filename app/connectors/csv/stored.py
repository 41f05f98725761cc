"""A file as it is kept: blocks of rows whose cells are still text, and an `Upload` as its summary."""

from dataclasses import dataclass

import orjson

from app.contract import Invalid, Retry, Upload
from app.contract.store import Files, StoredFile
from app.contract.upload import UploadedColumn


@dataclass(frozen=True, slots=True)
class Block:
    # Where each row begins in the uploaded file.
    lines: list[int]
    rows: list[list[str]]


def refusal(cause: str, field: str = "file") -> Invalid:
    """`cause` names lines and columns, and never quotes a cell. `field` is the option that would help."""
    return Invalid("file_invalid", f"{cause} The connection's file was not changed.", field=field)


def summary_of(file: StoredFile) -> Upload:
    stored = file.summary["columns"]
    columns = [
        UploadedColumn(**{"undecided": one["type"] == "text" and not one["filled"]} | one) for one in stored
    ]
    return Upload(**file.summary | {"columns": columns})


async def load(files: Files, file: StoredFile, number: int) -> Block:
    data = await files.block(file.id, number)
    if data is None:
        raise Retry("source_unreadable", "The file was replaced while it was read. The new one is read next.")
    return Block(**orjson.loads(data))
