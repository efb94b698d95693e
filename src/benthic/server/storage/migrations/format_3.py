"""Lets events and checkpoints be stored as patches, and indexes threads by their metadata on SQLite."""

import sqlalchemy as sa
from alembic import op

revision = "3"
down_revision = "2"

# SQLite ends a string at a NUL, which would make "ann\0" pass for "ann". Escaped backslashes go first,
# so that the text after one is not taken for an escape.
_ADD_LABELS = r"""
INSERT OR IGNORE INTO thread_labels (key, value, is_whole, thread_id)
SELECT entry.key,
    CASE leaf.type WHEN 'text' THEN substr(leaf.atom, 1, 200) ELSE CAST(round(leaf.atom) AS INTEGER) END,
    entry.type = 'text',
    {thread}.thread_id
FROM {source} json_each(replace(replace({thread}.metadata, '\\', '\u005c'), '\u0000', '\ufffd')) AS entry,
    json_tree(CASE
        WHEN entry.atom IS NULL THEN entry.value
        WHEN entry.type = 'text' THEN json_quote(entry.atom)
        ELSE CAST(round(entry.atom) AS INTEGER)
    END) AS leaf
WHERE NOT {thread}.hidden AND leaf.atom IS NOT NULL
"""


def upgrade() -> None:
    op.add_column("events", sa.Column("size", sa.Integer()))
    op.add_column("events", sa.Column("base", sa.BigInteger()))
    op.add_column("thread_checkpoints", sa.Column("base_id", sa.String(36)))
    owner = sa.ForeignKey("threads.thread_id", ondelete="CASCADE")
    op.create_table(
        "thread_labels",
        sa.Column("key", sa.Text(), primary_key=True),
        sa.Column("value", sa.Text(), primary_key=True),
        sa.Column("is_whole", sa.Boolean(), primary_key=True),
        sa.Column("thread_id", sa.String(36), owner, primary_key=True, index=True),
        sqlite_with_rowid=False,
    )
    if op.get_bind().dialect.name == "sqlite":
        _label_threads()


def _label_threads() -> None:
    """With triggers, so that an older server that is still draining keeps the index right too."""
    add = _ADD_LABELS.format(thread="new", source="")
    op.execute(_ADD_LABELS.format(thread="threads", source="threads,"))
    op.execute(f"CREATE TRIGGER label_thread AFTER INSERT ON threads WHEN NOT new.hidden BEGIN {add}; END")
    op.execute(
        "CREATE TRIGGER relabel_thread AFTER UPDATE OF metadata ON threads WHEN new.metadata != old.metadata"
        f" BEGIN DELETE FROM thread_labels WHERE thread_id = old.thread_id; {add}; END"
    )
