"""Alembic runs this for the migrations of any of our databases."""

from alembic import context

context.configure(**context.config.attributes, render_as_batch=True)
context.run_migrations()
