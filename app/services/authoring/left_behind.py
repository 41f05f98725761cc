"""What preview says of the records that a new key, source or list would leave behind."""

from app.contract import Destination, Finding
from app.db.tables import Version
from app.engine.ledger import lookup
from app.rules.rule import Rule
from app.runtime import Runtime
from app.services.authoring import drafts
from app.services.authoring.drafts import Ends

_REMOVED = (
    "After the first whole read, those that the new rule does not deliver to the same place are removed, "
    "under the guard against mass changes. A plan counts them. To leave them there, publish with "
    '`leftovers: "keep"`.'
)
_KEPT = (
    "They stay at the former URL or account, which may be the same system under another name. To have "
    'them removed there, publish with `leftovers: "remove"`.'
)


async def findings(
    rt: Runtime, published: Version | None, draft: Rule, ends: Ends, destination: Destination
) -> list[Finding]:
    if published is None or published.events:
        return []
    source = drafts.options_of(rt, ends.source, "source", draft.source.options).place()
    place = drafts.options_of(rt, ends.destination, "destination", draft.destination.options).place()
    same_source = (ends.source.identity, source) == (published.source_identity, published.source_place)
    same_account = ends.destination.identity == published.destination_identity
    same_place = same_account and place == published.destination_place
    if same_source and same_place:
        return []
    if not (records := await lookup.count_delivered_by(rt.db.pool, published.sync_id)):
        return []
    if same_place and not destination.removes:
        fate = "They stay, since this rule deletes nothing."
    else:
        fate = _REMOVED if same_account else _KEPT
    if published.audience and not destination.audience:
        fate += " The sync will read no more opt-outs, so none reaches those who stay."
    message = f"The sync begins afresh, and has delivered {records:,} records so far. {fate}"
    return [Finding("leftovers", message, "rule.destination" if same_source else "rule.source")]
