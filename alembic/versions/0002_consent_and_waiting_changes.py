"""Noes, blocks and consent history; changes that wait for the guard; former ledgers; pinned types."""

import sqlalchemy as sa
from alembic import op
from sqlalchemy.dialects.postgresql import JSONB

revision = "0002"
down_revision = "0001"

_TIME = sa.DateTime(timezone=True)

_AUDIENCE_ROWS = """
SELECT l.*, s.id AS sync_id, s.workspace_id, v.number, v.source_identity,
    c.kind || '/' || v.destination_identity || '/' AS account,
    coalesce(v.rule -> 'destination' ->> 'on_withdraw', 'block') = 'block' AS blocks,
    coalesce(l.reason LIKE 'This person unsubscribed%', false) AS unsubscribed
FROM ledger l JOIN syncs s USING (ledger_id)
JOIN versions v ON v.sync_id = s.id AND v.number = s.version AND v.audience
JOIN connections c ON c.id = v.destination_id
WHERE l.email_hash IS NOT NULL
"""
# Revision 0001 withdrew for null as it did for false, so only a source's own no is known to be one.
_SEED_NOES = f"""
INSERT INTO noes (email_hash, channel, sync_id, record, account, workspace_id, source, own, blocks, noted_at)
SELECT email_hash, 1, sync_id, key, account, workspace_id, source_identity, true, blocks, updated_at
FROM ({_AUDIENCE_ROWS}) r WHERE unsubscribed
"""
# It did not record who made a block, so each is theirs.
_SEED_BLOCKS = f"""
INSERT INTO blocks (email_hash, channel, account, workspace_id, ours, since)
SELECT email_hash, 1, account, workspace_id, false, updated_at FROM ({_AUDIENCE_ROWS}) r
WHERE state = 'withdrawn' AND blocks OR reason LIKE '%The contact is blocked in Brevo%'
ON CONFLICT DO NOTHING
"""
_SEED_HISTORY = f"""
INSERT INTO consent_events
    (email_hash, workspace_id, account, event, channel, sync_id, ledger_id, run_id, version, at)
SELECT email_hash, workspace_id, account, CASE WHEN state = 'delivered' THEN 'listed' ELSE 'unlisted' END, 1,
    sync_id, ledger_id, run_id, number, updated_at
FROM ({_AUDIENCE_ROWS}) r WHERE addresses IS NOT NULL AND state IN ('delivered', 'removed', 'withdrawn')
"""


def _required(name: str, kind: sa.types.TypeEngine, default: str | None = None) -> sa.Column:
    return sa.Column(name, kind, nullable=False, server_default=default and sa.text(default))


def _of_sync(table: str) -> sa.ForeignKeyConstraint:
    return sa.ForeignKeyConstraint(["sync_id"], ["syncs.id"], f"{table}_sync_id_fkey", ondelete="CASCADE")


def upgrade() -> None:
    _add_columns()
    _add_guard_tables()
    _add_consent_tables()
    for seed in (_SEED_NOES, _SEED_BLOCKS, _SEED_HISTORY):
        op.execute(seed)


def _add_columns() -> None:
    op.alter_column("ledger", "held", new_column_name="at_destination")
    for table, column in (
        ("ledger", sa.Column("sealed_reason", sa.LargeBinary())),
        ("ledger", sa.Column("consent_version", sa.Integer())),
        ("ledger", sa.Column("consent_inputs", sa.LargeBinary())),
        ("ledger", sa.Column("filled", sa.LargeBinary())),
        ("ledger", sa.Column("expected", sa.BigInteger())),
        ("ledger", sa.Column("drift", sa.Text())),
        ("rechecks", _required("opt_outs_seen", sa.Boolean(), "false")),
        ("reservations", sa.Column("ledger_id", sa.BigInteger())),
        ("runs", sa.Column("draft", JSONB())),
        ("syncs", _required("opt_outs_stopped", sa.Boolean(), "false")),
        ("previews", sa.Column("field_types", JSONB())),
        ("versions", sa.Column("field_types", JSONB())),
        ("versions", _required("consent_edits", JSONB(), "'{}'::jsonb")),
    ):
        op.add_column(table, column)
    op.create_index("ledger_drifted", "ledger", ["ledger_id"], postgresql_where=sa.text("drift IS NOT NULL"))
    op.execute("UPDATE reservations p SET ledger_id = s.ledger_id FROM syncs s WHERE s.id = p.sync_id")
    op.alter_column("reservations", "ledger_id", nullable=False)


