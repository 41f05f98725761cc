"""Takes one mechanism out of a temporary copy of the source, to show that the checker then fails."""

import json
import shutil
import subprocess
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from itertools import product
from pathlib import Path

from chaos.measure import Measure

ROOT = Path(__file__).parents[1]


@dataclass(frozen=True)
class Mutation:
    # The kind of finding that it must cause.
    breach: str
    path: str
    old: str
    new: str

    def apply(self, root: Path) -> None:
        text = (root / self.path).read_text()
        if text.count(self.old) != 1:
            raise LookupError(f"{self.path} no longer holds this exactly once: {self.old}")
        (root / self.path).write_text(text.replace(self.old, self.new))


MUTATIONS = {
    "lease": Mutation(
        "written without the lease",
        "app/engine/queue/lease.py",
        "r.id = $1 AND r.lease_token = $2 AND r.lease_until > clock()",
        "r.id = $1 AND $2::uuid IS NOT NULL",
    ),
    "reservation": Mutation(
        "unexplained repeat",
        "app/engine/run/writing/in_flight.py",
        "await deliver.reserve(self._ctx, batch)",
        "await self._ctx.run.lease.prove(self._ctx.ledger.pool); batch.reservation = self._ctx.run.sync_id",
    ),
    "cursor": Mutation(
        "passed over",
        "app/engine/run/runner.py",
        "await self._take(records, None if self._dry and position.ended else position)",
        "ctx.lane and await ctx.ledger.pool.execute('INSERT INTO cursors VALUES ($1, $2, $3) "
        "ON CONFLICT (sync_id, lane) DO UPDATE SET position = $3', "
        "run.sync_id, ctx.lane, ctx.ledger.vault.seal_json(position.cursor)); "
        "await self._take(records, None if ctx.lane else position)",
    ),
    "read-back": Mutation(
        "lost",
        "app/connectors/brevo/contacts/destination.py",
        "await self._bulk.resolve(handle, changes)",
        "from app.contract import DELIVERED\n        for change in changes:\n"
        "            change.outcome = DELIVERED",
    ),
    "consent": Mutation(
        "mailable without consent",
        "app/engine/run/plan.py",
        "    consent = self._program.consent(record)",
        "    consent = Consent(granted=Channel.EMAIL)",
    ),
    "publication": Mutation(
        "unpublished write",
        "app/engine/queue/lease.py",
        "OR (s.state = 'active' OR {_ONLY_OPT_OUTS}) AND s.version = r.version AS published",
        "OR true AS published",
    ),
    "fingerprint": Mutation(
        "passed over",
        "app/engine/ledger/commit.py",
        "*_STORED[1:],",
        "*(each for each in _STORED[1:] if each != 'fingerprint'),",
    ),
    "checksum": Mutation(
        "passed over",
        "app/engine/run/unchanged.py",
        "held == (stored.salt, stored.count, stored.fingerprints)",
        "held[0] == stored.salt",
    ),
    "unknown": Mutation(
        "blocked on a guess",
        "app/engine/run/consent.py",
        "no = own | declined & ~since_edit",
        "no = own | EMAIL & ~granted & ~since_edit",
    ),
    "ownership": Mutation(
        "yes lost",
        "app/kit/audience/ownership.py",
        "StoredBlock(True, self.now, open_calls=calls)",
        "StoredBlock(False, self.now, open_calls=calls)",
    ),
    "stopped": Mutation(
        "opt-out not carried",
        "app/engine/queue/opt_outs.py",
        'if sync["opt_outs_stopped"] or not behind:',
        "if True:",
    ),
    "approval": Mutation(
        "unapproved removal",
        "app/engine/run/guard.py",
        "        for kind, number in changes.items():",
        "        if await ledger.pool.fetchval(\"SELECT 1 FROM runs WHERE approved ? 'mass_change'\"):\n"
        "            return True\n"
        "        for kind, number in changes.items():",
    ),
}


def trial(name: str, seed: int) -> Measure:
    """The mutation's own round must pass on a plain copy of the source, and fail once that is mutated."""
    mutation = MUTATIONS[name]
    with tempfile.TemporaryDirectory(prefix="mutant-") as folder, ThreadPoolExecutor() as pool:
        copies = [Path(folder, "plain"), Path(folder, "mutated")]
        for copy, package in product(copies, ("app", "alembic", "chaos")):
            shutil.copytree(ROOT / package, copy / package)
        mutation.apply(copies[1])
        plain, mutated = pool.map(lambda copy: _findings(copy, name, seed), copies)
    if plain is None or mutated is None:
        return Measure(f"Mutation `{name}`", "the round did not finish", met=False)
    caught = mutated.get(mutation.breach, 0)
    result = f"{sum(plain.values())} findings without it, and {caught:,} of “{mutation.breach}” with it"
    return Measure(f"Mutation `{name}`", result, caught > 0 and not plain)


def _findings(copy: Path, name: str, seed: int) -> dict[str, int] | None:
    with tempfile.TemporaryDirectory(dir=copy) as logs:
        found = Path(logs, "found.json")
        arguments = ["--round", name, "--seed", str(seed), "--logs", logs, "--findings", str(found)]
        subprocess.run([sys.executable, "-m", "chaos", *arguments], cwd=copy, check=False)
        return dict(json.loads(found.read_text())) if found.exists() else None
