"""Turns whatever ended a turn into one line that names the cause and the fix."""

import sqlite3
from pathlib import Path

from langgraph.errors import GraphRecursionError

from benthic.agent.graph import MAX_GRAPH_STEPS
from benthic.base.errors import BenthicError
from benthic.base.storage import (
    storage_error,
)
from benthic.base.text import one_line
from benthic.models.faults import explanation_of


def describe(error: BaseException, database: Path) -> str:
    if isinstance(error, BenthicError):
        return str(error)
    if explanation := explanation_of(error):
        return explanation
    if isinstance(error, sqlite3.Error):
        return str(storage_error(database, error))
    if isinstance(error, OSError) and error.strerror and not isinstance(error, ConnectionError):
        return (
            f"{error.strerror}: {error.filename or database.parent}. Check the disk's space and permissions."
        )
    if isinstance(error, GraphRecursionError):
        return f"The turn reached the limit of {MAX_GRAPH_STEPS:,} steps. Send another message to go on."
    return one_line(f"{type(error).__name__}: {error}", 600)
