"""All that one attempt of a run works with, and how it is opened."""

from dataclasses import dataclass
from functools import cached_property

from app.contract import Channel, Destination, Source
from app.core.clock import Clock
from app.core.settings import Settings
from app.engine.claim import Claim
from app.engine.consent.memory import Consents
from app.engine.ledger.handle import Ledger
from app.engine.ledger.keys import Keys
from app.engine.publication import Publication, open_destination, open_source
from app.engine.queue.kinds import KINDS, Kind
from app.engine.run.consent import ConsentReader
from app.engine.run.decide import Decider
from app.engine.run.plan import Planner
from app.engine.supervisor import Supervisor
from app.rules.program import Program
from app.runtime import Runtime


@dataclass
class Context:
    settings: Settings
    clock: Clock
    run: Claim
    kind: Kind
    supervisor: Supervisor
    publication: Publication
    program: Program
    ledger: Ledger
    consents: Consents
    source: Source
    destination: Destination
    # Channels whose expression reads a field that has changed its type, so that its false means nothing.
    unreadable: Channel = Channel.NONE

    @cached_property
    def planner(self) -> Planner:
        only_noes = self.kind.writes == "opt_outs"
        return Planner(self.program, self.destination, only_noes=only_noes, unreadable=self.unreadable)

    @cached_property
    def decider(self) -> Decider:
        publication, settings, keys = self.publication, self.settings, self.ledger.keys
        began_at = publication.began_at
        decider = Decider(
            keys,
            self.ledger.vault,
            self.destination,
            # What happened between a backup and its restore may have been sent already.
            max(began_at, publication.restored_at or began_at).timestamp() if began_at else None,
            thorough=self.kind.thorough,
            only_noes=self.kind.writes == "opt_outs",
            consent=ConsentReader(keys, self.program.consent_fields, publication.consent_edits),
        )
        if not self.run.by_person:
            late = 2 * settings.request_timeout_seconds + settings.worker_timeout_seconds
            decider.late_milliseconds = round(late * 1000)
        return decider

    @cached_property
    def whole(self) -> bool:
        """The run reads everything in scope, so what it does not meet may have been deleted."""
        if self.run.record_limit is not None or self.source.events or self.kind.writes == "opt_outs":
            return False
        return self.kind.reads == "everything" or (
            self.kind.reads == "changes" and not self.source.incremental
        )

    @cached_property
    def fingerprint_salt(self) -> str | None:
        """All that a plan depends on besides its record. A run that reads only part of each has none."""
        if self.kind.writes == "opt_outs":
            return None
        return f"{self.publication.number}/{self.program.today if self.program.uses_today else ''}"

    @cached_property
    def lane(self) -> str | None:
        """The stored cursor that the run moves. Other runs have only their own position."""
        has_cursor = self.kind.reads == "changes" and self.source.incremental
        return self.run.kind if has_cursor and self.kind is KINDS[self.run.kind] else None


async def open_context(rt: Runtime, supervisor: Supervisor, publication: Publication, kind: Kind) -> Context:
    """`kind` is the run's own, or a narrower one that it has to fall back on."""
    run, rule, today = supervisor.run, publication.rule, rt.clock.now().date()
    vault = await rt.vault(run.workspace_id)
    program = publication.program(False, today)
    fields = program.opt_out_fields if kind.writes == "opt_outs" else program.fields
    source = await open_source(
        rt, publication.source, rule.source.options, fields, supervisor.before_source_call
    )
    destination = await open_destination(
        rt, publication.destination, rule.destination.options, supervisor.before_destination_call
    )
    keys = Keys(vault, publication.ledger_id, run.sync_id, publication.source.identity)
    ledger = Ledger(
        rt.db.pool, rt.db.by_key, vault, keys, run.lease, publication.ledger_id, run.sync_id, run.workspace_id
    )
    account = publication.account(destination.block_scope)
    consents = Consents(
        ledger, publication.number, account, publication.source.identity, publication.source_rows
    )
    destination.schema, destination.memory = publication.schema, consents
    destination.first_load = publication.first_load
    program = publication.program(source.has_consent, today)
    return Context(
        rt.settings,
        rt.clock,
        run,
        kind,
        supervisor,
        publication,
        program,
        ledger,
        consents,
        source,
        destination,
    )
