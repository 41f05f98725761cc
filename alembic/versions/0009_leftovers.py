"""What the guard measures a former ledger's removals against, and the ledgers that unlist the erased."""

import sqlalchemy as sa
from alembic import op

revision = "0009"
down_revision = "0008"


def upgrade() -> None:
    op.add_column("former_ledgers", sa.Column("records", sa.BigInteger, nullable=False, server_default="0"))
    op.add_column("former_ledgers", sa.Column("erased", sa.BigInteger))
