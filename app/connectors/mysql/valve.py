"""Keeps rows at the server until they are asked for.

The driver has no flow control: it would buffer up to 1 GB, and parse all of that at once.
"""

import asyncio
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any


class Valve(asyncio.BufferedProtocol):
    """Stands between a transport and its protocol. While open, it passes on one read a loop turn."""

    def __init__(self, transport: asyncio.Transport) -> None:
        self._transport = transport
        self._driver: Any = transport.get_protocol()
        self._is_open = False
        transport.set_protocol(self)

    @contextmanager
    def opened(self) -> Iterator[None]:
        self._is_open = True
        self._resume()
        try:
            yield
        finally:
            self._is_open = False
            self._pause()

    def buffer_updated(self, nbytes: int) -> None:
        self._driver.buffer_updated(nbytes)
        self._pause()
        # The driver's reader goes first, and closes the valve if it has enough.
        asyncio.get_running_loop().call_soon(self._resume)

    def _pause(self) -> None:
        if not self._transport.is_closing():
            self._transport.pause_reading()

    def _resume(self) -> None:
        if self._is_open and not self._transport.is_closing():
            self._transport.resume_reading()

    def get_buffer(self, sizehint: int) -> Any:
        return self._driver.get_buffer(sizehint)

    def eof_received(self) -> Any:
        return self._driver.eof_received()

    def connection_lost(self, exc: Exception | None) -> None:
        self._driver.connection_lost(exc)

    def pause_writing(self) -> None:
        self._driver.pause_writing()

    def resume_writing(self) -> None:
        self._driver.resume_writing()
