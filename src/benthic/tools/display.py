"""What front ends show for a tool call. Plain JSON, because it is stored with the thread."""

import hashlib
from typing import Literal, NotRequired, TypedDict

from benthic.base.text import one_line

_LABELS = {
    "ask_user": "Ask",
    "edit_file": "Edit",
    "execute": "Run",
    "fetch_url": "Fetch",
    "glob": "Find",
    "grep": "Search",
    "http_request": "Request",
    "ls": "List",
    "read_file": "Read",
    "read_job": "Check",
    "stop_job": "Stop",
    "task": "Subagent",
    "web_search": "Search the web",
    "write_file": "Write",
    "write_job": "Type into",
    "write_todos": "Todos",
}


class Summary(TypedDict):
    kind: Literal["summary"]
    text: str  # a few words, such as "120 lines" or "3 matches in 2 files"


class Diff(TypedDict):
    kind: Literal["diff"]
    path: str
    created: bool
    added: int
    removed: int
    diff: str  # unified hunks, without the file header
    cut: NotRequired[bool]  # some lines, or the ends of some, are left out


class CommandEnd(TypedDict):
    kind: Literal["command"]
    status: Literal["exited", "timed_out", "interrupted", "background"]
    exit_code: int | None
    seconds: float
    tail: str  # the last few lines
    log: str | None  # set when the model got only part of the output


class TodoItem(TypedDict):
    content: str
    status: Literal["pending", "in_progress", "completed"]


class Todos(TypedDict):
    kind: Literal["todos"]
    todos: list[TodoItem]


Display = Summary | Diff | CommandEnd | Todos


def label(tool: str) -> str:
    return _LABELS.get(tool, tool)


def change_digest(display: Display | None) -> str | None:
    """Equal for diffs that add and remove the same lines, wherever in the file those now stand."""
    if display is None or display["kind"] != "diff":
        return None
    lines = [line for line in display["diff"].split("\n") if line.startswith(("+", "-"))]
    facts = (display["created"], display["added"], display["removed"], lines)
    return hashlib.sha256(ascii(facts).encode()).hexdigest()


def summary(text: str) -> Summary:
    return {"kind": "summary", "text": text}


def shows_all(diff: Diff) -> bool:
    return bool(diff["diff"]) and not diff.get("cut")


def outcome_line(display: Display | None, text: str) -> str:
    """How a call went, in a few words. `text` is what the model was told."""
    if display is None:
        return one_line(text)
    if display["kind"] == "summary":
        return one_line(display["text"])
    if display["kind"] == "diff":
        return f"{'created, ' if display['created'] else ''}+{display['added']} -{display['removed']}"
    if display["kind"] == "todos":
        done = sum(todo["status"] == "completed" for todo in display["todos"])
        return f"{done} of {len(display['todos'])} done"
    if display["status"] == "exited":
        return f"exit {display['exit_code']} in {display['seconds']:.1f}s"
    return (
        "running in the background"
        if display["status"] == "background"
        else display["status"].replace("_", " ")
    )
