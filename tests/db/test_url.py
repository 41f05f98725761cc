import pytest

from app.core.errors import StartupError
from app.db.url import dsn


@pytest.mark.parametrize(
    ("given", "expected"),
    [
        ("postgres://u:p@h:5432/d\n", "u:p@h:5432/d"),
        ("postgresql+asyncpg://u:p%2F@[::1]:5/d?ssl=true", "u:p%2F@[::1]:5/d?sslmode=require"),
        ("postgresql://u:p@ss@h/d", "u:p%40ss@h/d"),
        ("postgresql://h/d?sslmode=verify-full&channel_binding=require", "h/d?sslmode=verify-full"),
        ("postgresql://h/d?channel_binding=require", "h/d?sslmode=require"),
        ("postgresql://h/d?pgbouncer=true&options=-c%20a%3Db", "h/d?options=-c%20a%3Db"),
        ("postgresql://a:1,b:2/d", "a:1,b:2/d"),
        ("postgresql:///d?host=/run/x", "/d?host=%2Frun%2Fx"),
    ],
)
def test_a_hosts_url_becomes_a_dsn(given, expected):
    assert dsn(given) == f"postgresql://{expected}"
    assert dsn(dsn(given)) == dsn(given)


@pytest.mark.parametrize(
    "url",
    [
        "planted",
        "mysql://u:planted@h/d",
        "postgres://u:planted@h:port/d",
        "postgres://u:planted/x@h/d",
        "postgres://u:planted#x@h/d",
        "postgres://u:planted?x@h/d",
        "postgres://u:planted[@h/d",
        "postgres://u:planted@h/d?sslmode=maybe",
    ],
)
def test_a_bad_url_is_explained_without_its_password(url):
    with pytest.raises(StartupError, match="DATABASE_URL") as caught:
        dsn(url)
    assert "planted" not in str(caught.value)
