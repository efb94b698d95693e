"""How a tool call looks in an editor."""

import itertools
import json
import os
import re
from typing import Any

from acp import schema
from benthic.acp import markdown
from benthic.agent.events import ApprovalRequest, ToolFinished, ToolStarted
from benthic.base.text import one_line
from benthic.tools.display import Diff, label, outcome_line, shows_all

SHOWN_CHARACTERS = 20_000  # of one result
_KINDS = {
    "read": ("read_file", "read_job"),
    "edit": ("write_file", "edit_file"),
    "search": ("ls", "glob", "grep", "search_memory"),
    "execute": ("execute", "stop_job"),
    "fetch": ("web_search", "fetch_url", "http_request"),
    "think": ("task", "write_todos"),
}
_HUNK = re.compile(r"^@@ -\d+,\d+ \+(\d+),\d+ @@\n", re.MULTILINE)


def heading(call: ToolStarted | ApprovalRequest, cwd: str) -> dict[str, Any]:
    """The fields that name a call."""
    kind = next((kind for kind, names in _KINDS.items() if call.name in names), "other")
    title = call.subject if call.name == "execute" else f"{label(call.name)} {call.subject}"
    file = call.args.get("file_path") if kind in ("read", "edit") else None
    return {
        "tool_call_id": call.id,
        "title": one_line(title) + (" (subagent)" if call.parent else ""),
        "kind": kind,
        "raw_input": call.args,
        "locations": [schema.ToolCallLocation(path=_absolute(file, cwd))] if isinstance(file, str) else [],
    }


def preview(request: ApprovalRequest, cwd: str) -> list[Any]:
    """Everything that the call would run or change, since the title may be cut short."""
    shown, args = request.preview, dict(request.args)
    content: list[Any] = [text(markdown.plain(request.reason))]
    if shown and shown["kind"] == "diff":
        content += diffs(shown, cwd)
        args = {} if shows_all(shown) else args
    elif shown:
        content.append(text(markdown.plain(outcome_line(shown, ""))))
    if request.name == "execute" and isinstance(args.get("command"), str):
        content.append(text(markdown.block(args.pop("command"), "sh")))
    if args:
        content.append(text(markdown.block(json.dumps(args, ensure_ascii=False, indent=2), "json")))
    return content


def result(end: ToolFinished, cwd: str) -> list[Any]:
    if end.display and end.display["kind"] == "diff" and end.display["diff"]:
        return diffs(end.display, cwd)
    left_out = len(end.text) - SHOWN_CHARACTERS
    more = f"\n[{left_out:,} more characters]" if left_out > 0 else ""
    return [text(markdown.block(end.text[:SHOWN_CHARACTERS] + more))]


def diffs(diff: Diff, cwd: str) -> list[Any]:
    """One for each hunk: a thread keeps hunks, not whole files."""
    path = _absolute(diff["path"], cwd)
    return [
        schema.FileEditToolCallContent(
            path=path, old_text=None if diff["created"] else _side(hunk, "-"), new_text=_side(hunk, "+")
        )
        for hunk in _HUNK.split(diff["diff"])[2::2]
    ]


def text(content: str) -> schema.ContentToolCallContent:
    return schema.ContentToolCallContent(content=schema.TextContentBlock(text=content))


def _side(hunk: str, sign: str) -> str:
    lines = hunk.split("\n")
    return "".join(
        line[1:] + ("" if following.startswith("\\ No newline") else "\n")
        for line, following in itertools.pairwise(lines)
        if line[0] in (" ", sign)
    )


def _absolute(path: str, cwd: str) -> str:
    return os.path.normpath(os.path.join(cwd, os.path.expanduser(path)))
