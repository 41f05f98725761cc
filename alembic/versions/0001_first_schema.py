"""The first schema."""

import sqlalchemy as sa
from alembic import op
from sqlalchemy.dialects import postgresql

revision = "0001"
down_revision = None


def upgrade() -> None:
    op.execute("CREATE FUNCTION clock() RETURNS timestamptz LANGUAGE sql STABLE AS 'SELECT now()'")
    op.execute("CREATE SEQUENCE ledger_ids")
    op.create_table(
        "buckets",
        sa.Column("key", sa.Text(), nullable=False),
        sa.Column("level", sa.Double(), nullable=False),
        sa.Column("rate", sa.Double(), nullable=False),
        sa.Column("burst", sa.Double(), nullable=False),
        sa.Column("level_at", sa.DateTime(timezone=True), server_default=sa.text("clock()"), nullable=False),
        sa.PrimaryKeyConstraint("key", name="buckets_pkey"),
        prefixes=["UNLOGGED"],
    )
    op.create_table(
        "checks",
        sa.Column("name", sa.Text(), nullable=False),
        sa.Column("done_for", sa.DateTime(timezone=True), nullable=True),
        sa.Column("claimed_until", sa.DateTime(timezone=True), nullable=True),
        sa.PrimaryKeyConstraint("name", name="checks_pkey"),
    )
    op.create_table(
        "heartbeats",
        sa.Column("worker_id", sa.Uuid(), nullable=False),
        sa.Column("seen_at", sa.DateTime(timezone=True), server_default=sa.text("clock()"), nullable=False),
        sa.Column(
            "steady_since", sa.DateTime(timezone=True), server_default=sa.text("clock()"), nullable=False
        ),
        sa.PrimaryKeyConstraint("worker_id", name="heartbeats_pkey"),
    )
    op.create_table(
        "key_proof",
        sa.Column("only_row", sa.Boolean(), server_default=sa.text("true"), nullable=False),
        sa.Column("proof", sa.LargeBinary(), nullable=False),
        sa.PrimaryKeyConstraint("only_row", name="key_proof_pkey"),
    )
    op.create_table(
        "ledger",
        sa.Column("key", sa.LargeBinary(), nullable=False),
        sa.Column("ledger_id", sa.BigInteger(), nullable=False),
        sa.Column("state", sa.Text(), nullable=False),
        sa.Column("reason", sa.Text(), nullable=True),
        sa.Column("digest", sa.BigInteger(), nullable=True),
        sa.Column("version", sa.BigInteger(), nullable=False),
        sa.Column("held", sa.Boolean(), nullable=False),
        sa.Column("consent", sa.SmallInteger(), nullable=False),
        sa.Column("doubt", sa.SmallInteger(), nullable=False),
        sa.Column("tries", sa.SmallInteger(), nullable=False),
        sa.Column("email_hash", sa.BigInteger(), nullable=True),
        sa.Column("addresses", sa.LargeBinary(), nullable=True),
        sa.Column("fingerprint", sa.BigInteger(), nullable=True),
        sa.Column("run_id", sa.Uuid(), nullable=False),
        sa.Column(
            "updated_at", sa.DateTime(timezone=True), server_default=sa.text("clock()"), nullable=False
        ),
        sa.Column("deleted_at", sa.DateTime(timezone=True), nullable=True),
        sa.PrimaryKeyConstraint("key", name="ledger_pkey"),
    )
    op.create_index(
        "ledger_deleted_at_idx",
        "ledger",
        ["deleted_at"],
        unique=False,
        postgresql_where=sa.text("deleted_at IS NOT NULL"),
    )
    op.create_index(
        "ledger_email_hash_idx",
        "ledger",
        ["email_hash"],
        unique=False,
        postgresql_where=sa.text("email_hash IS NOT NULL"),
    )
    op.create_index(
        "ledger_ledger_id_state_updated_at_idx", "ledger", ["ledger_id", "state", "updated_at"], unique=False
    )
    op.create_table(
        "workspaces",
        sa.Column("id", sa.Uuid(), server_default=sa.text("gen_random_uuid()"), nullable=False),
        sa.Column("name", sa.Text(), nullable=False),
        sa.Column("key", sa.LargeBinary(), nullable=False),
        sa.Column("suspended_at", sa.DateTime(timezone=True), nullable=True),
        sa.Column(
            "quotas",
            postgresql.JSONB(none_as_null=True),
            server_default=sa.text("'{}'::jsonb"),
            nullable=False,
        ),
        sa.Column(
            "created_at", sa.DateTime(timezone=True), server_default=sa.text("clock()"), nullable=False
        ),
        sa.PrimaryKeyConstraint("id", name="workspaces_pkey"),
    )
    op.create_index("workspaces_created_at_id_idx", "workspaces", ["created_at", "id"], unique=False)
    op.create_table(
        "api_keys",
        sa.Column("id", sa.Uuid(), server_default=sa.text("gen_random_uuid()"), nullable=False),
        sa.Column("workspace_id", sa.Uuid(), nullable=False),
        sa.Column("name", sa.Text(), nullable=False),
        sa.Column("role", sa.Text(), nullable=False),
        sa.Column("hash", sa.LargeBinary(), nullable=False),
        sa.Column("prefix", sa.Text(), nullable=False),
        sa.Column("browser", sa.Boolean(), server_default=sa.text("false"), nullable=False),
        sa.Column("parent_id", sa.Uuid(), nullable=True),
        sa.Column("expires_at", sa.DateTime(timezone=True), nullable=True),
        sa.Column("last_used_at", sa.DateTime(timezone=True), nullable=True),
        sa.Column("revoked_at", sa.DateTime(timezone=True), nullable=True),
        sa.Column(
            "created_at", sa.DateTime(timezone=True), server_default=sa.text("clock()"), nullable=False
        ),
        sa.CheckConstraint("role IN ('viewer', 'editor', 'owner')", name="api_keys_role"),
        sa.ForeignKeyConstraint(
            ["parent_id"], ["api_keys.id"], name="api_keys_parent_id_fkey", ondelete="CASCADE"
        ),
        sa.ForeignKeyConstraint(
            ["workspace_id"], ["workspaces.id"], name="api_keys_workspace_id_fkey", ondelete="CASCADE"
        ),
        sa.PrimaryKeyConstraint("id", name="api_keys_pkey"),
        sa.UniqueConstraint("hash", name="api_keys_hash_key"),
    )
    op.create_index("api_keys_parent_id_idx", "api_keys", ["parent_id"], unique=False)
    op.create_index(
        "api_keys_workspace_id_created_at_id_idx",
        "api_keys",
        ["workspace_id", "created_at", "id"],
        unique=False,
    )
    op.create_table(
        "audit_log",
        sa.Column("id", sa.Uuid(), server_default=sa.text("gen_random_uuid()"), nullable=False),
        sa.Column("workspace_id", sa.Uuid(), nullable=False),
        sa.Column("action", sa.Text(), nullable=False),
        sa.Column("subject_id", sa.Uuid(), nullable=True),
        sa.Column("key_id", sa.Uuid(), nullable=True),
        sa.Column("actor", sa.Text(), nullable=False),
        sa.Column(
            "details",
            postgresql.JSONB(none_as_null=True),
            server_default=sa.text("'{}'::jsonb"),
            nullable=False,
        ),
        sa.Column(
            "created_at", sa.DateTime(timezone=True), server_default=sa.text("clock()"), nullable=False
        ),
        sa.ForeignKeyConstraint(
            ["workspace_id"], ["workspaces.id"], name="audit_log_workspace_id_fkey", ondelete="CASCADE"
        ),
        sa.PrimaryKeyConstraint("id", name="audit_log_pkey"),
    )
    op.create_index(
        "audit_log_workspace_id_created_at_id_idx",
        "audit_log",
        ["workspace_id", "created_at", "id"],
        unique=False,
    )
    op.create_table(
        "channels",
        sa.Column("id", sa.Uuid(), server_default=sa.text("gen_random_uuid()"), nullable=False),
        sa.Column("workspace_id", sa.Uuid(), nullable=True),
        sa.Column("kind", sa.Text(), nullable=False),
        sa.Column("name", sa.Text(), nullable=False),
        sa.Column("events", sa.ARRAY(sa.Text()), nullable=False),
        sa.Column("enabled", sa.Boolean(), server_default=sa.text("true"), nullable=False),
        sa.Column("target", sa.LargeBinary(), nullable=True),
        sa.Column("hint", sa.Text(), server_default=sa.text("''"), nullable=False),
        sa.Column("claim", sa.Uuid(), nullable=True),
        sa.Column("busy_until", sa.DateTime(timezone=True), nullable=True),
        sa.Column("consecutive_failures", sa.BigInteger(), server_default=sa.text("0"), nullable=False),
        sa.Column("last_error", sa.Text(), nullable=True),
        sa.Column("last_success_at", sa.DateTime(timezone=True), nullable=True),
        sa.Column(
            "created_at", sa.DateTime(timezone=True), server_default=sa.text("clock()"), nullable=False
        ),
        sa.ForeignKeyConstraint(
            ["workspace_id"], ["workspaces.id"], name="channels_workspace_id_fkey", ondelete="CASCADE"
        ),
        sa.PrimaryKeyConstraint("id", name="channels_pkey"),
    )
    op.create_index(
        "channels_of_the_operator",
        "channels",
        ["kind"],
        unique=True,
        postgresql_where=sa.text("workspace_id IS NULL"),
    )
    op.create_index(
        "channels_workspace_id_created_at_id_idx",
        "channels",
        ["workspace_id", "created_at", "id"],
        unique=False,
    )
    op.create_table(
        "connections",
        sa.Column("id", sa.Uuid(), server_default=sa.text("gen_random_uuid()"), nullable=False),
        sa.Column("workspace_id", sa.Uuid(), nullable=False),
        sa.Column("kind", sa.Text(), nullable=False),
        sa.Column("name", sa.Text(), nullable=False),
        sa.Column("config", postgresql.JSONB(none_as_null=True), nullable=False),
        sa.Column("secret", sa.LargeBinary(), nullable=False),
        sa.Column("identity", sa.Text(), nullable=False),
        sa.Column("label", sa.Text(), nullable=False),
        sa.Column(
            "details",
            postgresql.JSONB(none_as_null=True),
            server_default=sa.text("'{}'::jsonb"),
            nullable=False,
        ),
        sa.Column("state", sa.LargeBinary(), nullable=True),
        sa.Column("locked_until", sa.DateTime(timezone=True), nullable=True),
        sa.Column("revision", sa.BigInteger(), server_default=sa.text("1"), nullable=False),
        sa.Column(
            "created_at", sa.DateTime(timezone=True), server_default=sa.text("clock()"), nullable=False
        ),
        sa.Column(
            "updated_at", sa.DateTime(timezone=True), server_default=sa.text("clock()"), nullable=False
        ),
        sa.ForeignKeyConstraint(
            ["workspace_id"], ["workspaces.id"], name="connections_workspace_id_fkey", ondelete="CASCADE"
        ),
        sa.PrimaryKeyConstraint("id", name="connections_pkey"),
    )
    op.create_index(
        "connections_workspace_id_created_at_id_idx",
        "connections",
        ["workspace_id", "created_at", "id"],
        unique=False,
    )
    op.create_table(
        "erasures",
        sa.Column("workspace_id", sa.Uuid(), nullable=False),
        sa.Column("email_hash", sa.BigInteger(), autoincrement=False, nullable=False),
        sa.Column("via", sa.BigInteger(), nullable=True),
        sa.Column(
            "created_at", sa.DateTime(timezone=True), server_default=sa.text("clock()"), nullable=False
        ),
        sa.ForeignKeyConstraint(
            ["workspace_id"], ["workspaces.id"], name="erasures_workspace_id_fkey", ondelete="CASCADE"
        ),
        sa.PrimaryKeyConstraint("workspace_id", "email_hash", name="erasures_pkey"),
    )
    op.create_table(
        "idempotency_keys",
        sa.Column("id", sa.LargeBinary(), nullable=False),
        sa.Column("workspace_id", sa.Uuid(), nullable=True),
        sa.Column("request", sa.LargeBinary(), nullable=False),
        sa.Column("reply", sa.LargeBinary(), nullable=True),
        sa.Column(
            "busy_until", sa.DateTime(timezone=True), server_default=sa.text("clock()"), nullable=False
        ),
        sa.Column(
            "created_at", sa.DateTime(timezone=True), server_default=sa.text("clock()"), nullable=False
        ),
        sa.ForeignKeyConstraint(
            ["workspace_id"], ["workspaces.id"], name="idempotency_keys_workspace_id_fkey", ondelete="CASCADE"
        ),
        sa.PrimaryKeyConstraint("id", name="idempotency_keys_pkey"),
    )
    op.create_index("idempotency_keys_created_at_idx", "idempotency_keys", ["created_at"], unique=False)
    op.create_index("idempotency_keys_workspace_id_idx", "idempotency_keys", ["workspace_id"], unique=False)
    op.create_table(
        "pending_installs",
        sa.Column("state_hash", sa.LargeBinary(), nullable=False),
        sa.Column("workspace_id", sa.Uuid(), nullable=False),
        sa.Column("key_id", sa.Uuid(), nullable=True),
        sa.Column("kind", sa.Text(), nullable=False),
        sa.Column("name", sa.Text(), nullable=False),
        sa.Column("config", postgresql.JSONB(none_as_null=True), nullable=False),
        sa.Column("return_url", sa.Text(), nullable=True),
        sa.Column(
            "expires_at", sa.DateTime(timezone=True), server_default=sa.text("clock()"), nullable=False
        ),
        sa.ForeignKeyConstraint(
            ["workspace_id"], ["workspaces.id"], name="pending_installs_workspace_id_fkey", ondelete="CASCADE"
        ),
        sa.PrimaryKeyConstraint("state_hash", name="pending_installs_pkey"),
    )
    op.create_index("pending_installs_workspace_id_idx", "pending_installs", ["workspace_id"], unique=False)
    op.create_table(
        "syncs",
        sa.Column("id", sa.Uuid(), server_default=sa.text("gen_random_uuid()"), nullable=False),
        sa.Column("workspace_id", sa.Uuid(), nullable=False),
        sa.Column("name", sa.Text(), nullable=False),
        sa.Column("rule", postgresql.JSONB(none_as_null=True), nullable=False),
        sa.Column("schedule", postgresql.JSONB(none_as_null=True), nullable=True),
        sa.Column(
            "policy",
            postgresql.JSONB(none_as_null=True),
            server_default=sa.text("'{}'::jsonb"),
            nullable=False,
        ),
        sa.Column("revision", sa.BigInteger(), server_default=sa.text("1"), nullable=False),
        sa.Column("state", sa.Text(), server_default=sa.text("'draft'"), nullable=False),
        sa.Column(
            "state_since", sa.DateTime(timezone=True), server_default=sa.text("clock()"), nullable=False
        ),
        sa.Column("pause_reason", sa.Text(), nullable=True),
        sa.Column("version", sa.Integer(), nullable=True),
        sa.Column("digest", sa.Text(), nullable=True),
        sa.Column("ledger_id", sa.BigInteger(), nullable=True),
        sa.Column("began_at", sa.DateTime(timezone=True), nullable=True),
        sa.Column("restored_at", sa.DateTime(timezone=True), nullable=True),
        sa.Column("next_run_at", sa.DateTime(timezone=True), nullable=True),
        sa.Column("next_sweep_at", sa.DateTime(timezone=True), nullable=True),
        sa.Column("last_sweep_at", sa.DateTime(timezone=True), nullable=True),
        sa.Column("recheck_at", sa.DateTime(timezone=True), nullable=True),
        sa.Column("wake_at", sa.DateTime(timezone=True), nullable=True),
        sa.Column("consecutive_failures", sa.BigInteger(), server_default=sa.text("0"), nullable=False),
        sa.Column("last_error", postgresql.JSONB(none_as_null=True), nullable=True),
        sa.Column("last_success_at", sa.DateTime(timezone=True), nullable=True),
        sa.Column("last_read", sa.Text(), nullable=True),
        sa.Column("last_read_run_id", sa.Uuid(), nullable=True),
        sa.Column("empty_runs", sa.BigInteger(), server_default=sa.text("0"), nullable=False),
        sa.Column("last_news_at", sa.DateTime(timezone=True), nullable=True),
        sa.Column(
            "created_at", sa.DateTime(timezone=True), server_default=sa.text("clock()"), nullable=False
        ),
        sa.Column(
            "updated_at", sa.DateTime(timezone=True), server_default=sa.text("clock()"), nullable=False
        ),
        sa.CheckConstraint("state <> 'active' OR version IS NOT NULL", name="syncs_active_is_published"),
        sa.CheckConstraint("state IN ('draft', 'active', 'paused')", name="syncs_state"),
        sa.ForeignKeyConstraint(
            ["workspace_id"], ["workspaces.id"], name="syncs_workspace_id_fkey", ondelete="CASCADE"
        ),
        sa.PrimaryKeyConstraint("id", name="syncs_pkey"),
        sa.UniqueConstraint("ledger_id", name="syncs_ledger_id_key"),
    )
    op.create_index("syncs_created_at_id_idx", "syncs", ["created_at", "id"], unique=False)
    op.create_index(
        "syncs_next_run_at_idx",
        "syncs",
        ["next_run_at"],
        unique=False,
        postgresql_where=sa.text("state = 'active'"),
    )
    op.create_index(
        "syncs_next_sweep_at_idx",
        "syncs",
        ["next_sweep_at"],
        unique=False,
        postgresql_where=sa.text("state = 'active'"),
    )
    op.create_index(
        "syncs_recheck_at_idx",
        "syncs",
        ["recheck_at"],
        unique=False,
        postgresql_where=sa.text("state = 'active'"),
    )
    op.create_index(
        "syncs_wake_at_idx", "syncs", ["wake_at"], unique=False, postgresql_where=sa.text("state = 'active'")
    )
    op.create_index(
        "syncs_workspace_id_created_at_id_idx", "syncs", ["workspace_id", "created_at", "id"], unique=False
    )
    op.create_table(
        "alerts",
        sa.Column("id", sa.Uuid(), server_default=sa.text("gen_random_uuid()"), nullable=False),
        sa.Column("workspace_id", sa.Uuid(), nullable=False),
        sa.Column("sync_id", sa.Uuid(), nullable=True),
        sa.Column("run_id", sa.Uuid(), nullable=True),
        sa.Column("kind", sa.Text(), nullable=False),
        sa.Column("state", sa.Text(), server_default=sa.text("'open'"), nullable=False),
        sa.Column("message", sa.Text(), nullable=False),
        sa.Column("resolution", sa.Text(), nullable=True),
        sa.Column("operator_only", sa.Boolean(), server_default=sa.text("false"), nullable=False),
        sa.Column("clears_at", sa.Integer(), nullable=True),
        sa.Column("probed_at", sa.DateTime(timezone=True), nullable=True),
        sa.Column("opened_at", sa.DateTime(timezone=True), server_default=sa.text("clock()"), nullable=False),
        sa.Column("resolved_at", sa.DateTime(timezone=True), nullable=True),
        sa.CheckConstraint("(state = 'open') = (resolved_at IS NULL)", name="alerts_open_until_resolved"),
        sa.ForeignKeyConstraint(["sync_id"], ["syncs.id"], name="alerts_sync_id_fkey", ondelete="CASCADE"),
        sa.ForeignKeyConstraint(
            ["workspace_id"], ["workspaces.id"], name="alerts_workspace_id_fkey", ondelete="CASCADE"
        ),
        sa.PrimaryKeyConstraint("id", name="alerts_pkey"),
    )
    op.create_index(
        "alerts_one_open_a_sync",
        "alerts",
        ["sync_id", "kind"],
        unique=True,
        postgresql_where=sa.text("state = 'open'"),
    )
    op.create_index(
        "alerts_one_open_a_workspace",
        "alerts",
        ["workspace_id", "kind"],
        unique=True,
        postgresql_where=sa.text("state = 'open' AND sync_id IS NULL"),
    )
    op.create_index("alerts_opened_at_id_idx", "alerts", ["opened_at", "id"], unique=False)
    op.create_index("alerts_sync_id_idx", "alerts", ["sync_id"], unique=False)
    op.create_index(
        "alerts_workspace_id_opened_at_id_idx", "alerts", ["workspace_id", "opened_at", "id"], unique=False
    )
    op.create_table(
        "cursors",
        sa.Column("sync_id", sa.Uuid(), nullable=False),
        sa.Column("lane", sa.Text(), nullable=False),
        sa.Column("position", sa.LargeBinary(), nullable=False),
        sa.ForeignKeyConstraint(["sync_id"], ["syncs.id"], name="cursors_sync_id_fkey", ondelete="CASCADE"),
        sa.PrimaryKeyConstraint("sync_id", "lane", name="cursors_pkey"),
    )
    op.create_table(
        "deliveries",
        sa.Column("number", sa.BigInteger(), autoincrement=True, nullable=False),
        sa.Column("id", sa.Uuid(), server_default=sa.text("gen_random_uuid()"), nullable=False),
        sa.Column("channel_id", sa.Uuid(), nullable=False),
        sa.Column("type", sa.Text(), nullable=False),
        sa.Column("data", postgresql.JSONB(none_as_null=True), nullable=False),
        sa.Column("subject", sa.Text(), nullable=True),
        sa.Column("state", sa.Text(), server_default=sa.text("'pending'"), nullable=False),
        sa.Column("attempts", sa.BigInteger(), server_default=sa.text("0"), nullable=False),
        sa.Column("last_error", sa.Text(), nullable=True),
        sa.Column("last_attempt_at", sa.DateTime(timezone=True), nullable=True),
        sa.Column(
            "available_at", sa.DateTime(timezone=True), server_default=sa.text("clock()"), nullable=False
        ),
        sa.Column(
            "created_at", sa.DateTime(timezone=True), server_default=sa.text("clock()"), nullable=False
        ),
        sa.ForeignKeyConstraint(
            ["channel_id"], ["channels.id"], name="deliveries_channel_id_fkey", ondelete="CASCADE"
        ),
        sa.PrimaryKeyConstraint("number", name="deliveries_pkey"),
    )
    op.create_index(
        "deliveries_channel_id_created_at_id_idx",
        "deliveries",
        ["channel_id", "created_at", "id"],
        unique=False,
    )
    op.create_index("deliveries_created_at_idx", "deliveries", ["created_at"], unique=False)
    op.create_index(
        "deliveries_due",
        "deliveries",
        ["channel_id", "available_at", "number"],
        unique=False,
        postgresql_where=sa.text("state = 'pending'"),
    )
    op.create_index(
        "deliveries_in_order",
        "deliveries",
        ["subject", "channel_id", "number"],
        unique=False,
        postgresql_where=sa.text("state = 'pending'"),
    )
    op.create_table(
        "disclosure_requests",
        sa.Column("id", sa.Uuid(), server_default=sa.text("gen_random_uuid()"), nullable=False),
        sa.Column("workspace_id", sa.Uuid(), nullable=False),
        sa.Column("connection_id", sa.Uuid(), nullable=False),
        sa.Column("email_hash", sa.BigInteger(), nullable=False),
        sa.Column("email", sa.LargeBinary(), nullable=False),
        sa.Column(
            "created_at", sa.DateTime(timezone=True), server_default=sa.text("clock()"), nullable=False
        ),
        sa.ForeignKeyConstraint(
            ["connection_id"],
            ["connections.id"],
            name="disclosure_requests_connection_id_fkey",
            ondelete="CASCADE",
        ),
        sa.ForeignKeyConstraint(
            ["workspace_id"],
            ["workspaces.id"],
            name="disclosure_requests_workspace_id_fkey",
            ondelete="CASCADE",
        ),
        sa.PrimaryKeyConstraint("id", name="disclosure_requests_pkey"),
    )
    op.create_index(
        "disclosure_requests_connection_id_idx", "disclosure_requests", ["connection_id"], unique=False
    )
    op.create_index(
        "disclosure_requests_workspace_id_created_at_id_idx",
        "disclosure_requests",
        ["workspace_id", "created_at", "id"],
        unique=False,
    )
    op.create_table(
        "errands",
        sa.Column("id", sa.Uuid(), server_default=sa.text("gen_random_uuid()"), nullable=False),
        sa.Column("workspace_id", sa.Uuid(), nullable=False),
        sa.Column("connection_id", sa.Uuid(), nullable=True),
        sa.Column("kind", sa.Text(), nullable=False),
        sa.Column("email_hash", sa.BigInteger(), nullable=True),
        sa.Column("details", sa.LargeBinary(), nullable=True),
        sa.Column("attempts", sa.BigInteger(), server_default=sa.text("0"), nullable=False),
        sa.Column("due_at", sa.DateTime(timezone=True), server_default=sa.text("clock()"), nullable=False),
        sa.Column(
            "created_at", sa.DateTime(timezone=True), server_default=sa.text("clock()"), nullable=False
        ),
        sa.ForeignKeyConstraint(
            ["connection_id"], ["connections.id"], name="errands_connection_id_fkey", ondelete="SET NULL"
        ),
        sa.ForeignKeyConstraint(
            ["workspace_id"], ["workspaces.id"], name="errands_workspace_id_fkey", ondelete="CASCADE"
        ),
        sa.PrimaryKeyConstraint("id", name="errands_pkey"),
    )
    op.create_index("errands_connection_id_idx", "errands", ["connection_id"], unique=False)
    op.create_index("errands_due_at_idx", "errands", ["due_at"], unique=False)
    op.create_index("errands_workspace_id_idx", "errands", ["workspace_id"], unique=False)
    op.create_table(
        "files",
        sa.Column("id", sa.Uuid(), server_default=sa.text("gen_random_uuid()"), nullable=False),
        sa.Column("connection_id", sa.Uuid(), nullable=False),
        sa.Column("state", sa.Text(), nullable=False),
        sa.Column("blocks", sa.BigInteger(), server_default=sa.text("0"), nullable=False),
        sa.Column("summary", sa.LargeBinary(), nullable=True),
        sa.Column(
            "changed_at", sa.DateTime(timezone=True), server_default=sa.text("clock()"), nullable=False
        ),
        sa.ForeignKeyConstraint(
            ["connection_id"], ["connections.id"], name="files_connection_id_fkey", ondelete="CASCADE"
        ),
        sa.PrimaryKeyConstraint("id", name="files_pkey"),
    )
    op.create_index("files_connection_id_idx", "files", ["connection_id"], unique=False)
    op.create_index(
        "files_one_current",
        "files",
        ["connection_id"],
        unique=True,
        postgresql_where=sa.text("state = 'current'"),
    )
    op.create_table(
        "hook_receipts",
        sa.Column("connection_id", sa.Uuid(), nullable=False),
        sa.Column("receipt", sa.LargeBinary(), nullable=False),
        sa.Column(
            "created_at", sa.DateTime(timezone=True), server_default=sa.text("clock()"), nullable=False
        ),
        sa.ForeignKeyConstraint(
            ["connection_id"], ["connections.id"], name="hook_receipts_connection_id_fkey", ondelete="CASCADE"
        ),
        sa.PrimaryKeyConstraint("connection_id", "receipt", name="hook_receipts_pkey"),
    )
    op.create_index("hook_receipts_created_at_idx", "hook_receipts", ["created_at"], unique=False)
    op.create_table(
        "journal_entries",
        sa.Column("connection_id", sa.Uuid(), nullable=False),
        sa.Column("position", sa.BigInteger(), autoincrement=False, nullable=False),
        sa.Column("data", sa.LargeBinary(), nullable=False),
        sa.Column("size", sa.Integer(), nullable=False),
        sa.Column("mentions", sa.ARRAY(sa.LargeBinary()), nullable=False),
        sa.Column(
            "created_at", sa.DateTime(timezone=True), server_default=sa.text("clock()"), nullable=False
        ),
        sa.ForeignKeyConstraint(
            ["connection_id"],
            ["connections.id"],
            name="journal_entries_connection_id_fkey",
            ondelete="CASCADE",
        ),
        sa.PrimaryKeyConstraint("connection_id", "position", name="journal_entries_pkey"),
    )
    op.create_table(
        "journal_heads",
        sa.Column("connection_id", sa.Uuid(), nullable=False),
        sa.Column("position", sa.BigInteger(), server_default=sa.text("0"), nullable=False),
        sa.ForeignKeyConstraint(
            ["connection_id"], ["connections.id"], name="journal_heads_connection_id_fkey", ondelete="CASCADE"
        ),
        sa.PrimaryKeyConstraint("connection_id", name="journal_heads_pkey"),
    )
    op.create_table(
        "journal_receipts",
        sa.Column("connection_id", sa.Uuid(), nullable=False),
        sa.Column("receipt", sa.LargeBinary(), nullable=False),
        sa.Column(
            "created_at", sa.DateTime(timezone=True), server_default=sa.text("clock()"), nullable=False
        ),
        sa.ForeignKeyConstraint(
            ["connection_id"],
            ["connections.id"],
            name="journal_receipts_connection_id_fkey",
            ondelete="CASCADE",
        ),
        sa.PrimaryKeyConstraint("connection_id", "receipt", name="journal_receipts_pkey"),
    )
    op.create_index("journal_receipts_created_at_idx", "journal_receipts", ["created_at"], unique=False)
    op.create_table(
        "journal_views",
        sa.Column("id", sa.Uuid(), server_default=sa.text("gen_random_uuid()"), nullable=False),
        sa.Column("connection_id", sa.Uuid(), nullable=False),
        sa.Column("field", sa.LargeBinary(), nullable=False),
        sa.Column("position", sa.BigInteger(), server_default=sa.text("0"), nullable=False),
        sa.ForeignKeyConstraint(
            ["connection_id"], ["connections.id"], name="journal_views_connection_id_fkey", ondelete="CASCADE"
        ),
        sa.PrimaryKeyConstraint("id", name="journal_views_pkey"),
    )
    op.create_index("journal_views_connection_id_idx", "journal_views", ["connection_id"], unique=False)
    op.create_table(
        "previews",
        sa.Column("sync_id", sa.Uuid(), nullable=False),
        sa.Column("digest", sa.Text(), nullable=False),
        sa.Column("draft", postgresql.JSONB(none_as_null=True), nullable=False),
        sa.Column("rule", postgresql.JSONB(none_as_null=True), nullable=False),
        sa.Column("destination_schema", postgresql.JSONB(none_as_null=True), nullable=True),
        sa.Column("source_identity", sa.Text(), nullable=False),
        sa.Column("destination_identity", sa.Text(), nullable=False),
        sa.Column(
            "blockers",
            postgresql.JSONB(none_as_null=True),
            server_default=sa.text("'[]'::jsonb"),
            nullable=False,
        ),
        sa.Column(
            "created_at", sa.DateTime(timezone=True), server_default=sa.text("clock()"), nullable=False
        ),
        sa.ForeignKeyConstraint(["sync_id"], ["syncs.id"], name="previews_sync_id_fkey", ondelete="CASCADE"),
        sa.PrimaryKeyConstraint("sync_id", "digest", name="previews_pkey"),
    )
    op.create_table(
        "rechecks",
        sa.Column("key", sa.LargeBinary(), nullable=False),
        sa.Column("sync_id", sa.Uuid(), nullable=False),
        sa.Column("cause", sa.Text(), nullable=False),
        sa.Column("due_at", sa.DateTime(timezone=True), nullable=True),
        sa.Column("asked", sa.BigInteger(), server_default=sa.text("0"), nullable=False),
        sa.ForeignKeyConstraint(["sync_id"], ["syncs.id"], name="rechecks_sync_id_fkey", ondelete="CASCADE"),
        sa.PrimaryKeyConstraint("key", name="rechecks_pkey"),
    )
    op.create_index("rechecks_sync_id_due_at_idx", "rechecks", ["sync_id", "due_at"], unique=False)
    op.create_table(
        "repairs",
        sa.Column("key", sa.LargeBinary(), nullable=False),
        sa.Column("version", sa.BigInteger(), nullable=False),
        sa.Column("sync_id", sa.Uuid(), nullable=False),
        sa.Column("run_id", sa.Uuid(), nullable=False),
        sa.Column("cause", sa.Text(), nullable=False),
        sa.Column(
            "created_at", sa.DateTime(timezone=True), server_default=sa.text("clock()"), nullable=False
        ),
        sa.ForeignKeyConstraint(["sync_id"], ["syncs.id"], name="repairs_sync_id_fkey", ondelete="CASCADE"),
        sa.PrimaryKeyConstraint("key", "version", name="repairs_pkey"),
    )
    op.create_index("repairs_created_at_idx", "repairs", ["created_at"], unique=False)
    op.create_index(
        "repairs_sync_id_created_at_key_version_idx",
        "repairs",
        ["sync_id", "created_at", "key", "version"],
        unique=False,
    )
    op.create_table(
        "reservations",
        sa.Column("id", sa.Uuid(), server_default=sa.text("gen_random_uuid()"), nullable=False),
        sa.Column("sync_id", sa.Uuid(), nullable=False),
        sa.Column("run_id", sa.Uuid(), nullable=False),
        sa.Column("writes", sa.LargeBinary(), nullable=False),
        sa.Column("handle", sa.LargeBinary(), nullable=True),
        sa.Column("check_at", sa.DateTime(timezone=True), nullable=True),
        sa.Column(
            "created_at", sa.DateTime(timezone=True), server_default=sa.text("clock()"), nullable=False
        ),
        sa.ForeignKeyConstraint(
            ["sync_id"], ["syncs.id"], name="reservations_sync_id_fkey", ondelete="CASCADE"
        ),
        sa.PrimaryKeyConstraint("id", name="reservations_pkey"),
    )
    op.create_index("reservations_sync_id_idx", "reservations", ["sync_id"], unique=False)
    op.create_table(
        "runs",
        sa.Column("id", sa.Uuid(), server_default=sa.text("gen_random_uuid()"), nullable=False),
        sa.Column("workspace_id", sa.Uuid(), nullable=False),
        sa.Column("sync_id", sa.Uuid(), nullable=False),
        sa.Column("version", sa.Integer(), nullable=False),
        sa.Column("kind", sa.Text(), nullable=False),
        sa.Column("by_person", sa.Boolean(), server_default=sa.text("false"), nullable=False),
        sa.Column("record_limit", sa.Integer(), nullable=True),
        sa.Column("from_start", sa.Boolean(), server_default=sa.text("false"), nullable=False),
        sa.Column("status", sa.Text(), server_default=sa.text("'queued'"), nullable=False),
        sa.Column("attempt", sa.BigInteger(), server_default=sa.text("1"), nullable=False),
        sa.Column(
            "attempts",
            postgresql.JSONB(none_as_null=True),
            server_default=sa.text("'[]'::jsonb"),
            nullable=False,
        ),
        sa.Column("attempt_started_at", sa.DateTime(timezone=True), nullable=True),
        sa.Column("error", postgresql.JSONB(none_as_null=True), nullable=True),
        sa.Column("wait_reason", sa.Text(), nullable=True),
        sa.Column("hold", postgresql.JSONB(none_as_null=True), nullable=True),
        sa.Column(
            "approved",
            postgresql.JSONB(none_as_null=True),
            server_default=sa.text("'[]'::jsonb"),
            nullable=False,
        ),
        sa.Column("cancel_requested", sa.Boolean(), server_default=sa.text("false"), nullable=False),
        sa.Column("lease_token", sa.Uuid(), nullable=True),
        sa.Column("lease_until", sa.DateTime(timezone=True), nullable=True),
        sa.Column("worker_id", sa.Uuid(), nullable=True),
        sa.Column("cursor", sa.LargeBinary(), nullable=True),
        sa.Column(
            "tally",
            postgresql.JSONB(none_as_null=True),
            server_default=sa.text("'{}'::jsonb"),
            nullable=False,
        ),
        sa.Column("due_at", sa.DateTime(timezone=True), server_default=sa.text("clock()"), nullable=False),
        sa.Column(
            "available_at", sa.DateTime(timezone=True), server_default=sa.text("clock()"), nullable=False
        ),
        sa.Column(
            "created_at", sa.DateTime(timezone=True), server_default=sa.text("clock()"), nullable=False
        ),
        sa.Column("started_at", sa.DateTime(timezone=True), nullable=True),
        sa.Column("finished_at", sa.DateTime(timezone=True), nullable=True),
        sa.CheckConstraint(
            "(status = 'running') = (lease_token IS NOT NULL)", name="runs_lease_while_running"
        ),
        sa.CheckConstraint(
            "(status IN ('queued', 'running', 'waiting', 'held')) = (finished_at IS NULL)",
            name="runs_finished_when_final",
        ),
        sa.ForeignKeyConstraint(["sync_id"], ["syncs.id"], name="runs_sync_id_fkey", ondelete="CASCADE"),
        sa.ForeignKeyConstraint(
            ["workspace_id"], ["workspaces.id"], name="runs_workspace_id_fkey", ondelete="CASCADE"
        ),
        sa.PrimaryKeyConstraint("id", name="runs_pkey"),
    )
    op.create_index(
        "runs_by_error",
        "runs",
        [sa.literal_column("(error ->> 'code'::text)"), "created_at", "id"],
        unique=False,
        postgresql_where=sa.text("error IS NOT NULL"),
    )
    op.create_index("runs_created_at_id_idx", "runs", ["created_at", "id"], unique=False)
    op.create_index(
        "runs_one_a_cursor",
        "runs",
        ["sync_id", "kind"],
        unique=True,
        postgresql_where=sa.text("finished_at IS NULL"),
    )
    op.create_index(
        "runs_one_a_tick",
        "runs",
        ["sync_id", "due_at"],
        unique=True,
        postgresql_where=sa.text("kind = 'scheduled'"),
    )
    op.create_index(
        "runs_one_running", "runs", ["sync_id"], unique=True, postgresql_where=sa.text("status = 'running'")
    )
    op.create_index(
        "runs_ready",
        "runs",
        ["available_at"],
        unique=False,
        postgresql_where=sa.text("status IN ('queued', 'waiting')"),
    )
    op.create_index("runs_status_created_at_id_idx", "runs", ["status", "created_at", "id"], unique=False)
    op.create_index("runs_sync_id_created_at_id_idx", "runs", ["sync_id", "created_at", "id"], unique=False)
    op.create_index(
        "runs_workspace_id_created_at_id_idx", "runs", ["workspace_id", "created_at", "id"], unique=False
    )
    op.create_table(
        "versions",
        sa.Column("sync_id", sa.Uuid(), nullable=False),
        sa.Column("number", sa.Integer(), autoincrement=False, nullable=False),
        sa.Column("digest", sa.Text(), nullable=False),
        sa.Column("draft", postgresql.JSONB(none_as_null=True), nullable=False),
        sa.Column("rule", postgresql.JSONB(none_as_null=True), nullable=False),
        sa.Column("destination_schema", postgresql.JSONB(none_as_null=True), nullable=True),
        sa.Column("source_id", sa.Uuid(), nullable=False),
        sa.Column("source_identity", sa.Text(), nullable=False),
        sa.Column("source_place", postgresql.JSONB(none_as_null=True), nullable=False),
        sa.Column("destination_id", sa.Uuid(), nullable=False),
        sa.Column("destination_identity", sa.Text(), nullable=False),
        sa.Column("destination_place", postgresql.JSONB(none_as_null=True), nullable=False),
        sa.Column("events", sa.Boolean(), nullable=False),
        sa.Column("audience", sa.Boolean(), nullable=False),
        sa.Column(
            "created_at", sa.DateTime(timezone=True), server_default=sa.text("clock()"), nullable=False
        ),
        sa.ForeignKeyConstraint(["sync_id"], ["syncs.id"], name="versions_sync_id_fkey", ondelete="CASCADE"),
        sa.PrimaryKeyConstraint("sync_id", "number", name="versions_pkey"),
    )
    op.create_index("versions_source_id_idx", "versions", ["source_id"], unique=False)
    op.create_table(
        "file_blocks",
        sa.Column("file_id", sa.Uuid(), nullable=False),
        sa.Column("name", sa.Text(), nullable=False),
        sa.Column("data", sa.LargeBinary(), nullable=False),
        sa.ForeignKeyConstraint(
            ["file_id"], ["files.id"], name="file_blocks_file_id_fkey", ondelete="CASCADE"
        ),
        sa.PrimaryKeyConstraint("file_id", "name", name="file_blocks_pkey"),
    )
    op.create_table(
        "journal_keys",
        sa.Column("view_id", sa.Uuid(), nullable=False),
        sa.Column("key", sa.LargeBinary(), nullable=False),
        sa.Column("position", sa.BigInteger(), nullable=False),
        sa.Column("version", sa.Numeric(), nullable=True),
        sa.Column("keyed", sa.Boolean(), nullable=False),
        sa.ForeignKeyConstraint(
            ["view_id"], ["journal_views.id"], name="journal_keys_view_id_fkey", ondelete="CASCADE"
        ),
        sa.PrimaryKeyConstraint("view_id", "key", name="journal_keys_pkey"),
    )
    op.create_index(
        "journal_keys_view_id_position_idx", "journal_keys", ["view_id", "position"], unique=False
    )
    op.create_table(
        "sightings",
        sa.Column("id", sa.Uuid(), server_default=sa.text("gen_random_uuid()"), nullable=False),
        sa.Column("run_id", sa.Uuid(), nullable=False),
        sa.Column("keys", sa.ARRAY(sa.LargeBinary()), nullable=False),
        sa.ForeignKeyConstraint(["run_id"], ["runs.id"], name="sightings_run_id_fkey", ondelete="CASCADE"),
        sa.PrimaryKeyConstraint("id", name="sightings_pkey"),
    )
    op.create_index("sightings_run_id_idx", "sightings", ["run_id"], unique=False)
    op.execute("ALTER TABLE reservations ALTER writes SET STORAGE EXTERNAL")
    op.execute("ALTER TABLE sightings ALTER keys SET STORAGE EXTERNAL")
    op.execute("ALTER TABLE file_blocks ALTER data SET STORAGE EXTERNAL")
