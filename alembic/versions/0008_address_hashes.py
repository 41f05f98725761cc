"""A ledger row can be found by the path that its record has at an API."""

import sqlalchemy as sa
from alembic import op

revision = "0008"
down_revision = "0007"


def upgrade() -> None:
    op.add_column("ledger", sa.Column("address_hash", sa.BigInteger))
    op.create_index(
        "ledger_address_hash_idx",
        "ledger",
        ["address_hash"],
        postgresql_where=sa.text("address_hash IS NOT NULL"),
    )
