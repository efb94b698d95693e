"""What front ends show for a tool call. Plain JSON, because it is stored with the thread."""

import hashlib
from typing import Literal, NotRequired, TypedDict

from benthic.base.text import counted, one_line

_LABELS = {
    "apply_patch": "Patch",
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
    deleted: NotRequired[bool]
    moved_from: NotRequired[str]


class Diffs(TypedDict):
    kind: Literal["diffs"]
    diffs: list[Diff]  # of a patch, in its order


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


Display = Summary | Diff | Diffs | CommandEnd | Todos


def label(tool: str) -> str:
    return _LABELS.get(tool, tool)


def diffs_in(display: Display | None) -> list[Diff]:
    if display and display["kind"] == "diffs":
        return display["diffs"]
    return [display] if display and display["kind"] == "diff" else []


def diff_text(display: Display | None) -> str:
    """The hunks, and in a patch a line that names each file."""
    if display and display["kind"] == "diff":
        return display["diff"]
    return "".join(f"{each['path']}: {outcome_line(each, '')}\n{each['diff']}" for each in diffs_in(display))


def change_digest(display: Display | None) -> str | None:
    """Equal for diffs that add and remove the same lines, wherever in the file those now stand."""
    facts = ""
    for diff in diffs_in(display):
        lines = [line for line in diff["diff"].split("\n") if line.startswith(("+", "-"))]
        facts += ascii((diff["created"], diff["added"], diff["removed"], lines))
    return hashlib.sha256(facts.encode()).hexdigest() if facts else None


def summary(text: str) -> Summary:
    return {"kind": "summary", "text": text}


def shows_all(diff: Diff | Diffs) -> bool:
    if diff["kind"] == "diffs":
        return not any(each.get("cut") for each in diff["diffs"])
    return bool(diff["diff"]) and not diff.get("cut")


def outcome_line(display: Display | None, text: str) -> str:
    """How a call went, in a few words. `text` is what the model was told."""
    if display is None:
        return one_line(text)
    if display["kind"] == "summary":
        return one_line(display["text"])
    if display["kind"] == "diff":
        fate = "created, " if display["created"] else "deleted, " if display.get("deleted") else ""
        moved = f"moved from {display['moved_from']}, " if "moved_from" in display else ""
        return f"{fate}{moved}+{display['added']} -{display['removed']}"
    if display["kind"] == "diffs":
        diffs = display["diffs"]
        files = counted(len({each["path"] for each in diffs}), "file")
        return f"{files}, +{sum(each['added'] for each in diffs)} -{sum(each['removed'] for each in diffs)}"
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
