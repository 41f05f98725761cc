"""What a round of the lab is made of."""

from collections.abc import Mapping
from dataclasses import dataclass, replace

# Every wait is shortened, so that a takeover needs seconds.
LEASE_SECONDS = 3
REQUEST_SECONDS = 3
_WORKER_SECONDS = 2
LATE_SECONDS = 2 * REQUEST_SECONDS + _WORKER_SECONDS
SETTINGS = {
    "lease_seconds": LEASE_SECONDS,
    "worker_timeout_seconds": _WORKER_SECONDS,
    "request_timeout_seconds": REQUEST_SECONDS,
    "database_timeout_seconds": 6,
    "retry_waits": "0.2,0.4,0.8,1.6",
    "min_interval_seconds": 1,
    "requests_per_minute": 1_000_000,
}


@dataclass(frozen=True)
class Spec:
    """One sync."""

    source: str
    destination: str
    records: int = 300
    # Its share of the round's changes.
    weight: float = 1
    # The share of its records that change each second besides.
    trickle: float = 0.01
    batch_size: int = 25
    concurrency: int = 2
    latency: float = 0.03
    # Its shop's edits move no timestamp, and only a webhook tells of them.
    webhooks: bool = False
    # The faults that edit a consent expression, or delete rows by the hundred, strike it.
    consent_edits: bool = False
    mass_removals: bool = False


@dataclass(frozen=True)
class Round:
    syncs: tuple[Spec, ...]
    # Of each kind of fault, how many in proportion.
    mix: Mapping[str, int]
    faults: int
    changes: int
    # The mean time between faults.
    gap: float = 0.4
    processes: int = 3
    tick_seconds: int = 4
    sweep_seconds: int = 60
    # Two more syncs, with the same people, on one account.
    sharing: tuple[Spec, ...] = ()


_SOURCES = ("customers", "orders", "products", "table", "snapshot", "csv", "push")
_EVERY_KIND = tuple(
    Spec(source, destination, 60 if source in ("orders", "products") else 300, weight=weight)
    for source in _SOURCES
    for destination in ("brevo", "http")
    for weight in [0.3 if source in ("orders", "products") else 1]
)
_BULK = Spec("table", "http", records=25_000, weight=80, batch_size=500, concurrency=4, latency=0.1)
_EVERY_FAULT = {
    "kill": 65,
    "freeze": 140,
    "terminate": 15,
    "database restart": 5,
    "database crash": 5,
    "cut connections": 45,
    "lost commit": 60,
    "silent connections": 10,
    "lost reply": 120,
    "late write": 100,
    "hanging call": 25,
    "5xx storm": 45,
    "429 storm": 45,
    "dropped rows": 50,
    "failed import": 15,
    "slow import": 15,
    "expired token": 40,
    "failed read": 30,
    "opt-out": 25,
    "edit": 20,
    "pause": 20,
    "cancel": 45,
    "manual run": 40,
    "resend": 20,
}
_HOOKED = tuple(Spec("customers", to, 100, weight=0.2, webhooks=True) for to in ("brevo", "http"))
_CURSORLESS = Spec("snapshot", "http", records=2000, weight=5, batch_size=100)
# Its first run lasts some seconds, so the first fault comes in the middle of it.
_LOAD = Spec("table", "http", records=3000, batch_size=25, latency=0.1)
_AIMED = {"processes": 2, "tick_seconds": 1, "sweep_seconds": 86400}
_SHRINKING = Spec("snapshot", "http", 450, weight=0.1, mass_removals=True)
_CARTS = Spec("checkouts", "brevo", 20, weight=0.05)
# What bad data, edits and people do to an account that two syncs share.
_CONSENT_FAULTS = {
    "null build": 2,
    "false build": 2,
    "bad expression": 2,
    "no while in draft": 1,
    "no while paused": 1,
    "no while held": 1,
    "reader's opt-out": 10,
    "staff deletion": 1,
}
_CRASHES = {
    "kill": 12,
    "freeze": 6,
    "terminate": 1,
    "database crash": 1,
    "cut connections": 4,
    "lost commit": 6,
}
_BAD_CALLS = {"lost reply": 20, "late write": 15, "hanging call": 3, "5xx storm": 3, "429 storm": 3}
_BAD_IMPORTS = {"dropped rows": 4, "failed import": 2, "slow import": 2}
_STEERING = {"edit": 1, "pause": 1, "cancel": 2, "manual run": 2}


