"""Decides which addresses a tenant's URLs and hosts may reach."""

import asyncio
import socket
from collections.abc import Iterable
from functools import lru_cache
from ipaddress import IPv4Address, IPv4Network, IPv6Address, IPv6Network, ip_address, ip_network

import httpx

Address = IPv4Address | IPv6Address

_LOOKUP_SECONDS = 10
_NAT64 = IPv6Network("64:ff9b::/96")
_GLOBAL_UNICAST = IPv6Network("2000::/3")
# Not public, though some Python versions say so. The single address is Azure's host agent.
_SPECIAL = [
    ip_network(network)
    for network in ("192.0.0.0/24", "192.88.99.0/24", "168.63.129.16/32", "2001::/23", "3fff::/20")
]


class Refused(Exception):
    """A URL or host that may not be used. The message is fit to show to the tenant."""


class Unresolved(Refused):
    """The name has no address now. Unlike other refusals, this one may pass."""


class Guard:
    def __init__(self, allow_networks: Iterable[str | IPv4Network | IPv6Network] = ()) -> None:
        self._allowed = [ip_network(network, strict=False) for network in allow_networks]

    def check_address(self, ip: str | Address, *, plain_http: bool = False) -> None:
        # Messages leave the address out: it would tell a tenant what an internal name resolves to.
        try:
            given = ip_address(ip)
        except ValueError:
            raise Refused("The address is not a valid IP address.") from None
        address = _carried_ipv4(given) or given
        if any(given in network or address in network for network in self._allowed):
            return
        if not _is_public(address):
            raise Refused(
                "The host has a private, loopback or reserved address. Use a public one, "
                "or ask the operator to add its network to SYNCWARD_ALLOW_NETWORKS."
            )
        if plain_http:
            raise Refused("Plain HTTP is only allowed to networks in SYNCWARD_ALLOW_NETWORKS. Use https://.")

    async def resolve(self, host: str, port: int, *, plain_http: bool = False) -> list[str]:
        """The host's permitted addresses, at least one. Connect to these, never to the name again."""
        permitted, refusals = [], []
        for address in await _look_up(host, port):
            try:
                self.check_address(address, plain_http=plain_http)
                permitted.append(address)
            except Refused as refusal:
                refusals.append(refusal)
        if not permitted:
            raise refusals[0]
        return permitted

    async def check_url(self, url: str) -> None:
        parsed = parse_url(url)
        plain_http = parsed.scheme == "http"
        port = parsed.port or (80 if plain_http else 443)
        await self.resolve(parsed.raw_host.decode("ascii"), port, plain_http=plain_http)


@lru_cache(maxsize=256)
def parse_url(url: str) -> httpx.URL:
    """A tenant's URL, refused unless it is HTTP or HTTPS with a host and without credentials."""
    try:
        parsed = httpx.URL(url)
        host = parsed.host
    except (httpx.InvalidURL, ValueError):
        raise Refused("The URL is not valid. It should look like https://example.com/path.") from None
    if parsed.scheme not in ("http", "https") or not host:
        raise Refused("The URL must start with https:// and name a host.")
    if parsed.userinfo:
        raise Refused("The URL must not hold a user name or password. Put credentials in a header.")
    if parsed.port is not None and not 0 < parsed.port < 65536:
        raise Refused("The URL's port must be between 1 and 65535.")
    return parsed


async def _look_up(host: str, port: int) -> list[str]:
    try:
        return [str(ip_address(host))]
    except ValueError:
        pass
    if not host or not host.isprintable() or any(character in host for character in "/\\@,:% "):
        raise Refused("The host must be one DNS name or IP address, with no scheme, port or path.")
    try:
        async with asyncio.timeout(_LOOKUP_SECONDS):
            found = await asyncio.get_running_loop().getaddrinfo(host, port, type=socket.SOCK_STREAM)
    except (OSError, ValueError):
        raise Unresolved("The host's name could not be resolved. Check its spelling.") from None
    return list(dict.fromkeys(str(info[4][0]) for info in found))


def _carried_ipv4(address: Address) -> IPv4Address | None:
    if isinstance(address, IPv4Address):
        return None
    if address in _NAT64:
        return IPv4Address(address.packed[-4:])
    return address.ipv4_mapped or address.sixtofour


def _is_public(address: Address) -> bool:
    if address.version == 6 and address not in _GLOBAL_UNICAST:
        return False
    return address.is_global and not address.is_multicast and not any(address in net for net in _SPECIAL)
