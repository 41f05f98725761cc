"""A push's receipt remembers what came with it."""

import sqlalchemy as sa
from alembic import op

revision = "0005"
down_revision = "0004"


def upgrade() -> None:
    op.add_column("journal_receipts", sa.Column("content_hash", sa.LargeBinary))
