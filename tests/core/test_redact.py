import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from app.core.redact import scrub


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("Contact test.user+tag@example.com exists.", "Contact [email] exists."),
        ("tést@exämple.com is invalid", "[email] is invalid"),
        ("GET /contacts/user%40example.com", "GET /contacts/[email]"),
        ("user\0@example.com\ud800", "[email]"),
        ("SMS +1 (202) 555-0100 is taken", "SMS [number] is taken"),
        ("SMS 12025550100, or 202.555.0100.", "SMS [number], or [number]."),
        ("key shpat_abc123 or xkeysib-abc-DEF", "key [secret] or [secret]"),
        ("Authorization: Bearer abc.1", "Authorization: Bearer [secret]"),
        ('{"password": "two words"}', '{"password": [secret]}'),
        ("/x?access_token=abc&page=2", "/x?access_token=[secret]&page=2"),
        ("postgres://user:p@ss@db.example.com/x", "postgres://[secret]@db.example.com/x"),
        ("bad " + "a1" * 20, "bad [secret]"),
        ("two\n  lines", "two lines"),
    ],
)
def test_personal_data_and_secrets_are_removed(text, expected):
    assert scrub(text) == expected


@pytest.mark.parametrize(
    "text",
    [
        "List 7 is gone (HTTP 404) since 2026-10-01 12:30:00",
        "gid://shopify/Customer/7234567890123",
        "run 123e4567-e89b-12d3-a456-426614174000",
        "192.168.100.200:8000 did not answer",
        "Invalid API key: check the token",
        "more than 33,554,432 bytes",
    ],
)
def test_what_explains_an_error_stays(text):
    assert scrub(text) == text


def test_cutting_a_long_text_leaves_no_half_email():
    for padding in range(1980, 2000):
        assert "planted" not in scrub(" " * padding + "planted.user@example.com")


@settings(derandomize=True, max_examples=100, deadline=None)
@given(st.text(st.characters() | st.sampled_from("\0\ud800@+1 ")), st.integers(1, 500))
def test_any_text_becomes_short_and_storable(piece, times):
    scrubbed = scrub(piece * times)
    assert len(scrubbed) <= 500
    assert b"\0" not in scrubbed.encode()
