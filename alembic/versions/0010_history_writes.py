"""Whether a record's last write was history."""

import sqlalchemy as sa
from alembic import op

revision = "0010"
down_revision = "0009"


def upgrade() -> None:
    op.add_column("ledger", sa.Column("history", sa.Boolean))
