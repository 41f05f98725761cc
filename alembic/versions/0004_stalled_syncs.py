"""When a stalled sync carries its opt-outs, and what its health is derived from."""

import sqlalchemy as sa
from alembic import op
from sqlalchemy.dialects.postgresql import JSONB

revision = "0004"
down_revision = "0003"

_TIME = sa.DateTime(timezone=True)

_FROM_THE_VERSION = """
UPDATE syncs s SET audience = v.audience,
    opt_outs_as_of = CASE WHEN v.audience THEN last_success_at END,
    began_at = coalesce(
        began_at, CASE WHEN v.events AND state = 'active' THEN date_trunc('second', state_since) END
    ),
    connection_changed =
        NOT EXISTS (SELECT FROM connections WHERE id = source_id AND identity = source_identity)
        OR NOT EXISTS (SELECT FROM connections WHERE id = destination_id AND identity = destination_identity),
    left_undone = CASE WHEN last_error IS NULL THEN '{}' ELSE '{scheduled}'::text[] END,
    known_faults = ARRAY(
        SELECT 'rejected' FROM ledger WHERE ledger_id = s.ledger_id AND state = 'rejected' LIMIT 1
    )
FROM versions v WHERE v.sync_id = s.id AND v.number = s.version
"""
_STOPPED_BY_A_RESTORE = """
UPDATE syncs SET opt_outs_stopped = true
WHERE state <> 'active' AND version IS NOT NULL
    AND (pause_reason = 'restore' OR restored_at > coalesce(last_success_at, '-infinity'))
"""
_STOPPED_BY_LOST_ACCESS = """
UPDATE syncs SET opt_outs_stopped = true, access_lost = true
WHERE state <> 'active' AND NOT opt_outs_stopped AND last_error ->> 'message' LIKE 'Access through this sync%'
"""
_STALLED = """
UPDATE syncs s SET stalled = true, next_opt_outs_sweep_at = next_sweep_at,
    next_opt_outs_at = CASE
        WHEN schedule IS NOT NULL OR coalesce(next_sweep_at, recheck_at, wake_at) IS NOT NULL THEN clock()
    END
WHERE audience AND NOT opt_outs_stopped AND (
    state <> 'active' OR last_error IS NOT NULL
    OR EXISTS (SELECT FROM runs WHERE sync_id = s.id AND finished_at IS NULL AND status = 'held')
)
"""


def upgrade() -> None:
    for name in ("audience", "uses_today", "access_lost", "connection_changed", "stalled"):
        op.add_column("syncs", sa.Column(name, sa.Boolean(), nullable=False, server_default=sa.text("false")))
    for name in ("left_undone", "known_faults"):
        empty = sa.text("'{}'::text[]")
        op.add_column("syncs", sa.Column(name, sa.ARRAY(sa.Text()), nullable=False, server_default=empty))
    for name in ("next_opt_outs_at", "next_opt_outs_sweep_at", "opt_outs_as_of"):
        op.add_column("syncs", sa.Column(name, _TIME))
    op.add_column("syncs", sa.Column("opt_outs_error", JSONB()))
    op.add_column("syncs", sa.Column("mass_withdrawal_run_id", sa.Uuid()))
    due = sa.text("next_opt_outs_at IS NOT NULL")
    op.create_index("syncs_next_opt_outs_at_idx", "syncs", ["next_opt_outs_at"], postgresql_where=due)
    for statement in (_FROM_THE_VERSION, _STOPPED_BY_A_RESTORE, _STOPPED_BY_LOST_ACCESS, _STALLED):
        op.execute(statement)
