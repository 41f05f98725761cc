"""The latest calls of a quota that counts in windows."""

import sqlalchemy as sa
from alembic import op

revision = "0011"
down_revision = "0010"


def upgrade() -> None:
    op.add_column("buckets", sa.Column("turns", sa.ARRAY(sa.DateTime(timezone=True))))
