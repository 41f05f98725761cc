"""What users' databases hold and their endpoints have seen. A change here needs a migration.

Each test compares with one literal, so a failure prints the value to paste if the change is meant.
The formats of wrapped keys and sealed values are pinned in tests/core/test_crypto.py.
"""

from datetime import UTC, date, datetime
from decimal import Decimal
from uuid import UUID

from msgspec import msgpack

from app.connectors.shopify.reading.cursor import Cursor
from app.contract import Channel, Consent, Destination, Former, Record, Write, to_json
from app.core.crypto import Vault
from app.engine.ledger.keys import Keys
from app.engine.ledger.reserve import Reserved
from app.engine.ledger.rows import Doubt, Row
from app.engine.run.batch import Position
from app.engine.run.decide import Decider
from app.engine.run.plan import Plan
from app.kit.sql import cursor as sql
from app.rules.digest import digest
from app.rules.rule import Rule
from tests.support.hooks import push, push_connection
from tests.support.shops import to_receiver

VAULT = Vault(bytes(range(32)))
KEYS = Keys(VAULT, 7, UUID(int=1), "shop/1")
EMAIL = "a@example.com"


def test_ledger_keys():
    ids = ["42", "12345678", "123456789", EMAIL]
    assert [KEYS.key(each).hex() for each in ids] == [
        "000000000007003432",
        "000000000007003132333435363738",
        "0000000000070197f057316dd257b570c65df6de43ab94db15509941155a2279",
        "000000000007016a9dec1d657cc94d9a399c431d03de5d2c143cae582ac56057a4ab8f74",
    ]
    assert [KEYS.record_id(KEYS.key(each)) for each in ids] == ids


def test_email_hashes():
    assert KEYS.email_hash(EMAIL) == KEYS.email_hash(" A@Example.COM ") == -8382187994227105839


def test_numbers_in_a_ledger_row():
    assert (Channel.EMAIL, Channel.SMS, Doubt.LINGERS, Doubt.REPAIR) == (1, 2, 1, 2)


def test_the_spelling_of_a_payload():
    data = {
        "text": 'é"\n',
        "money": Decimal("1.50"),
        "float": 0.1,
        "at": datetime(2026, 1, 2, 3, 4, 5, tzinfo=UTC),
        "day": date(2026, 1, 2),
        "nested": {"b": None, "a": [True, 1]},
    }
    assert to_json(data).decode() == (
        '{"at":"2026-01-02T03:04:05Z","day":"2026-01-02","float":0.1,"money":"1.50",'
        '"nested":{"a":[true,1],"b":null},"text":"é\\"\\n"}'
    )


class Audience(Destination):
    audience = True

    async def write(self, writes):
        raise NotImplementedError


def test_digests_and_delivery_keys():
    decider = Decider(KEYS, VAULT, Audience(), None, thorough=False)
    decider.version = 1_800_000_000_000
    record, data, key = Record("42", {"email": EMAIL}), {"email": EMAIL}, KEYS.key("42")
    upsert = Plan(record, "delivered", None, data, (EMAIL,), to_json(data), Consent(Channel.EMAIL))
    withdraw = Plan(record, "withdrawn", addresses=(EMAIL,), consent=Consent(withdrawn=Channel.EMAIL))
    first = decider.decide(upsert, key, None)
    steps = [first, *(decider.decide(plan, key, first.goal) for plan in (withdraw, Plan(record, "removed")))]
    assert {step.write.op: (step.goal.digest, step.write.key) for step in steps} == {
        "upsert": (-7364405886002219698, "6c9a1d185c7cc2926d06609a313a3e38"),
        "withdraw": (7056044478932408108, "1fec6e7379fe5f8b56fe04a870160704"),
        "remove": (2192838923210832219, "e6f2ab94b5d75e2b3184b55fe0dcb870"),
    }
    assert VAULT.open(first.goal.addresses) == b'["a@example.com"]'


