"""A plan keeps the keys of a few records as examples, and must forget them with their records."""

from collections.abc import Collection, Sequence
from uuid import UUID

from app.db.database import Sql
from app.engine.ledger.keys import id_part

_EXAMPLES = "'{plan,examples}'"
_WITHOUT_RECORDS = f"""
UPDATE runs SET tally = jsonb_set(tally, {_EXAMPLES}, (
    SELECT jsonb_object_agg(action, to_jsonb(ARRAY(
        SELECT one FROM jsonb_array_elements_text(keys) one WHERE substr(one, 13) <> ALL($2)
    ))) FROM jsonb_each(tally #> {_EXAMPLES}) e(action, keys)
))
WHERE workspace_id = $1 AND kind = 'plan' AND EXISTS (
    SELECT FROM jsonb_each(tally #> {_EXAMPLES}) e(action, keys), jsonb_array_elements_text(keys) one
    WHERE substr(one, 13) = ANY($2)
)
"""
_WITHOUT_ANY = f"""
UPDATE runs SET tally = jsonb_set(tally, {_EXAMPLES}, '{{}}') WHERE sync_id = ANY($1) AND tally ? 'plan'
"""


async def forget_records(sql: Sql, workspace_id: UUID, keys: Collection[bytes]) -> None:
    """By id alone, since a draft's plan has its keys in no ledger."""
    await sql.execute(_WITHOUT_RECORDS, workspace_id, [id_part(key).hex() for key in keys])


async def forget_all(sql: Sql, sync_ids: Sequence[UUID]) -> None:
    """These syncs must have no unfinished run."""
    await sql.execute(_WITHOUT_ANY, sync_ids)
