"""Drives the Brevo destination as the engine does, with no database."""

import itertools
import os
from contextlib import asynccontextmanager
from datetime import UTC, datetime, timedelta
from decimal import Decimal

import orjson

from app.connectors.brevo import CONNECTOR
from app.contract import Channel, Consent, Field, Former, Write, to_json
from app.kit.testing import linked
from app.kit.testing.memory import LocalMemory
from tests.support.brevo_spec import validate_requests

CUSTOMER = {
    "email": "text",
    "first_name": "text",
    "last_name": "text",
    "phone": "text",
    "vip": "boolean",
    "total_spent": "decimal",
    "created_at": "datetime",
    "tags": "list",
}
BOTH = Consent(granted=Channel.EMAIL | Channel.SMS)
_keys = itertools.count()


class Driver:
    def __init__(self, link, account):
        self.link, self.account = link, account
        self.list_id, self.memory = account.create_list(), LocalMemory()

    def restart(self):
        """A new attempt, as in another process."""
        self.destination = CONNECTOR.destination(self.link, self.options)
        self.destination.schema, self.destination.memory = self.schema, self.memory

    async def inspect(self, mapping=None, fields=CUSTOMER, source=None, **options):
        if options.get("object", "contacts") == "contacts":
            options = {"list_id": self.list_id} | options
        self.options, self.schema = CONNECTOR.destination_options(**options), None
        self.restart()
        described = [Field(name, kind) for name, kind in fields.items()]
        return await self.destination.inspect(mapping, described, source or {})

    async def publish(self, mapping=None, sample=(), **arguments):
        inspection = await self.inspect(mapping, **arguments)
        assert not [finding for finding in inspection.findings if finding.blocking]
        self.mapping = inspection.mapping
        self.schema, _ = await self.destination.review(inspection.schema, [self.mapped(r) for r in sample])
        self.restart()
        await self.destination.prepare()

    def mapped(self, record):
        return {name: record.get(field.partition(" | ")[0]) for name, field in self.mapping.items()}

    def shape(self, consent=BOTH, **record):
        return self.destination.shape(self.mapped(record), consent)

    def upsert(self, record, former=(), consent=BOTH, **flags):
        shaped = self.shape(consent, **record)
        body = to_json(shaped.data)
        assert orjson.loads(body) == shaped.data
        return _write("upsert", shaped.data, body, shaped.addresses, former, granted=consent.granted, **flags)

    def withdraw(self, email, former=(), block=Channel.EMAIL, **flags):
        return _write("withdraw", None, b"null", (email,), former, block=block, **flags)

    def remove(self, *former):
        return _write("remove", None, b"null", (), former, held=True)

    async def resolve(self, writes, restarting=False):
        while pending := [write for write in writes if write.outcome.state == "pending"]:
            outcome = pending[0].outcome
            await self.link.clock.sleep(outcome.check_in)
            if restarting:
                self.restart()
            await self.destination.resolve(orjson.loads(orjson.dumps(outcome.handle)), pending)

    async def deliver(self, *writes, restarting=False):
        """The writes' final states, after the engine's four rounds at most."""
        for _ in range(4):
            if todo := [w for w in writes if w.outcome is None or w.outcome.state == "in_doubt"]:
                await self.destination.write(todo)
                await self.resolve(todo, restarting)
        return [write.outcome.state for write in writes]

    def opt_out_before_call(self, email, calls):
        """They unsubscribe once so many calls have been made."""
        pace, made = self.link.pace, itertools.count()
        call = pace.call

        async def interrupted(quota):
            if next(made) == calls:
                self.account.unsubscribe(email)
            await call(quota)

        pace.call = interrupted

    def calls(self, route):
        return self.account.calls()["routes"].get(route, 0)


def _write(op, data, body, addresses, former, **flags):
    key = str(next(_keys))
    formers = tuple(Former(item) if isinstance(item, str) else item for item in former)
    return Write(key, key, 1, op, data, body, addresses, formers, **flags)


def people(count, start=0, **fields):
    return [
        {"email": f"person-{n}@example.com", "first_name": f"Person {n}"} | fields
        for n in range(start, start + count)
    ]


def order(number, **fields):
    placed = datetime(2020, 1, 1, tzinfo=UTC) + timedelta(hours=number)
    line = {"product_id": "7", "variant_id": "8", "quantity": 2, "price": Decimal("9.95")}
    record = {"id": str(number), "created_at": placed, "updated_at": placed, "status": "paid"}
    return (
        record | {"total": Decimal("19.90"), "email": f"buyer-{number}@example.com", "lines": [line]} | fields
    )


@asynccontextmanager
async def driving(sandbox, settings, clock):
    """On leaving, every request is checked against the OpenAPI file, where that is at hand."""
    account = sandbox.brevo.get("key")
    account.configure(unlimited=True, record_requests=True)
    async with linked(CONNECTOR, {}, {"api_key": "key"}, settings, clock) as link:
        yield Driver(link, account)
    for request in account.requests():
        assert request["method"] != "DELETE"
        assert not {"forceMerge", "ext_id"} & set(request["body"] or ())
    if os.environ.get("SYNCWARD_VENDOR_SPECS") and account.requests():
        validate_requests(account)
