"""What a process builds once, and the suite would otherwise build for each test. None of it holds data."""

import os
import sys
from functools import cache

import httpx

_routers = {}
_create_ssl_context = httpx.create_ssl_context


class _AcrossEngines(dict):
    """SQLAlchemy's key for a compiled statement begins with its engine's dialect, and ours are all alike."""

    def get(self, key, default=None):
        return super().get(key[1:], default)

    def __setitem__(self, key, compiled):
        super().__setitem__(key[1:], compiled)


_statements = _AcrossEngines()


def reuse_statements(engine):
    engine.update_execution_options(compiled_cache=_statements)


def reuse_routes(app):
    """FastAPI analyses a route when it is first called. State and middleware stay the application's own."""
    app.router = _routers.setdefault(app.state.rt.settings.role, app.router)


@cache
def _default_context(*_locations):
    return _create_ssl_context()


def _ssl_context(**options):
    if options:
        return _create_ssl_context(**options)
    return _default_context(os.getenv("SSL_CERT_FILE"), os.getenv("SSL_CERT_DIR"))


def reuse_imports_and_authorities():
    httpx.create_ssl_context = _ssl_context
    # httpcore searches the whole path for this optional package several times in each request.
    sys.modules.setdefault("sniffio", None)
