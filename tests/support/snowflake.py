"""Snowflake, played by fakesnow inside this process. The real driver's `connect` is never called."""

import sys
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cache, partial
from importlib import import_module
from typing import Any
from unittest import mock

import pytest
from cryptography.hazmat.primitives.asymmetric import rsa
from cryptography.hazmat.primitives.serialization import Encoding, NoEncryption, PrivateFormat

DRIVER = "snowflake.connector"
# Every test run loads this module first. Only the fixture, which fakes it, lets the driver be imported.
sys.modules[DRIVER] = None
CONFIG = {"account": "example-account", "user": "reader", "warehouse": "small", "database": "shop"}


@cache
def private_key():
    key = rsa.generate_private_key(65537, 2048)
    return key.private_bytes(Encoding.PEM, PrivateFormat.PKCS8, NoEncryption()).decode()


@cache
def _imported():
    del sys.modules[DRIVER]
    try:
        return import_module(DRIVER), import_module("fakesnow")
    finally:
        sys.modules[DRIVER] = None


@dataclass(frozen=True)
class FakeSnowflake:
    config: dict
    secret: dict
    # Stands in for the driver's function, and records its calls.
    connect: mock.MagicMock
    owner: Any

    def run(self, script):
        return self.owner.execute_string(script)[-1].fetchall()


@contextmanager
def _visible(driver):
    sys.modules[DRIVER] = driver
    try:
        yield
    finally:
        sys.modules[DRIVER] = None


@pytest.fixture
def snowflake():
    driver, fakesnow = _imported()
    with _visible(driver), fakesnow.patch():
        # A real session starts in the schema PUBLIC, and fakesnow's in none.
        driver.connect.side_effect = partial(driver.connect.side_effect, schema="PUBLIC")
        owner = driver.connect(database=CONFIG["database"])
        yield FakeSnowflake(CONFIG, {"private_key": private_key()}, driver.connect, owner)