def _add_guard_tables() -> None:
    op.create_table(
        "waiting_changes",
        _required("key", sa.LargeBinary()),
        _required("sync_id", sa.Uuid()),
        _required("kind", sa.Text()),
        _required("edited", sa.Boolean()),
        _required("run_id", sa.Uuid()),
        _required("approved", sa.Boolean(), "false"),
        sa.PrimaryKeyConstraint("key", name="waiting_changes_pkey"),
        _of_sync("waiting_changes"),
    )
    op.create_index("waiting_changes_sync_id_idx", "waiting_changes", ["sync_id"])
    op.create_table(
        "former_ledgers",
        sa.Column("ledger_id", sa.BigInteger(), nullable=False, autoincrement=False),
        _required("sync_id", sa.Uuid()),
        _required("version", sa.Integer()),
        _required("remove", sa.Boolean()),
        _required("compared", sa.Boolean(), "false"),
        _required("created_at", _TIME, "clock()"),
        sa.PrimaryKeyConstraint("ledger_id", name="former_ledgers_pkey"),
        _of_sync("former_ledgers"),
    )
    op.create_index("former_ledgers_sync_id_idx", "former_ledgers", ["sync_id"])


def _add_consent_tables() -> None:
    op.create_table(
        "noes",
        _required("email_hash", sa.BigInteger()),
        _required("channel", sa.SmallInteger()),
        _required("sync_id", sa.Uuid()),
        _required("record", sa.LargeBinary()),
        _required("account", sa.Text()),
        _required("workspace_id", sa.Uuid()),
        _required("source", sa.Text()),
        _required("own", sa.Boolean()),
        _required("blocks", sa.Boolean()),
        _required("noted_at", _TIME, "clock()"),
        sa.Column("answered_at", _TIME),
        sa.Column("answered_by", sa.LargeBinary()),
        sa.PrimaryKeyConstraint("email_hash", "channel", "sync_id", "record", "account", name="noes_pkey"),
    )
    op.create_index("noes_sync_id_record_idx", "noes", ["sync_id", "record"])
    op.create_index(
        "noes_workspace_id_answered_at_idx",
        "noes",
        ["workspace_id", "answered_at"],
        postgresql_where=sa.text("answered_at IS NOT NULL"),
    )
    op.create_table(
        "blocks",
        _required("email_hash", sa.BigInteger()),
        _required("channel", sa.SmallInteger()),
        _required("account", sa.Text()),
        _required("workspace_id", sa.Uuid()),
        _required("ours", sa.Boolean()),
        _required("since", _TIME, "clock()"),
        sa.Column("echo", _TIME),
        _required("open_calls", sa.SmallInteger(), "0"),
        _required("lifted", sa.Boolean(), "false"),
        _required("open_relays", sa.SmallInteger(), "0"),
        sa.PrimaryKeyConstraint("email_hash", "channel", "account", name="blocks_pkey"),
    )
    op.create_index(
        "blocks_workspace_id_since_idx", "blocks", ["workspace_id", "since"], postgresql_where=sa.text("ours")
    )
    op.create_table(
        "consent_events",
        _required("email_hash", sa.BigInteger()),
        sa.Column("id", sa.BigInteger(), sa.Identity(), nullable=False),
        _required("workspace_id", sa.Uuid()),
        _required("account", sa.Text()),
        _required("event", sa.Text()),
        _required("channel", sa.SmallInteger()),
        _required("sync_id", sa.Uuid()),
        _required("ledger_id", sa.BigInteger()),
        _required("run_id", sa.Uuid()),
        _required("version", sa.Integer()),
        _required("at", _TIME, "clock()"),
        sa.PrimaryKeyConstraint("email_hash", "id", name="consent_events_pkey"),
    )
