"""Usage by day and sync, starting from the runs that are still kept."""

import sqlalchemy as sa
from alembic import op
from sqlalchemy.dialects import postgresql

revision = "0003"
down_revision = "0002"

_COUNT_KEPT_RUNS = """
INSERT INTO usage (day, sync_id, workspace_id, sync_name, runs, delivered, vendor_calls)
SELECT (coalesce(r.finished_at, r.started_at) AT TIME ZONE 'UTC')::date, s.id, s.workspace_id, s.name,
    count(*), coalesce(sum((r.tally #>> '{counts,delivered}')::bigint), 0),
    coalesce(sum((r.tally #>> '{counts,vendor_calls}')::bigint), 0)
FROM runs r JOIN syncs s ON s.id = r.sync_id WHERE r.started_at IS NOT NULL GROUP BY 1, s.id
"""
# A finished run is never counted again, so only the others need to remember.
_REMEMBER = """
UPDATE runs SET in_usage = coalesce(tally -> 'counts', '{}')
WHERE started_at IS NOT NULL AND finished_at IS NULL
"""


def upgrade() -> None:
    op.create_table(
        "usage",
        sa.Column("day", sa.Date(), nullable=False),
        sa.Column("sync_id", sa.Uuid(), nullable=False),
        sa.Column("workspace_id", sa.Uuid(), nullable=False),
        sa.Column("sync_name", sa.Text(), nullable=True),
        sa.Column("runs", sa.BigInteger(), server_default=sa.text("0"), nullable=False),
        sa.Column("delivered", sa.BigInteger(), server_default=sa.text("0"), nullable=False),
        sa.Column("vendor_calls", sa.BigInteger(), server_default=sa.text("0"), nullable=False),
        sa.PrimaryKeyConstraint("day", "sync_id", name="usage_pkey"),
    )
    op.create_index("usage_workspace_id_day_sync_id_idx", "usage", ["workspace_id", "day", "sync_id"])
    op.add_column("runs", sa.Column("in_usage", postgresql.JSONB(none_as_null=True), nullable=True))
    op.execute(_COUNT_KEPT_RUNS)
    op.execute(_REMEMBER)
