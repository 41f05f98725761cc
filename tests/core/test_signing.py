from datetime import UTC, datetime

import pytest
from standardwebhooks import Webhook

from app.core.signing import check_secret, new_secret, sign, verify

SECRET = new_secret()
NOW = datetime(2030, 1, 1, tzinfo=UTC)
HEADERS = sign(SECRET, "msg_1", NOW, b"\xff")


def test_a_receiver_with_the_standard_library_accepts_our_signature():
    assert Webhook(SECRET).verify(b"[1]", sign(SECRET, "msg_1", datetime.now(UTC), b"[1]")) == [1]


def test_one_good_signature_among_several_is_enough_in_any_header_case():
    headers = {name.title(): value for name, value in HEADERS.items()}
    headers["Webhook-Signature"] = "v1,old " + headers["Webhook-Signature"]
    assert verify(SECRET, headers, b"\xff", NOW)


@pytest.mark.parametrize(("offset", "valid"), [(-301, False), (-300, True), (300, True), (301, False)])
def test_a_signature_holds_for_five_minutes(offset, valid):
    assert verify(SECRET, HEADERS, b"\xff", NOW.timestamp() + offset) is valid


def test_another_body_secret_or_no_headers_fail():
    assert not verify(SECRET, HEADERS, b"other", NOW)
    assert not verify(new_secret(), HEADERS, b"\xff", NOW)
    assert not verify(SECRET, {}, b"\xff", NOW)


@pytest.mark.parametrize("name", HEADERS)
@pytest.mark.parametrize(
    "value", ["", "nan", "9" * 400, "é\ud800"], ids=["empty", "nan", "huge", "surrogate"]
)
def test_a_malformed_header_fails_without_raising(name, value):
    assert not verify(SECRET, HEADERS | {name: value}, b"\xff", NOW)


def test_only_a_usable_secret_can_be_saved():
    assert check_secret(SECRET) == SECRET
    for secret in ("", "whsec_", "whsec_YWJj", "not base64 at all, though long enough!"):
        with pytest.raises(ValueError, match="whsec_"):
            check_secret(secret)
