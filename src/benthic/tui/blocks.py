"""How messages, tool calls, diffs and todo lists look."""

import re
from collections.abc import Sequence
from pathlib import PurePath

from benthic.agent.events import ToolFinished, ToolStarted
from benthic.base.text import counted, one_line
from benthic.tools.display import Diff, Diffs, TodoItem, label, outcome_line
from benthic.tui.lines import Line, Span, clip, indent, line_width, pad, paragraph, wrap

_TODO_LOOKS = {
    "completed": (("class:good", "  ✓ "), "dim"),
    "in_progress": (("class:accent", "  ▸ "), "bold"),
    "pending": (("dim", "  ○ "), ""),
}
_HUNK = re.compile(r"@@ -(\d+)(?:,\d+)? \+(\d+)")
_MAX_SAID_LINES = 12
_BAR = ("dim", "  │ ")


def said(text: str, width: int) -> list[Line]:
    rows = wrap([("class:said", text[:20_000])], width - 3)
    if len(rows) > _MAX_SAID_LINES:
        rest = f"… {counted(text.count(chr(10)) + 1, 'line')}, {counted(len(text), 'character')} in all"
        rows[_MAX_SAID_LINES - 1 :] = [[("class:said dim", rest)]]
    size = max(map(line_width, rows)) + 1
    rows = [pad(row, size, "class:said") for row in rows]
    return indent(rows, ("class:said class:accent bold", "❯ "), ("class:said", "  "))


def warning(text: str, width: int) -> list[Line]:
    return paragraph(text, width, marker=("class:caution bold", "! "))


def error(text: str, width: int) -> list[Line]:
    return paragraph(text, width, "class:bad", marker=("class:bad bold", "✗ "))


def call_line(marker: Span, call: ToolStarted, outcome: Span, width: int) -> Line:
    ending = clip([("dim", " · "), outcome], width // 2) if outcome[1] else []
    start = [marker, ("bold", label(call.name)), ("", " " + one_line(call.subject, width))]
    return clip(start, width - line_width(ending)) + ending


def finished_call(call: ToolStarted, end: ToolFinished, width: int, refused: str = "refused") -> list[Line]:
    marker = {"ok": ("class:good", "● "), "failed": ("class:bad", "✗ ")}.get(
        end.status, ("class:caution", "○ ")
    )
    if end.status != "ok" and end.display is None:
        reason = wrap([("dim", one_line(end.text, 400))], width - 4)
        return [
            call_line(marker, call, ("dim", refused if end.status == "refused" else end.status), width),
            *indent(reason, _BAR, _BAR),
        ]
    outcome = ("dim" if end.status == "ok" else "class:bad", outcome_line(end.display, end.text))
    return [call_line(marker, call, outcome, width)]


def rejected_call(call: ToolStarted, reason: str, width: int) -> list[Line]:
    line = call_line(("class:caution", "○ "), call, ("dim", "rejected"), width)
    return [line, *(indent(wrap([("dim", reason)], width - 4), _BAR, _BAR) if reason else [])]


def stopped_call(call: ToolStarted, width: int) -> Line:
    return call_line(("class:caution", "○ "), call, ("dim", "stopped, may have run"), width)


def output_tail(text: str, width: int, rows: int) -> list[Line]:
    # What a progress bar overwrote with a carriage return is left out.
    lines = [line.rstrip("\r").rpartition("\r")[2] for line in text.rstrip().split("\n")[-rows:]]
    return [clip([_BAR, ("dim", line)], width) for line in lines] if text.strip() else []


def whole_output(text: str, width: int) -> list[Line]:
    return indent(wrap([("", text.rstrip())], width - 4, words=False), _BAR, _BAR)


def todo_list(todos: Sequence[TodoItem], width: int) -> list[Line]:
    looks = [(*_TODO_LOOKS[todo["status"]], todo["content"]) for todo in todos]
    return [clip([marker, (style, content)], width) for marker, style, content in looks]


def diff_lines(diff: Diff | Diffs, width: int, limit: int | None = None) -> list[Line]:
    """Draw a diff with line numbers, or each of a patch under its file's name. `limit` is for each file."""
    if diff["kind"] == "diff":
        return _hunk_lines(diff, width, limit)
    lines: list[Line] = []
    for each in diff["diffs"]:
        heading = wrap([("bold", each["path"]), ("dim", f" · {outcome_line(each, '')}")], width - 2)
        lines += [*indent(heading, ("", "  "), ("", "  ")), *_hunk_lines(each, width, limit)]
    return lines


def _hunk_lines(diff: Diff, width: int, limit: int | None) -> list[Line]:
    """Long lines wrap, so that nothing is off screen."""
    from benthic.tui.highlight import Highlighter

    source = diff["diff"].split("\n")[:-1]
    language = PurePath(diff["path"]).suffix[1:]
    digits = len(
        str(len(source) + max((int(n) for hunk in _HUNK.findall(diff["diff"]) for n in hunk), default=0))
    )
    rows: list[tuple[str, Line]] = []
    old = new = 1
    before, after = Highlighter(language), Highlighter(language)
    for text in source[:limit]:
        sign, code = text[:1], text[1:].removesuffix("\r")
        if hunk := _HUNK.match(text):
            old, new = int(hunk[1]), int(hunk[2])
            before, after = Highlighter(language), Highlighter(language)
            if rows:
                rows.append(("", [("dim", "⋮".rjust(digits))]))
        elif sign == "\\":
            rows.append(("", clip([("dim", " " * (digits + 2) + code)], width - 2)))
        else:
            tint, color = {"+": ("class:added", "class:good"), "-": ("class:removed", "class:bad")}.get(
                sign, ("", "")
            )
            sides = [side for side, absent in ((before, "+"), (after, "-")) if sign != absent]
            spans = [side.add([code])[0] for side in sides][-1]
            wrapped = wrap(
                [(f"{style} {tint or 'class:unchanged'}", part) for style, part in spans],
                width - digits - 6,
                words=False,
            )
            gutter = [
                (f"dim {tint}", f"{old if sign == '-' else new:>{digits}} "),
                (f"{color} {tint}", f"{sign} "),
            ]
            rows += [(tint, [*gutter, *wrapped[0]])]
            rows += [(tint, [(tint, " " * (digits + 3)), *row]) for row in wrapped[1:]]
            old, new = old + (sign != "+"), new + (sign != "-")
    size = max((line_width(row) for _, row in rows), default=0) + 1
    return [[("", "  "), *(pad(row, size, tint) if tint else row)] for tint, row in rows]
