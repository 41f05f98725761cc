"""Ledger keys, digests and delivery keys, which are stored or sent and may never change; and fingerprints."""

from collections.abc import Iterable, Mapping
from functools import cached_property
from struct import Struct
from typing import Any
from uuid import UUID

from cryptography.hazmat.primitives.ciphers.aead import AESSIV
from msgspec import msgpack

from app import __version__
from app.contract import Json, to_json
from app.core.crypto import TO_BIGINT, Vault
from app.db.erased import email_hasher

# A ledger key must fit in an index entry. A record with a longer id is parked under the start of it.
LONGEST_ID = 500
_PLAIN, _SEALED = b"\x00", b"\x01"
_LEDGER_BYTES = 6
# A number this short cannot be a phone number with its country code.
_PLAIN_DIGITS = 8
_signed_pair, _pair = Struct(">qq").pack, Struct(">QQ").pack
_pack = msgpack.Encoder().encode


def key_range(ledger_id: int) -> tuple[bytes, bytes]:
    """Every key of a ledger is at least the first and less than the second."""
    return ledger_id.to_bytes(_LEDGER_BYTES), (ledger_id + 1).to_bytes(_LEDGER_BYTES)


def ledger_of(key: bytes) -> int:
    return int.from_bytes(key[:_LEDGER_BYTES])


def id_part(key: bytes) -> bytes:
    """What a record's key is in every ledger of its workspace."""
    return key[_LEDGER_BYTES:]


class RowKeys:
    """A record's id can be an email, so it is stored under deterministic encryption.

    Small numbers are not, which keeps the rows of a table with serial ids side by side.
    """

    def __init__(self, vault: Vault, ledger_id: int) -> None:
        self._vault = vault
        prefix = ledger_id.to_bytes(_LEDGER_BYTES)
        self._plain, self._sealed = prefix + _PLAIN, prefix + _SEALED

    @cached_property
    def _cipher(self) -> AESSIV:
        derive = self._vault.hasher("record-id")
        return AESSIV(derive(b"mac") + derive(b"ctr"))

    def key(self, record_id: str) -> bytes:
        raw = record_id.encode()
        if len(raw) <= _PLAIN_DIGITS and (raw.isdigit() or not raw):
            return self._plain + raw
        return self._sealed + self._cipher.encrypt(record_id[: LONGEST_ID + 1].encode(), None)

    def is_own(self, key: bytes) -> bool:
        return key.startswith((self._plain, self._sealed))

    def record_id(self, key: bytes) -> str:
        rest = key[_LEDGER_BYTES + 1 :]
        return (rest if key.startswith(self._plain) else self._cipher.decrypt(rest, None)).decode()


class Keys(RowKeys):
    """All that one publication derives."""

    def __init__(self, vault: Vault, ledger_id: int, sync_id: UUID, source_identity: str) -> None:
        super().__init__(vault, ledger_id)
        self.sync_id = sync_id
        self.email_hash = email_hasher(vault)
        self._payload = vault.short_hasher(f"payload/{sync_id}")
        self._front, self._back = (
            vault.short_hasher(f"delivery/{half}/{sync_id}/{source_identity}") for half in (1, 2)
        )

    def digest(self, payload: bytes) -> int:
        return self._payload(payload) - TO_BIGINT

    def values_digest(self, values: Mapping[str, Json]) -> int:
        """Of what an audience should show of a record."""
        return self.digest(to_json(values))

    def address_hash(self, address: str) -> int:
        """Of an address that is no email, such as a path. It is the same in each of a sync's ledgers."""
        return self.digest(b"a" + address.encode())

    def fingerprints(self, salt: str, layout: str, rows: Iterable[Any]) -> list[int]:
        """A row gives the same plan for as long as its layout, the rule and our own code are the same."""
        keyed = self._vault.short_hasher(f"fingerprint/{self.sync_id}/{salt}/{__version__}/{layout}")
        return [each - TO_BIGINT for each in map(keyed, map(_pack, rows))]

    def delivery_key(self, record_id: str, version: int, digest: int) -> str:
        """No cursor or position goes in: a record read again elsewhere derives the same key."""
        write = _signed_pair(version, digest) + record_id.encode()
        return _pair(self._front(write), self._back(write)).hex()
