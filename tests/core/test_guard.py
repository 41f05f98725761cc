"""Address checks only: nothing here opens a connection."""

from ipaddress import IPv6Address

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from app.core.guard import Guard, Refused


def permits(guard, address):
    try:
        guard.check_address(address)
    except Refused:
        return False
    return True


@pytest.mark.parametrize(
    "address",
    [
        *("0.0.0.0", "10.0.0.1", "127.0.0.1", "172.16.0.1", "192.168.0.1", "169.254.0.1", "100.64.0.1"),
        *("192.0.0.8", "198.18.0.1", "224.0.0.1", "240.0.0.1", "255.255.255.255"),
        *("::", "::1", "fe80::1%eth0", "fc00::1", "fec0::1", "ff0e::1", "2001::1", "2001:db8::1"),
        *("::10.0.0.1", "64:ff9b:1::a00:1", "not an address"),
    ],
)
def test_addresses_that_are_not_public_are_refused(address):
    assert not permits(Guard(), address)


@pytest.mark.parametrize("address", ["93.184.216.34", "172.32.0.1", "2606:2800::1", "64:ff9b::5db8:d822"])
def test_public_addresses_pass(address):
    assert permits(Guard(), address)


@settings(derandomize=True, max_examples=200, deadline=None)
@given(st.ip_addresses(v=4))
def test_an_address_wrapped_in_ipv6_is_judged_as_itself(address):
    guard = Guard(["10.0.0.0/8"])
    for wrapped in (
        f"::ffff:{address}",
        f"64:ff9b::{address}",
        IPv6Address(0x2002 << 112 | int(address) << 80),
    ):
        assert permits(guard, wrapped) == permits(guard, address)


async def test_an_allowed_network_opens_only_itself():
    guard = Guard(["10.1.0.0/16"])
    await guard.check_url("http://10.1.2.3/hook")
    with pytest.raises(Refused, match="ALLOW_NETWORKS"):
        await guard.check_url("https://10.2.2.3/hook")


@pytest.mark.parametrize(
    ("url", "cause"),
    [
        ("http://93.184.216.34/", "Plain HTTP"),
        ("https://user:pass@93.184.216.34/", "user name or password"),
        ("https://93.184.216.34:99999/", "port"),
        ("ftp://93.184.216.34/", "must start with"),
        ("https:///path", "name a host"),
        ("https://a\0b/", "not valid"),
        ("https://\ud800/", "not valid"),
        ("https://localhost/", "loopback"),
        ("https://2130706433/", "loopback"),
        ("https://[::ffff:127.0.0.1]/", "loopback"),
    ],
)
async def test_a_refused_url_gets_its_cause(url, cause):
    with pytest.raises(Refused, match=cause):
        await Guard().check_url(url)


@pytest.mark.parametrize("host", ["", "/some/socket", "@abstract", "a,b", "localhost\0x", "localhost:5432"])
async def test_a_host_is_never_a_socket_path_or_a_list(host):
    with pytest.raises(Refused, match="one DNS name"):
        await Guard(["0.0.0.0/0"]).resolve(host, 5432)


async def test_resolving_gives_only_permitted_addresses():
    assert await Guard(["127.0.0.0/8"]).resolve("localhost", 5432) == ["127.0.0.1"]
