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
# One-byte code pages cannot be told apart on a few names, so any other than Windows-1252 must be named.
_ENCODINGS = ("utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32", "cp1252")
_NOT_ASCII = re.compile(rb"[\x00-\x7f]?[\x80-\xff]+[\x00-\x7f]?")
# As Windows-1252 it would be garbled without a word.
_UTF8_LETTER = re.compile(rb"[a-z][\xc3-\xc5][\x80-\xbf]")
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
        self._rest = b""
        self._has_lines = False

    def write(self, chunk: bytes) -> None:
        self._file.write(self._encryptor.update(chunk))
        self._head += chunk[: _SAMPLE_BYTES - len(self._head)]
        self._has_lines = self._has_lines or b"\n" in chunk or b"\r" in chunk
        if len(self._rest) < _SAMPLE_BYTES and not chunk.isascii():
            # Plain ASCII says nothing of the encoding, so past the head only other bytes are kept.
            self._rest += b"".join(_NOT_ASCII.findall(chunk))[:_SAMPLE_BYTES]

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
        sample = self._rest if self._head.isascii() and b"\0" not in self._head else self._head
        found = chardet.detect(sample, include_encodings=_ENCODINGS)["encoding"]
        # None means binary, and reading it then names the line of the first byte that is no text.
        found = codecs.lookup(found or "utf-8").name
        if found == "cp1252" and _UTF8_LETTER.search(sample):
            raise refusal("The file mixes UTF-8 with another encoding. Save all of it as UTF-8 CSV.")
        return found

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
