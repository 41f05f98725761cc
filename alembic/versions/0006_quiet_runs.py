"""Packs of runs that found nothing new."""

import sqlalchemy as sa
from alembic import op
from sqlalchemy.dialects.postgresql import JSONB

revision = "0006"
down_revision = "0005"

_TIME = sa.DateTime(timezone=True)
_QUIET = (
    "kind = 'scheduled' AND status = 'succeeded' AND attempt = 1 AND tally ->> 'fresh' = '0' "
    "AND get_byte(uuid_send(id), 6) >= 128"
)


def upgrade() -> None:
    op.create_table(
        "quiet_runs",
        sa.Column("id", sa.BigInteger(), sa.Identity(), nullable=False),
        sa.Column("sync_id", sa.Uuid(), nullable=False),
        sa.Column("workspace_id", sa.Uuid(), nullable=False),
        sa.Column("first_at", _TIME, nullable=False),
        sa.Column("last_at", _TIME, nullable=False),
        sa.Column("ids", sa.ARRAY(sa.Uuid()), nullable=False),
        sa.Column("versions", sa.ARRAY(sa.Integer()), nullable=False),
        *(
            sa.Column(name, sa.ARRAY(_TIME), nullable=False)
            for name in ("due", "created", "started", "finished")
        ),
        sa.Column("tallies", sa.ARRAY(JSONB()), nullable=False),
        sa.PrimaryKeyConstraint("sync_id", "last_at", "id", name="quiet_runs_pkey"),
        sa.ForeignKeyConstraint(["sync_id"], ["syncs.id"], "quiet_runs_sync_id_fkey", ondelete="CASCADE"),
    )
    # A pack stays in its own row, compressed. In pieces elsewhere it would take half as much again.
    op.execute("ALTER TABLE quiet_runs SET (toast_tuple_target = 4080)")
    op.create_index("quiet_runs_of_a_workspace", "quiet_runs", ["workspace_id", "last_at", "first_at"])
    op.create_index("quiet_runs_last_at_first_at_idx", "quiet_runs", ["last_at", "first_at"])
    op.create_index("runs_to_pack", "runs", ["sync_id", "created_at"], postgresql_where=sa.text(_QUIET))
