"""Adds what callers have used of their limits."""

import sqlalchemy as sa
from alembic import op

revision = "6"
down_revision = "5"


def upgrade() -> None:
    op.create_table(
        "charges",
        sa.Column("meter", sa.Text(), primary_key=True),
        sa.Column("charge_id", sa.Text(), primary_key=True),
        sa.Column("amount", sa.Double(), nullable=False),
        sa.Column("expires_at", sa.DateTime(), nullable=False),
        sa.Column("held_until", sa.DateTime()),
    )
    op.create_index("ix_charges_expires_at", "charges", ["expires_at"])