def _sharing(vendor: str, people: int = 90) -> tuple[Spec, Spec]:
    return Spec("table", vendor, people, 0.1), Spec("snapshot", vendor, people, 0.1, consent_edits=True)


def _shared(vendor: str, people: int, mix: Mapping[str, int]) -> Round:
    mix = _CONSENT_FAULTS | _CRASHES | _BAD_CALLS | _STEERING | dict(mix)
    faults = sum(mix.values())
    return Round(
        (), mix, faults, 6 * people, 0.7, tick_seconds=2, sweep_seconds=30, sharing=_sharing(vendor, people)
    )


def _aimed_at_consent(*kinds: str) -> Round:
    return Round((), dict.fromkeys(kinds, 1), len(kinds), 20, gap=2, sharing=_sharing("brevo", 40), **_AIMED)


ROUNDS = {
    "full": Round(
        (*_EVERY_KIND, *_HOOKED, _CURSORLESS, _BULK, _BULK, _SHRINKING, _CARTS),
        _EVERY_FAULT | _CONSENT_FAULTS | {"mass removal": 2, "lost reply": 98},
        faults=1000,
        changes=1_000_000,
        gap=0.28,
        processes=4,
        sharing=_sharing("brevo"),
    ),
    "brevo": _shared("brevo", 150, _BAD_IMPORTS),
    "klaviyo": _shared("klaviyo", 150, _BAD_IMPORTS),
    "ghost": _shared("ghost", 50, {}),
    "checkouts": Round(
        (_CARTS,), _CRASHES | _BAD_CALLS | _STEERING, 80, 400, tick_seconds=1, sweep_seconds=15
    ),
    # The same without the bulk, for a quick look at another seed.
    "dense": Round((*_EVERY_KIND, *_HOOKED), _EVERY_FAULT, 200, 15_000, sweep_seconds=15),
    "short": Round(
        (
            replace(_HOOKED[0], weight=0.5),
            Spec("table", "http", 500, weight=10),
            Spec("snapshot", "http", 100),
        ),
        dict.fromkeys(("kill", "freeze", "lost commit", "lost reply", "late write", "429 storm", "edit"), 1),
        faults=7,
        changes=2000,
        gap=0.5,
        **_AIMED,
    ),
    # Each of these aims at one mechanism, and `--mutate` takes that mechanism out.
    "lease": Round((_LOAD,), {"freeze in a call": 1}, faults=3, changes=1000, **_AIMED),
    "reservation": Round((_LOAD,), {"kill in a call": 1}, faults=2, changes=500, **_AIMED),
    "cursor": Round((replace(_LOAD, source="push"),), {"kill in a call": 1}, 2, changes=500, **_AIMED),
    "read-back": Round((Spec("customers", "brevo", 2000),), {"dropped rows": 1}, 6, 4000, gap=1, **_AIMED),
    "consent": Round((Spec("customers", "brevo"),), {"lost reply": 1}, faults=2, changes=200, **_AIMED),
    "fingerprint": Round((Spec("snapshot", "http"),), {"lost reply": 1}, 8, changes=4000, gap=2, **_AIMED),
    "publication": Round((_LOAD,), {"edit": 1}, faults=3, changes=3000, gap=1, **_AIMED),
    "checksum": Round(
        (Spec("snapshot", "http", 6000, trickle=0, batch_size=100),), {"rollback": 1}, 1, 0, **_AIMED
    ),
    "unknown": _aimed_at_consent("null build"),
    "ownership": _aimed_at_consent("false build"),
    "stopped": _aimed_at_consent("no while paused"),
    "approval": Round((_SHRINKING,), {"mass removal": 1}, faults=1, changes=10, **_AIMED | {"processes": 3}),
}
