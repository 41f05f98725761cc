"""Envelope encryption: SECRET_KEY wraps one key per workspace, and that key does all the rest.

Rotating SECRET_KEY therefore rewraps keys and changes no sealed value, digest or delivery key.
A blob is a format byte, a 12-byte nonce, and AES-256-GCM's ciphertext and tag.
"""

import os
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from functools import partial
from hashlib import blake2b
from typing import Any

import orjson
from cryptography.exceptions import InvalidTag
from cryptography.hazmat.primitives.ciphers.aead import AESGCM
from cryptography.hazmat.primitives.hashes import SHA256
from cryptography.hazmat.primitives.kdf.hkdf import HKDF
from siphashc import siphash

_FORMAT = b"\x01"
_NONCE_BYTES = 12
_HEADER_BYTES = len(_FORMAT) + _NONCE_BYTES
# Taken from a short hash, so that it fits PostgreSQL's bigint.
TO_BIGINT = 2**63

_unused_nonces: list[bytes] = []
# Two processes must never use the same one.
os.register_at_fork(after_in_child=_unused_nonces.clear)


class WrongKey(Exception):
    def __init__(self, message: str = "The value was encrypted under another key, or is damaged.") -> None:
        super().__init__(message)


def new_key() -> bytes:
    return os.urandom(32)


def fingerprint(secret_key: str) -> str:
    """Tells secret keys apart, and may be shown."""
    return _derive(os.fsencode(secret_key), "fingerprint")[:4].hex()


class Keyring:
    """Wraps under the current secret key, and unwraps under it or any previous one.

    `reread` is asked for more keys when none fits, since a generated key is rotated under running processes.
    """

    def __init__(
        self, secret_key: str, previous: Sequence[str] = (), reread: Callable[[], Sequence[str]] = tuple
    ) -> None:
        self._ciphers = [_wrapper(secret) for secret in (secret_key, *previous)]
        self._reread = reread

    def wrap(self, key: bytes, like: bytes | None = None) -> bytes:
        """Given `like`, under the secret key that wrapped it."""
        return _encrypt(self._ciphers[0] if like is None else self._open(like)[0], key)

    def unwrap(self, blob: bytes) -> bytes:
        return self._open(blob)[1]

    def _open(self, blob: bytes) -> tuple[AESGCM, bytes]:
        for cipher in self._candidates():
            with suppress(WrongKey):
                return cipher, _decrypt(cipher, blob)
        raise WrongKey

    def _candidates(self) -> Iterator[AESGCM]:
        yield from self._ciphers
        yield from map(_wrapper, self._reread())

    def is_current(self, blob: bytes) -> bool:
        try:
            _decrypt(self._ciphers[0], blob)
        except WrongKey:
            return False
        return True


class Vault:
    """One workspace's encryption and keyed hashes."""

    def __init__(self, key: bytes) -> None:
        self._key = key
        self._cipher = AESGCM(_derive(key, "seal"))

    def seal(self, data: bytes) -> bytes:
        return _encrypt(self._cipher, data)

    def open(self, blob: bytes) -> bytes:
        return _decrypt(self._cipher, blob)

    def seal_json(self, value: Any) -> bytes:
        return self.seal(orjson.dumps(value))

    def open_json(self, blob: bytes) -> Any:
        return orjson.loads(self.open(blob))

    def hasher(self, purpose: str) -> Callable[[bytes], bytes]:
        """A 16-byte keyed hash, unrelated to that of any other purpose. Keep it for many calls."""
        start = blake2b(key=_derive(self._key, f"hash/{purpose}"), digest_size=16).copy

        def digest(data: bytes) -> bytes:
            state = start()
            state.update(data)
            return state.digest()

        return digest

    def short_hasher(self, purpose: str) -> Callable[[bytes], int]:
        """The same in 64 bits, by SipHash-2-4, which is several times faster."""
        return partial(siphash, _derive(self._key, f"short-hash/{purpose}")[:16])


def _wrapper(secret_key: str) -> AESGCM:
    return AESGCM(_derive(os.fsencode(secret_key), "wrap"))


def _derive(key: bytes, label: str) -> bytes:
    return HKDF(SHA256(), length=32, salt=None, info=f"syncward/{label}".encode()).derive(key)


def _nonce() -> bytes:
    """Drawn many at a time. `os.urandom` lets go of the GIL and takes it straight back, and a thread that
    does so for every record keeps the event loop from ever getting its turn.
    """
    try:
        return _unused_nonces.pop()
    except IndexError:
        drawn = os.urandom(1000 * _NONCE_BYTES)
        first, *rest = (drawn[at : at + _NONCE_BYTES] for at in range(0, len(drawn), _NONCE_BYTES))
        _unused_nonces.extend(rest)
        return first


def _encrypt(cipher: AESGCM, data: bytes) -> bytes:
    nonce = _nonce()
    return _FORMAT + nonce + cipher.encrypt(nonce, data, _FORMAT)


def _decrypt(cipher: AESGCM, blob: bytes) -> bytes:
    if len(blob) < _HEADER_BYTES or blob[:1] != _FORMAT:
        raise WrongKey
    try:
        return cipher.decrypt(blob[1:_HEADER_BYTES], memoryview(blob)[_HEADER_BYTES:], _FORMAT)
    except InvalidTag:
        raise WrongKey from None
