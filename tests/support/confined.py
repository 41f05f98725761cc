"""Keeps a test that makes up URLs and hosts from contacting or resolving any of them."""

import errno
import socket
from urllib.parse import urlsplit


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
