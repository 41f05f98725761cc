"""Holds an upload until all of it has come, because its last line can decide its encoding."""

import codecs
import io
import os
import re
from typing import IO, Any

import chardet
from cryptography.hazmat.primitives.ciphers import Cipher, algorithms, modes

from app.connectors.csv.stored import refusal

_SAMPLE_BYTES = 64 * 1024
_ENCODINGS = [
    "utf-8",
    "utf-8-sig",
    "utf-16",
    "utf-16-le",
    "utf-16-be",
    "utf-32",
    "mac-roman",
    "gb18030",
    "big5",
]
_ENCODINGS += [f"cp{number}" for number in (932, 949, *range(1250, 1258))]
_FORM = re.compile(rb"--.*\r\ncontent-disposition: form-data", re.IGNORECASE)
_MARKUP = re.compile(rb'\s*(<(!doctype|html|\?xml)|(\[\s*)?\{\s*"[^"]*"\s*:)', re.IGNORECASE)
_BINARY = {
    b"PK\x03\x04": "an Excel workbook (XLSX) or another ZIP archive",
    b"\xd0\xcf\x11\xe0": "an Excel workbook (XLS)",
    b"\x1f\x8b": "a gzip archive",
    b"%PDF-": "a PDF document",
    b"PAR1\x15": "a Parquet file",
}

_HOW_TO_SEND = "Send the file's own bytes as the body: with curl, --data-binary @FILE."


class Spool:
    """Encrypts into `file` under a key that only this object ever has."""

    def __init__(self, file: IO[bytes]) -> None:
        self._file = file
        self._cipher = Cipher(algorithms.AES(os.urandom(32)), modes.CTR(os.urandom(16)))
        self._encryptor = self._cipher.encryptor()
        self._head = b""
        self._accented = b""
        self._has_lines = False

    def write(self, chunk: bytes) -> None:
        self._file.write(self._encryptor.update(chunk))
        self._head += chunk[: _SAMPLE_BYTES - len(self._head)]
        self._has_lines = self._has_lines or b"\n" in chunk or b"\r" in chunk
        if len(self._accented) < _SAMPLE_BYTES and not chunk.isascii():
            lines = [line for line in chunk.splitlines(keepends=True) if not line.isascii()]
            self._accented += b"".join(lines)[:_SAMPLE_BYTES]

    def refuse_other_formats(self) -> None:
        for start, kind in _BINARY.items():
            if self._head.startswith(start):
                raise refusal(f"This is {kind}, not a CSV file. Save it as CSV and upload that.")
        if _FORM.match(self._head):
            raise refusal(f"This is a multipart form. {_HOW_TO_SEND}")
        if _MARKUP.match(self._head):
            raise refusal(
                "This is JSON, XML or a web page, not a CSV file. Export it as CSV and upload that."
            )
        # curl's -d drops a file's line breaks, and without the @ it sends the file's name.
        if self._head and not self._has_lines:
            raise refusal(f"The body has no line break, so it holds no rows. {_HOW_TO_SEND}")

    def encoding(self) -> str:
        # The lines that can show it. ASCII lines cannot, and UTF-16 and UTF-32 have a NUL in each comma.
        sample = self._head if b"\0" in self._head else self._accented[:_SAMPLE_BYTES]
        return chardet.detect(sample, compat_names=False, include_encodings=_ENCODINGS)["encoding"] or "utf-8"

    def text(self, encoding: str) -> IO[str]:
        """From the start. Every line ends in a plain newline, and a byte that does not fit becomes a NUL."""
        self._file.seek(0)
        return io.TextIOWrapper(io.BufferedReader(_Decrypted(self._file, self._cipher)), encoding, _AS_NUL)


class _Decrypted(io.RawIOBase):
    def __init__(self, file: IO[bytes], cipher: Cipher[modes.CTR]) -> None:
        self._file = file
        self._decryptor = cipher.decryptor()

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        data = self._decryptor.update(self._file.read(len(buffer)))
        buffer[: len(data)] = data
        return len(data)


# A strict decoder fails a whole buffer ahead, where the line is not known yet.
_AS_NUL = "syncward.nul"
codecs.register_error(_AS_NUL, lambda error: ("\0", error.end))
