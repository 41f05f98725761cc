"""Why a command stops, and its exit status."""

from enum import IntEnum


class Exit(IntEnum):
    BAD_NEWS = 1
    REFUSED = 2
    UNAVAILABLE = 3
    UNFINISHED = 4


class Failure(Exception):
    def __init__(self, code: str, *lines: str, status: Exit = Exit.REFUSED) -> None:
        super().__init__(*lines)
        self.code, self.lines, self.status = code, lines, status
