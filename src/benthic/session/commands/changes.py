"""Slash commands that show and review changes: those of turns, of the working tree, or of a branch."""

import asyncio
import os
import re
import shlex
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from itertools import chain, islice
from typing import TYPE_CHECKING

from benthic.base.errors import BenthicError
from benthic.base.secrets import is_secret
from benthic.base.text import counted, one_line
from benthic.session.command import Choice, Command, FrontEnd
from benthic.tools.display import Diff
from benthic.workspace import git_changes
from benthic.workspace.git_changes import Changes, FilePatch, Git, changes_since

if TYPE_CHECKING:
    from benthic.session.session import Session

MAX_FILES = 200
MAX_REVIEWED_CHARS = 200_000
_MAX_SHOWN_LINES = 1000  # of each file
_HUNK = re.compile(r"@@ -[\d,]+ \+(\d+)")


async def diff(front: FrontEnd, argument: str) -> None:
    shown = await front.working("Comparing", asyncio.to_thread(_diffs, front.session, argument))
    for each in shown:
        if isinstance(each, str):
            front.say(each)
        else:
            front.diff(each)


def _diffs(session: "Session", argument: str) -> list[Diff | str]:
    from benthic.undo.history import NothingToDo

    nothing = "No turn has changed any file."
    if argument.lower() in ("all", "session"):
        return session.undo.diffs(whole_session=True) or [nothing]
    if argument:
        return _in_git(session, argument)
    try:
        if last_turn := session.undo.diffs(whole_session=False):
            return last_turn
    except NothingToDo as error:
        nothing = str(error)
    with suppress(BenthicError):  # as outside a repository
        return [nothing, *_in_git(session, "HEAD")]
    return [nothing]


def _in_git(session: "Session", base: str) -> list[Diff | str]:
    git = _git(session)
    changes = changes_since(git, base)
    if not changes:
        return [f"There are no changes {changes.title}."]
    shown: list[Diff | str] = [f"Changes {changes.title}, in {counted(len(changes), 'file')}:"]
    for patch in _patches(git, changes):
        if patch.remarks and (patch.remarks not in (("created",), ("deleted",)) or not patch.hunks):
            shown.append(f"{one_line(patch.path)}: {', '.join(patch.remarks)}")
        if patch.hunks:
            shown.append(_as_diff(patch))
    return shown + ([f"and {len(changes) - MAX_FILES:,} more"] if len(changes) > MAX_FILES else [])


def _as_diff(patch: FilePatch) -> Diff:
    lines = patch.hunks.split("\n")[:-1]
    added, removed = (sum(line.startswith(sign) for line in lines) for sign in "+-")
    kept = [line if len(line) < 2000 else f"{line[:2000]}…" for line in lines[:_MAX_SHOWN_LINES]]
    if more := len(lines) - len(kept):
        kept.append(f"\\ {counted(more, 'more line')} not shown")
    body, created = "\n".join(kept) + "\n", "created" in patch.remarks
    shown = Diff(kind="diff", path=patch.path, created=created, added=added, removed=removed, diff=body)
    return shown | {"deleted": "deleted" in patch.remarks}


async def review(front: FrontEnd, base: str) -> None:
    session = front.session
    subject, brief = await front.working("Comparing", asyncio.to_thread(_brief, session, base))
    await front.working("Reviewing", session.asides().review(f"/review {base}".strip(), subject, brief))


def _brief(session: "Session", base: str) -> tuple[str, str]:
    """What is to be reviewed, in a few words and in full."""
    git = _git(session)
    changes = changes_since(git, base or "HEAD")
    if not changes and not base and (main := git_changes.main_branch(git)):
        changes = changes_since(git, main)
    if not changes:
        raise BenthicError(f"There are no changes {changes.title}. Name a base, as in /review HEAD~1.")
    # A character for each token leaves about three quarters of the window for reading around.
    room, parts, unseen = min(session.context_window or MAX_REVIEWED_CHARS, MAX_REVIEWED_CHARS), [], []
    for patch in _patches(git, changes):
        names = {patch.path, patch.old_path or patch.path}
        if any(map(is_secret, names)):
            parts.append(f"## {patch.path}\nNot shown, since it may hold secrets.")
        elif any(session.gate.permissions.hides(str(git.folder / name)) for name in names):
            parts.append(f"## {patch.path}\nNot shown, since the user's rules don't let you read it.")
        elif len(part := _numbered(patch)) <= room:
            room -= len(part)
            parts.append(part)
        else:
            unseen.append(patch.path)
    if more := max(0, len(changes) - MAX_FILES):
        unseen.append(f"{more:,} more")
    subject = f"Review the changes {changes.title}, in {counted(len(changes), 'file')}"
    command = shlex.join(["git", "diff", *changes.revisions])
    lines = [
        f"{subject}. They are those of `{command}`{', and the untracked files' if changes.untracked else ''}."
    ]
    lines.append(f"Paths start at {git.folder}. Each line starts with its number in the new file.")
    if unseen:
        lines.append(f"These didn't fit here. Read them, or say that you didn't: {', '.join(unseen)}.")
    return subject, "\n\n".join(lines + parts)


def _numbered(patch: FilePatch) -> str:
    """Models miscount from a hunk's header, and findings must name the right line."""
    lines, number = [" · ".join([f"## {patch.path}", *patch.remarks])], 0
    for line in patch.hunks.split("\n")[:-1]:
        if hunk := _HUNK.match(line):
            number = int(hunk[1])
        is_in_new = line.startswith((" ", "+"))
        lines.append(f"{number}|{line}" if is_in_new else line if hunk else f"|{line}")
        number += is_in_new
    return "\n".join(lines)


def _patches(git: Git, changes: Changes) -> Iterator[FilePatch]:
    untracked = (_new_file(git, name) for name in changes.untracked)
    for patch in islice(chain(changes.patches, untracked), MAX_FILES):
        yield replace(patch, hunks=os.fsencode(patch.hunks).decode(errors="replace"))


def _new_file(git: Git, name: str) -> FilePatch:
    from benthic.tools.files import line_diff
    from benthic.tools.files.text import Document

    path, remark = git.folder / name, "binary or too large to show"
    try:
        if path.is_symlink():
            remark = f"a link to {one_line(os.readlink(path))}"
        elif not path.is_file():
            remark = "a repository"
        elif path.stat().st_size <= git_changes.MAX_FILE_BYTES and (
            read := Document.parse(path.read_bytes())
        ):
            return FilePatch(name, line_diff.diff(name, None, read.text)["diff"], ("created",))
    except OSError as error:
        remark = str(error.strerror)
    return FilePatch(name, "", ("created", remark))


def _git(session: "Session") -> Git:
    if session.thread.sandbox:
        raise BenthicError("This reads git on this machine, and the files are in a sandbox. Use !git diff.")
    if (root := session.settings.project.project_root) is None:
        raise BenthicError(f"This needs a git repository, and {session.files.cwd} is not in one.")
    return Git(root, session.settings.launch_env)


def _bases(front: FrontEnd) -> list[Choice]:
    with suppress(BenthicError):
        names = git_changes.branches(_git(front.session))
        return [Choice("HEAD", detail="what is not committed"), *map(Choice, names)]
    return []


COMMANDS = [
    Command(
        "diff",
        "Show what the last turn changed, all turns, or all since HEAD or a branch",
        diff,
        usage="[all | BASE]",
        complete=lambda front: [Choice("all", detail="the whole session"), *_bases(front)],
    ),
    Command("review", "Have a read-only subagent review the changes", review, "[BASE]", _bases),
]
