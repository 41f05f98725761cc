"""Ledger keys, digests and delivery keys. All of these are stored or sent, so none may ever change."""

from functools import cached_property
from uuid import UUID

from cryptography.hazmat.primitives.ciphers.aead import AESSIV

from app.core.crypto import Vault
from app.db.erased import as_bigint, email_hasher

# A ledger key must fit in an index entry. A record with a longer id is parked under the start of it.
LONGEST_ID = 500
_PLAIN, _SEALED = b"\x00", b"\x01"
_LEDGER_BYTES = 6
# A number this short cannot be a phone number with its country code.
_PLAIN_DIGITS = 8


def key_range(ledger_id: int) -> tuple[bytes, bytes]:
    """Every key of a ledger is at least the first and less than the second."""
    return ledger_id.to_bytes(_LEDGER_BYTES), (ledger_id + 1).to_bytes(_LEDGER_BYTES)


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

    def record_id(self, key: bytes) -> str:
        rest = key[_LEDGER_BYTES + 1 :]
        return (rest if key.startswith(self._plain) else self._cipher.decrypt(rest, None)).decode()


class Keys(RowKeys):
    """All that one publication derives."""

    def __init__(self, vault: Vault, ledger_id: int, sync_id: UUID, source_identity: str) -> None:
        super().__init__(vault, ledger_id)
        self.email_hash = email_hasher(vault)
        self._payload = vault.hasher(f"payload/{sync_id}")
        self._delivery = vault.hasher(f"delivery/{sync_id}/{source_identity}")

    def digest(self, payload: bytes) -> int:
        return as_bigint(self._payload(payload))[0]

    def delivery_key(self, record_id: str, version: int, digest: int) -> str:
        """No cursor or position goes in: a record read again elsewhere derives the same key."""
        return self._delivery(f"{version}/{digest}/{record_id}".encode()).hex()
