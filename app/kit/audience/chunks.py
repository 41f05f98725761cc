"""Addresses in groups that fit a look-up's URL."""

from collections.abc import Iterable, Iterator
from urllib.parse import quote

# Servers commonly refuse a request line of 8 KB.
_URL_BYTES = 7000


def url_sized(addresses: Iterable[str], most: int) -> Iterator[list[str]]:
    chunk, size = list[str](), 0
    for address in addresses:
        length = len(quote(f'"{address}",'))
        if len(chunk) == most or size + length > _URL_BYTES:
            yield chunk
            chunk, size = [], 0
        chunk.append(address)
        size += length
    if chunk:
        yield chunk