def test_a_sealed_reservation_still_opens():
    sealed = bytes.fromhex(
        "01c12209388327b93d225c56bd37873b3834dad04dcd131701835a14340888383b5e4ba85f8b08a2d9f9c85b2776da6a"
        "af32fdc49781462d762dac93c6077cdc75f1f239daba6d331ccfcb622574c82833c42398ef713d2fe7b03f0bfc205713"
        "8e6c422635a355c5b367be3e0e249632bfadbc2579a99989ee445a9e35399d2e56755c567cdb3a919af36887e8fbcf95"
        "cb5add0938e70b1113b357e5f6658ca7dab9e3fea05d619748d4b9fca0c6edb080e5149fa2c055fa073720abedf2a7cc"
        "1039a2dca2231ec3928c1f146bc8212bad306d80009e2483daa16c9d7b6d80fd946dc6de2b0910563dfeb1e0c3b4de5f"
        "94ec5e284b21fab133054b"
    )
    assert msgpack.decode(VAULT.open(sealed), type=Reserved) == reservation()


def reservation():
    """To make the bytes anew: `VAULT.seal(msgpack.encode(reservation())).hex()`."""
    goal = Row(
        key=b"key",
        state="delivered",
        reason="note",
        digest=-5,
        version=6,
        at_destination=True,
        consent=1,
        doubt=2,
        tries=3,
        email_hash=8,
        addresses=b"sealed",
        deleted=False,
    )
    write = Write(
        key="k",
        id="42",
        version=6,
        op="upsert",
        data={"n": 1},
        body=b'{"n":1}',
        addresses=(EMAIL,),
        former=(Former("b@example.com", in_account=True),),
        held=True,
        history=True,
        block=Channel.SMS,
        renewed=Channel.EMAIL,
        granted=Channel.EMAIL,
    )
    return Reserved([goal], [write])


def test_a_stored_position_of_a_run_still_reads():
    position = Position("cursor", "short", "restart", "proven", "ended", "taken", "first_load")
    assert all(getattr(position, name) == name for name in position[:7])


def test_a_shopify_cursor():
    stored = {
        "start": 1,
        "end": 2,
        "rewind": 3,
        "after": "p",
        "read": 4,
        "count": 5,
        "repeats": 6,
        "witness": "7",
    }
    assert Cursor(**stored).dump() == stored


def test_a_postgres_cursor():
    assert sql.Position("hash", sql.Start("5")).dump() == {
        "query": "hash",
        "start": {"floor": "5", "ties": None, "waiting": None},
        "after": None,
        "read": 0,
        "then": None,
    }


async def test_a_cursor_as_a_run_stores_it(stack):
    source = {"connection_id": await push_connection(stack), "key": "id"}
    await push(stack, source["connection_id"], [{"id": 1}, {"id": 2}])
    sync, _ = await to_receiver(stack, source=source, mapping={"id": "id"})
    await stack.run(sync)
    vault = await stack.rt.vault(UUID(stack.workspace_id))
    sealed = await stack.rt.db.pool.fetchval("SELECT position FROM cursors WHERE lane = 'manual'")
    assert vault.open_json(sealed) == {"after": 2}


def test_rule_digests():
    """A new field of `Rule`, even with a default, would break every publication."""
    least = {
        "source": {"connection_id": UUID(int=1), "stream": "customers"},
        "destination": {"connection_id": UUID(int=2), "object": "contacts", "list_id": 7},
    }
    most = least | {
        "filter": "orders_count > 0",
        "mapping": {"email": "email", "PRÉNOM": "first_name"},
        "consent": "true",
        "limits": {"max_writes": 10, "max_calls": 5},
    }
    assert [digest(Rule.model_validate(rule), "shop/1", "brevo/2") for rule in (least, most)] == [
        "2404cb9f7427533c72c20829b68971b56ccc911ccc7703b60ce1ec4ed7f82805",
        "a412f505589b2c0ecc29a8c7f51d8a9a4804f575067b7c49bf32ff4592f37fec",
    ]
