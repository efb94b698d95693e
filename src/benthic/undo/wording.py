"""How undos and a turn's changes are put to the user and to the model."""

import time
from collections.abc import Callable, Sequence

from benthic.base.text import counted
from benthic.tools.display import Diff
from benthic.tools.files.document import Document
from benthic.tools.files.line_diff import diff
from benthic.tools.files.naming import printable
from benthic.undo.history import Outcome, Plan
from benthic.undo.planning import Left
from benthic.undo.states import ABSENT, Change, State

REWOUND = "The user went back to this point, dropping later turns. Files may differ from what you last saw."
MAX_LISTED = 200
_MAX_FOR_MODEL = 30
_MAX_DIFFED_BYTES = 2_000_000
Read = Callable[[State], bytes]


def preview(plan: Plan, read: Read, cwd: str) -> list[str]:
    when = time.strftime("%Y-%m-%d %H:%M", time.localtime(plan.time))
    if plan.resumes and not plan.reverses:
        opposite = "redo" if plan.kind == "undo" else "undo"
        lines = [f'Take back the interrupted {opposite} of "{plan.title}" ({when}):']
    elif plan.resumes:
        lines = [f'Finish the interrupted {plan.kind} of "{plan.title}" ({when}):']
    elif plan.kind == "redo":
        lines = [f'Redo "{plan.title}" (undone {when}):']
    else:
        later = f" and {counted(len(plan.reverses) - 1, 'later turn')}" if len(plan.reverses) > 1 else ""
        lines = [f'Undo "{plan.title}" ({when}){later}:']
    # Deletions first, so that a long list can't hide them.
    steps = sorted(plan.steps, key=lambda step: step.after != ABSENT)
    for step in steps[:MAX_LISTED]:
        verb = "delete" if step.after == ABSENT else "recreate" if step.before == ABSENT else "restore"
        changed = _diff(step, read, cwd)
        details = [f"+{changed['added']} -{changed['removed']}"] if changed else []
        details += _other_details(step) + (
            ["keeps the changes made since"] if step.path in plan.merged else []
        )
        lines.append(f"  {verb:8} {_name(step, cwd)}" + (f" ({', '.join(details)})" if details else ""))
    lines += _more(steps) if steps else ["  No file would change."]
    return lines + _left("Left as it is:", plan.left, cwd) + plan.remarks


def report(plan: Plan, outcome: Outcome, cwd: str) -> list[str]:
    verb, opposite = ("Undid", "Redo") if plan.kind == "undo" else ("Redid", "Undo")
    lines = [f"{verb} {counted(len(outcome.done), 'change')}. {opposite} takes that back."]
    if not outcome.done:
        lines = ["No file was changed."]
    lines += _left("Could not be changed:", outcome.failed, cwd)
    if not outcome.finished:
        lines.append(f"Fix that and {plan.kind} again to finish.")
    copies = list(outcome.copies.items())
    for path, copy in copies[:MAX_LISTED]:
        lines.append(f"The version of {_short(path, cwd)} that was not put back: {printable(str(copy))}")
    return lines + _more(copies)


def for_model(plan: Plan, outcome: Outcome, cwd: str) -> str:
    """One line."""

    def listed(paths: list[str]) -> str:
        rest = len(paths) - _MAX_FOR_MODEL
        return ", ".join(_short(path, cwd) for path in paths[:_MAX_FOR_MODEL]) + (
            f" and {rest} more" if rest > 0 else ""
        )

    turns = f'the turn "{plan.title}"' + (" and all later ones" if len(plan.reverses) > 1 else "")
    what = "undid the file changes" if plan.kind == "undo" else "brought back the undone file changes"
    text = f"The user {what} of {turns}. Changed on disk: {listed([step.path for step in outcome.done])}."
    if left := [left.path for left in [*plan.left, *outcome.failed]]:
        text += f" Left as they were: {listed(left)}."
    return text + " Read files again before relying on them."


def diffs(changes: Sequence[Change], read: Read, cwd: str) -> list[Diff | str]:
    shown: list[Diff | str] = []
    for change in changes[:MAX_LISTED]:
        changed, details = _diff(change, read, cwd), _other_details(change)
        if change.after == ABSENT or details or not changed:
            verb = (
                "deleted" if change.after == ABSENT else "created" if change.before == ABSENT else "changed"
            )
            shown.append(f"{_name(change, cwd)}: {', '.join([verb, *details])}")
        if changed:
            shown.append(changed)
    return [*shown, *_more(changes)]


def _diff(change: Change, read: Read, cwd: str) -> Diff | None:
    if "uncovered" in (change.before.kind, change.after.kind):
        return None
    old, new = read(change.before), read(change.after)
    if old == new or max(len(old), len(new)) > _MAX_DIFFED_BYTES:
        return None
    before, after = Document.parse(old), Document.parse(new)
    if before is None or after is None or before.text == after.text:
        return None
    return diff(_short(change.path, cwd), None if change.before == ABSENT else before.text, after.text)


def _other_details(change: Change) -> list[str]:
    before, after = change.before, change.after
    if why := before.why or after.why:
        return [f"not covered: {why}"]
    if after.kind == "link":
        return [f"a link to {printable(after.ref)}"]
    if before.kind == after.kind and before.mode != after.mode:
        return [f"mode {before.mode:o} to {after.mode:o}"]
    if before.kind != after.kind and ABSENT not in (before, after):
        return [f"a {after.kind} in place of a {before.kind}"]
    return []


def _left(heading: str, left: Sequence[Left], cwd: str) -> list[str]:
    lines = [f"  {_short(path, cwd)}: {reason}" for path, reason, _ in left[:MAX_LISTED]]
    return [heading, *lines, *_more(left)] if left else []


def _more(items: Sequence[object]) -> list[str]:
    return [f"  and {len(items) - MAX_LISTED:,} more"] if len(items) > MAX_LISTED else []


def _name(change: Change, cwd: str) -> str:
    state = change.before if change.after == ABSENT else change.after
    return _short(change.path, cwd) + ("/" if state.is_folder else "")


def _short(path: str, cwd: str) -> str:
    return printable(path.removeprefix(cwd.rstrip("/") + "/"))
