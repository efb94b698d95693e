"""Logs on stderr, one line each. Ours carry ids and outcomes, never headers, queries or bodies."""

import json
import logging
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from datetime import UTC, datetime
from typing import Any, TextIO

from benthic.base.errors import BenthicError
from benthic.base.secrets import hide_secrets
from benthic.base.text import visible

logger = logging.getLogger("benthic.server")
_MAX_PRINTED = 80_000  # or a host would cut the line, and lose its id
_run_fields: ContextVar[dict[str, str]] = ContextVar("run_fields")


def log(event: str, *, level: int = logging.INFO, error: BaseException | None = None, **fields: Any) -> None:
    logger.log(level, event, exc_info=error, extra={"fields": fields})


def log_tool_failure(tool: str, error: BaseException) -> None:
    """Log it once, however many tools and middleware it passes through."""
    if not vars(error).get("_is_logged"):
        vars(error)["_is_logged"] = True
        # Our own errors name their cause and fix, which a traceback would bury. A note may hold Node's.
        if isinstance(error, BenthicError) and not hasattr(error, "__notes__"):
            log("tool failed", level=logging.WARNING, tool=tool, cause=str(error))
        else:
            log("tool failed", level=logging.WARNING, error=error, tool=tool)


@contextmanager
def naming_run(run_id: str) -> Iterator[None]:
    """Add the run's id to each line that is logged within, by any logger, task or thread."""
    token = _run_fields.set(fields := {"run_id": run_id})
    try:
        yield
    finally:
        fields.clear()  # for a task that the run began, and that goes on to serve others
        _run_fields.reset(token)


class RunOutput:
    """Stands in for stdout or stderr, and makes each line that a run prints a JSON log line with its id."""

    def __init__(self, stream: TextIO) -> None:
        self._stream, self._unfinished = stream, threading.local()

    def write(self, text: str) -> int:
        if not (fields := dict(_run_fields.get({}))):
            return self._stream.write(text)
        began_in, start = getattr(self._unfinished, "line", (fields, ""))
        if began_in != fields:  # runs share threads
            self._log([start], began_in)
            start = ""
        *lines, rest = (start + text).split("\n")
        self._unfinished.line = fields, rest[:_MAX_PRINTED]
        self._log(lines, fields)
        return len(text)

    def _log(self, lines: list[str], fields: dict[str, str]) -> None:
        for line in filter(str.strip, lines):
            level = "error" if line.lower().startswith("error") else "info"
            time = datetime.now(UTC).isoformat(timespec="milliseconds")
            entry = {"time": time, "level": level, "logger": "print", "event": line[:_MAX_PRINTED]}
            self._stream.write(json.dumps(entry | fields) + "\n")

    def __getattr__(self, name: str) -> Any:
        return getattr(self._stream, name)


def _fields(record: logging.LogRecord) -> dict[str, Any]:
    return {**getattr(record, "fields", {}), **_run_fields.get({})}


def configure(log_format: str, level: str) -> None:
    handler = logging.StreamHandler()
    handler.setFormatter(_Json() if log_format == "json" else _Text())
    # A stream is cut on purpose at shutdown, so that its client reconnects.
    handler.addFilter(lambda record: record.msg != "ASGI callable returned without completing response.")
    logging.basicConfig(level=level.upper(), handlers=[handler], force=True)
    logging.captureWarnings(True)
    # The HTTP clients log whole URLs, which may hold keys, and the MCP client logs session ids.
    for name in ("alembic", "dbos", "httpcore", "httpx", "httpx2", "mcp", "uvicorn"):
        logging.getLogger(name).setLevel(logging.WARNING)
    # DBOS adds a handler of its own to a logger that has none.
    logging.getLogger("dbos").addHandler(logging.NullHandler())


def _guarded(record: logging.LogRecord, line: str) -> str:
    is_trouble = record.levelno >= logging.WARNING or record.exc_info
    return hide_secrets(line) if is_trouble else line


class _Json(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        line = {
            "time": datetime.fromtimestamp(record.created, UTC).isoformat(timespec="milliseconds"),
            "level": record.levelname.lower(),
            "logger": record.name,
            "event": record.getMessage(),
            **_fields(record),
        }
        if record.exc_info:
            line["traceback"] = self.formatException(record.exc_info)
        return _guarded(record, json.dumps(line, default=str))


class _Text(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        fields = [f"{name}={value}" for name, value in _fields(record).items()]
        words = [self.formatTime(record, "%H:%M:%S"), record.levelname.lower(), record.getMessage(), *fields]
        traceback = "\n" + self.formatException(record.exc_info) if record.exc_info else ""
        return visible(_guarded(record, " ".join(words) + traceback))
