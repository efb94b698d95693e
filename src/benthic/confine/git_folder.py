"""Opens git's own folder to a confined command, but for all that could make git run code later.

Git makes its lock files at the top of the folder, so that must be writable. Each entry there that is not
known to be data is covered read-only. A missing one can't be covered, so it gets a placeholder meanwhile.
"""

import fcntl
import os
import re
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from itertools import product

from benthic.base.storage import try_lock
from benthic.confine.policy import Policy
from benthic.confine.repositories import link_target, set_aside
from benthic.workspace.files import is_inside
from benthic.workspace.git import MAX_GIT_FILE_BYTES, git_text

SIZE_AND_TIME = {"GIT_CONFIG_PARAMETERS": "'core.checkstat=minimal' 'core.trustctime=false'"}
_DATA = re.compile(
    r"objects|refs|logs|lfs|rr-cache|index|sharedindex\.\w+|packed-refs|shallow|gc\.(log|pid)"
    r"|sequencer|rebase-(merge|apply)|([A-Z_]+_)?HEAD|[A-Z_]*MSG|(MERGE|BISECT|NOTES)_\w+|AUTO_MERGE|.+\.lock"
)
_FOLDERS = ("hooks", "info", "modules", "worktrees", "remotes", "branches")
# With this in it, git reads each as if it were not there.
_PLACEHOLDERS = {"commondir": "./\n", "config": "", "config.worktree": ""}
_BUILT_IN = "(ort|recursive|resolve|octopus|ours|subtree)$"
_NAMED_IN_CONFIG = re.compile(r'(?im)^\s*(?:hooks)?path\s*=\s*"?(?:\./|\.git/)?(\.?\w[^/"\s]*)')
# What `git rebase --continue` and `git cherry-pick --continue` would run: a command, or a merge strategy.
_STEPS = {
    "rebase-merge/git-rebase-todo": r"\s*(x|exec)\s",
    "sequencer/todo": r"\s*(x|exec)\s",
    "rebase-merge/strategy": rf"(?!{_BUILT_IN}).",
    "sequencer/opts": rf"(?i)(?!\s*strategy = {_BUILT_IN}).*(strategy(?!-)|include)",
}


class OpenGitFolder:
    def __init__(self, own: str, common: str) -> None:
        self._folders = sorted({own, common})
        self._common = common
        self._lock = os.open(common, os.O_RDONLY)  # another session's command may count on the placeholders
        fcntl.flock(self._lock, fcntl.LOCK_SH)
        self._made: list[str] = []
        for name in _FOLDERS:
            with suppress(OSError):
                os.mkdir(f"{common}/{name}")
                self._made.append(f"{common}/{name}")
        for folder in self._folders:
            for name in _PLACEHOLDERS if folder == common else ["config.worktree"]:
                _place(f"{folder}/{name}", _PLACEHOLDERS[name])
        self._entries = {f"{folder}/{name}" for folder in self._folders for name in os.listdir(folder)}
        self._links = self._find_links()
        self._steps = set(self._find_steps())

    def added_to(self, policy: Policy) -> Policy:
        kept = (path for path in self._entries if not _DATA.fullmatch(os.path.basename(path)))
        guarded = {os.path.realpath(path) for path in kept if os.path.exists(path)}
        inside = [path for path in guarded if path.startswith(tuple(f"{each}/" for each in self._folders))]
        return replace(
            policy, git_folders=tuple(self._folders), read_only=(*policy.read_only, *sorted(inside))
        )

    def settle(self) -> list[str]:
        """Sets aside what no mount could prevent. Returns what the model and the user should know."""
        links = self._find_links()  # git would write a message or a log through one
        changed = {path for path in {*links, *self._links} if links.get(path) != self._links.get(path)}
        changed |= {path for path, _ in set(self._find_steps()) - self._steps}
        named = _NAMED_IN_CONFIG.findall(git_text(f"{self._common}/config"))
        changed |= set(filter(os.path.lexists, {f"{self._common}/{name}" for name in named} - self._entries))
        return [set_aside(path, self._links.get(path)) for path in sorted(changed)]

    def close(self) -> None:
        if try_lock(self._lock):
            for path in (f"{folder}/{name}" for folder in self._folders for name in _PLACEHOLDERS):
                with suppress(OSError):
                    if not os.path.islink(path) and git_text(path) == _PLACEHOLDERS[os.path.basename(path)]:
                        os.unlink(path)
            for path in self._made:
                with suppress(OSError):
                    os.rmdir(path)
        os.close(self._lock)

    def _find_links(self) -> dict[str, str]:
        links, pending = {}, list(self._folders)
        while pending:
            folder = pending.pop()
            with suppress(OSError), os.scandir(folder) as entries:
                for entry in entries:
                    is_data = folder not in self._folders or _DATA.fullmatch(entry.name)
                    if entry.is_symlink() and ".disabled-" not in entry.name:
                        links[entry.path] = link_target(entry.path) or ""
                    # Objects are many, and git never writes through a link in the place of one.
                    elif is_data and entry.is_dir(follow_symlinks=False) and not folder.endswith("/objects"):
                        pending.append(entry.path)
        return links

    def _find_steps(self) -> Iterator[tuple[str, str]]:
        for folder, (name, runs) in product(self._folders, _STEPS.items()):
            path = f"{folder}/{name}"
            text = git_text(path)
            is_cut = len(os.fsencode(text)) >= MAX_GIT_FILE_BYTES
            yield from ((path, line) for line in text.split("\n") if is_cut or re.match(runs, line))


def looking_unchanged(policy: Policy, stand_ins: str) -> Policy:
    """With stand-ins that git, given `SIZE_AND_TIME`, takes for neither changed files nor emptied folders."""
    files = dict(policy.hidden_files)
    for path in (path for path in files if is_inside(path, policy.project)):
        with suppress(OSError):
            status = os.stat(path)
            twin = f"{stand_ins}/like-{status.st_size}-{status.st_mtime_ns}"
            if not os.path.exists(twin):
                with open(twin, "xb") as file:
                    file.truncate(status.st_size)
                os.utime(twin, ns=(status.st_mtime_ns, status.st_mtime_ns))
                os.chmod(twin, 0)
            files[path] = twin
    os.makedirs(closed := f"{stand_ins}/closed", 0, exist_ok=True)
    return replace(policy, hidden_files=files, folder_stand_in=closed)


def _place(path: str, content: str) -> None:
    """Git fails on an empty `commondir`, so the file appears whole."""
    draft = f"{path}.{os.getpid()}.lock"
    with suppress(FileExistsError):
        if not os.path.lexists(path):
            with open(draft, "x") as file:
                file.write(content)
            os.replace(draft, path)
