"""One installation of the operator's app for each account, shared by its connections."""

import sqlalchemy as sa
from alembic import op
from sqlalchemy.dialects.postgresql import JSONB

revision = "0007"
down_revision = "0006"


def upgrade() -> None:
    op.create_table(
        "installations",
        sa.Column("id", sa.Uuid, primary_key=True, server_default=sa.text("gen_random_uuid()")),
        sa.Column("kind", sa.Text, nullable=False),
        sa.Column("config", JSONB, nullable=False),
        sa.Column("key", sa.LargeBinary, nullable=False),
        sa.Column("secret", sa.LargeBinary),
        sa.Column("state", sa.LargeBinary),
        sa.Column("locked_until", sa.DateTime(timezone=True)),
        sa.Column("claim_hash", sa.LargeBinary, unique=True),
        sa.Column("kept_until", sa.DateTime(timezone=True), nullable=False),
        sa.UniqueConstraint("kind", "config"),
    )
    reference = sa.ForeignKey("installations.id", ondelete="RESTRICT")
    op.add_column("connections", sa.Column("installation_id", sa.Uuid, reference))
    op.create_index("connections_installation_id_idx", "connections", ["installation_id"])
    op.create_index("connections_config_idx", "connections", ["config"], postgresql_using="hash")
    op.alter_column("pending_installs", "workspace_id", nullable=True)
