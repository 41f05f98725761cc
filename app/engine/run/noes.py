"""Where a record meets the account's stored noes: what they make it do, and what it tells them. Pure."""

from app.contract import Channel, Destination
from app.engine.consent.memory import Known
from app.engine.ledger.consent_state import ConsentState
from app.engine.ledger.keys import Keys
from app.engine.ledger.rows import Row
from app.engine.run.batch import Guarded, Heard, Send, Skip, Step
from app.engine.run.consent import EMAIL, NONE, SMS, Reading
from app.engine.run.plan import Plan


def asks_again(
    destination: Destination, plan: Plan, key: bytes, row: Row | None, reading: Reading, known: Known
) -> bool:
    """Whether what others said or did makes a write due, though the record may be the same."""
    standing = known.standing
    if plan.data is None:
        if EMAIL not in reading.meaning.no or (row and row.state == "pending"):
            return False
        # Its no was carried while the rule only unlisted, and the rule now blocks.
        only_unlisted = any(no.record == key and no.channel is EMAIL and not no.blocks for no in known.noes)
        wrote = EMAIL in reading.meaning.own or known.listed_under is not None
        return standing.listed or (
            destination.blocks and only_unlisted and wrote and EMAIL not in standing.blocks
        )
    if row is None or plan.consent is None:
        return False
    if reading.meaning.first_yes and (block := standing.blocks.get(EMAIL)) and not block.ours:
        # We saw the block before we first read this yes.
        reading.meaning = reading.meaning._replace(renewed=reading.meaning.renewed | EMAIL)
    if reading.answers or destination.owes(standing, plan.consent):
        return True
    return EMAIL not in standing.noes | standing.kept_out and any(
        (row.state == "refused" or no.this_sync) and no.answered_at.timestamp() * 1000 > row.version
        for no in known.noes
        if no.answered_at and no.channel is EMAIL and no.answered_by != key
    )


def hear(keys: Keys, step: Step, plan: Plan, reading: Reading, known: Known | None) -> None:
    """Add what the stored noes must learn from this record."""
    meaning = reading.meaning
    said = [no for no in known.noes if no.record == step.key and not no.answered_at] if known else []
    stored = Channel(sum({no.channel for no in said if no.blocks or no.channel not in meaning.block}))
    email_hash = keys.email_hash(plan.addresses[0]) if plan.addresses else None
    step.heard = Heard(email_hash, meaning.no & ~stored, meaning.own, reading.answers, reading.left)
    if isinstance(step, Skip) and reading.answers and not step.deferred:
        step.guarded = reversal(reading)


def reversal(reading: Reading) -> Guarded:
    email = any(answer.channel == EMAIL for answer in reading.answers)
    return Guarded("unblock" if email else "unblock_sms", reading.edited)


def blocks_at_once(destination: Destination, step: Step, reading: Reading, known: Known | None) -> Channel:
    """The channels to block now, in case the record's own write is not made or has to wait."""
    if isinstance(step, Send) and step.write.op == "withdraw":
        return NONE
    row = step.before
    block = reading.meaning.new & SMS if destination.blocks or (row and row.at_destination) else NONE
    if known and (there := known.standing.blocks.get(SMS)) and not (there.lifted or there.open_calls):
        block = NONE
    return block | EMAIL if step.guarded and row and ConsentState.of(row.consent).withdrawal_owed else block
