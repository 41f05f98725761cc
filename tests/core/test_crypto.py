import os

import pytest

from app.core.crypto import Keyring, Vault, WrongKey, new_key

KEY = bytes(range(32))
OLD, NEW = "a" * 32, "b" * 32

# Databases hold values like these. If one stops matching, an upgrade loses secrets or resends everything.
WRAPPED = bytes.fromhex(
    "0133a9c2c93b4ff60e80a25b98efca434d711fc862c3de7a25a3f2cfba7ccf"
    "4489e1c4a48e1b631f6635f3235553f58072c39f5fd18578fbc9d80e05bd"
)
SEALED = bytes.fromhex("0108af755ae1e75eeb6b12209ba9d6b13c31f5ba1e0694c8d2ce8906478fc9553e8031f0")
DIGEST = bytes.fromhex("c2eab232da55566778b0c845140dc244")


def test_stored_formats_never_change():
    assert Keyring(OLD).unwrap(WRAPPED) == KEY
    assert Vault(KEY).open_json(SEALED) == {"n": 1}
    assert Vault(KEY).hasher("digest")(b"record") == DIGEST


def test_rotation_rewraps_the_same_key():
    rotating = Keyring(NEW, previous=[OLD])
    assert not rotating.is_current(WRAPPED)
    rewrapped = rotating.wrap(rotating.unwrap(WRAPPED))
    assert rotating.is_current(rewrapped)
    assert Keyring(NEW).unwrap(rewrapped) == KEY
    with pytest.raises(WrongKey):
        Keyring(NEW).unwrap(WRAPPED)


def test_any_changed_or_missing_byte_is_refused():
    for at in range(len(SEALED)):
        for damaged in (SEALED[:at], SEALED[:at] + bytes([SEALED[at] ^ 1]) + SEALED[at + 1 :]):
            with pytest.raises(WrongKey):
                Vault(KEY).open(damaged)


def test_another_workspace_cannot_open_a_value():
    with pytest.raises(WrongKey):
        Vault(new_key()).open(SEALED)


def test_equal_values_seal_differently():
    vault = Vault(KEY)
    first, second = vault.seal(b""), vault.seal(b"")
    assert first != second
    assert vault.open(first) == vault.open(second) == b""


def test_a_hash_depends_on_workspace_and_purpose_but_not_on_earlier_calls():
    digest = Vault(KEY).hasher("digest")
    assert digest(b"earlier") != DIGEST
    assert digest(b"record") == DIGEST
    assert Vault(KEY).hasher("email")(b"record") != DIGEST
    assert Vault(new_key()).hasher("digest")(b"record") != DIGEST


def test_no_nonce_is_used_twice_by_a_process_or_its_child():
    vault = Vault(KEY)
    sealed = {vault.seal(b"") for _ in range(2500)}
    reading, writing = os.pipe()
    if (child := os.fork()) == 0:
        os.write(writing, vault.seal(b""))
        os._exit(0)
    sealed |= {vault.seal(b""), os.read(reading, 100)}
    os.waitpid(child, 0)
    os.close(reading)
    os.close(writing)
    assert len(sealed) == 2502
