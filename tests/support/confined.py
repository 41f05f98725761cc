"""Keeps a test that makes up URLs and hosts from contacting or resolving any of them."""

import errno
import socket
from urllib.parse import urlsplit

_VENDORS = ("shopify.com", "brevo.com", "klaviyo.com", "snowflakecomputing.com")


def confine(monkeypatch, *urls):
    """From now on this process reaches only these servers. No other name is looked up."""
    servers = [parts for parts in map(urlsplit, urls) if parts.hostname]
    names = {parts.hostname for parts in servers}
    look_up, connect = socket.getaddrinfo, socket.socket.connect
    allowed = {
        found[4][:2]
        for parts in servers
        for found in look_up(parts.hostname, parts.port or 5432, type=socket.SOCK_STREAM)
    }

    def known_names_only(host, *arguments, **options):
        if host not in names:
            raise socket.gaierror(socket.EAI_NONAME, "The test is confined")
        return look_up(host, *arguments, **options)

    def known_servers_only(sock, address):
        # A Unix socket is the embedded database's: the address guard lets no tenant name a path.
        if sock.family != socket.AF_UNIX and address[:2] not in allowed:
            raise ConnectionRefusedError(errno.ECONNREFUSED, "The test is confined")
        return connect(sock, address)

    monkeypatch.setattr(socket, "getaddrinfo", known_names_only)
    monkeypatch.setattr(socket.socket, "connect", known_servers_only)
    monkeypatch.setattr(socket.socket, "connect_ex", known_servers_only)


def keep_from_vendors():
    """A test that forgot to point a connector at the sandbox fails before the vendor's name is looked up."""
    look_up = socket.getaddrinfo

    def not_a_vendor(host, *arguments, **options):
        name = host.decode() if isinstance(host, bytes) else host or ""
        assert not name.endswith(_VENDORS), f"A test tried to reach {name}."
        return look_up(host, *arguments, **options)

    socket.getaddrinfo = not_a_vendor
