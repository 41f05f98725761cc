"""Addresses in groups that fit a look-up's URL."""

from collections.abc import Iterable, Iterator
from urllib.parse import quote

from app.kit.chunks import chunked

# Servers commonly refuse a request line of 8 KB.
_URL_BYTES = 7000


def url_sized(addresses: Iterable[str], most: int) -> Iterator[list[str]]:
    return chunked(addresses, lambda address: len(quote(f'"{address}",')), _URL_BYTES, most)
