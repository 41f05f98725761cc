import socket


def reserved_port():
    """For a server that cannot report its own port.

    The port is left in TIME_WAIT. For a minute the system gives it to nobody else, and a server can bind it.
    """
    with socket.create_server(("127.0.0.1", 0)) as listener, socket.create_connection(listener.getsockname()):
        listener.accept()[0].close()
        return listener.getsockname()[1]
