"""Marks the assistant of an app's only graph, so that a new name for that graph can be told."""

import sqlalchemy as sa
from alembic import op

revision = "2"
down_revision = "1"


def upgrade() -> None:
    op.add_column("assistants", sa.Column("is_sole", sa.Boolean()))
