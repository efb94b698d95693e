"""The first tables."""

from typing import Any

import sqlalchemy as sa
from alembic import op

revision = "1"
down_revision = None


def _texts(*names: str, nullable: bool = False) -> list[sa.Column[Any]]:
    return [sa.Column(name, sa.Text, nullable=nullable) for name in names]


def _moments(*names: str) -> list[sa.Column[Any]]:
    return [sa.Column(name, sa.DateTime, nullable=False) for name in names]


def _owned(table: str, key: str, owner: str, parent: str, *rest: Any) -> None:
    op.create_table(
        table,
        sa.Column(key, sa.Text, primary_key=True),
        sa.Column(owner, sa.Text, sa.ForeignKey(f"{parent}.id", ondelete="CASCADE"), nullable=False),
        *rest,
    )


def upgrade() -> None:
    op.create_table("host_seal", sa.Column("proof", sa.Text, primary_key=True))
    op.create_table(
        "host_workspaces",
        sa.Column("id", sa.Text, primary_key=True),
        *_moments("created_at"),
        *_texts("secrets", nullable=True),
    )
    _owned(
        *("host_keys", "id", "workspace", "host_workspaces"),
        *_texts("hash", "name"),
        *_moments("created_at"),
        sa.Column("revoked_at", sa.DateTime),
        sa.UniqueConstraint("hash"),
    )
    _owned("host_sessions", "hash", "key_id", "host_keys", *_moments("expires_at"))
    _owned(
        *("host_deployments", "id", "workspace", "host_workspaces"),
        *_texts("name", "slug", "type", "secrets", "database_password"),
        *_texts("live_revision", nullable=True),
        sa.Column("deleting", sa.Boolean, nullable=False),
        *_moments("created_at", "updated_at"),
        sa.UniqueConstraint("slug"),
        sa.UniqueConstraint("workspace", "name"),
    )
    _owned(
        *("host_revisions", "id", "deployment_id", "host_deployments"),
        sa.Column("number", sa.Integer, nullable=False),
        sa.Column("restores", sa.Integer),
        *_texts("build", "status", "secrets"),
        *_texts("problem", nullable=True),
        *_moments("created_at", "updated_at"),
        sa.UniqueConstraint("deployment_id", "number"),
    )
    op.create_table(
        "host_logs",
        sa.Column("id", sa.BigInteger().with_variant(sa.Integer(), "sqlite"), primary_key=True),
        sa.Column(
            "revision_id", sa.Text, sa.ForeignKey("host_revisions.id", ondelete="CASCADE"), nullable=False
        ),
        *_moments("time"),
        *_texts("kind", "level", "message"),
        sqlite_autoincrement=True,
    )
    op.create_index("ix_host_logs_revision", "host_logs", ["revision_id", "kind", "id"])
    _owned(
        *("host_repos", "id", "workspace", "host_workspaces"),
        *_texts("handle", "type"),
        *_texts("description", "readme", nullable=True),
        sa.Column("tags", sa.JSON, nullable=False),
        *_moments("created_at", "updated_at"),
        sa.UniqueConstraint("workspace", "handle"),
    )
