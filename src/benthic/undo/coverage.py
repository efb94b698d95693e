"""What a snapshot takes in, and what it leaves out."""

import os
from functools import lru_cache
from stat import S_IFMT
from typing import NamedTuple

from benthic.undo.capture import status_of
from benthic.undo.states import State
from benthic.undo.store import content_id
from benthic.workspace.files import is_inside
from benthic.workspace.git import IgnoreFile, git_file, git_folders, is_ignored

FILE_BYTES = 10_000_000
SMALL_FILE_BYTES = 1_000_000  # the limit for ignored files, and for all files of a heavy project
IGNORED_FILES_PER_FOLDER = 100  # more than this are build output or data, not local settings
MAX_ENTRIES = 500_000
MAX_DEPTH = 200

# Made again on demand, so undo neither covers nor mentions them.
CACHES = frozenset(
    {"__pycache__", ".pytest_cache", ".mypy_cache", ".ruff_cache", ".hypothesis", ".parcel-cache", ".turbo"}
)
_DEPENDENCIES = frozenset(
    {"node_modules", "bower_components", ".venv", ".tox", ".nox", ".gradle", ".next", ".nuxt", ".terraform"}
)
GENERATED_MARKERS = frozenset({"pyvenv.cfg", "CACHEDIR.TAG"})


class Coverage(NamedTuple):
    root: str
    cwd: str  # covered even where it is ignored
    private: str  # our own state, never covered
    file_bytes: int
    total_bytes: int


def possible_roots(root: str, cwd: str, home: str) -> list[str]:
    """Home and what is above it hold too much that other programs change all the time."""
    return [folder for folder in dict.fromkeys([root, cwd]) if not is_inside(home, folder)]


class Rules(NamedTuple):
    files: tuple[IgnoreFile, ...] = ()  # nearest first
    key: str = ""  # differs if the rules do

    def inside(self, folder: str, names: set[str]) -> "Rules":
        """`folder` has a final slash."""
        rules = self
        if ".git" in names:  # a repository answers to its own rules alone
            rules = Rules()._with(folder, git_file(folder + ".git/info/exclude"))
        if ".gitignore" in names:
            rules = rules._with(folder, git_file(folder + ".gitignore"))
        return rules

    def ignores_file(self, path: str, name: str) -> bool:
        return is_ignored(self.files, path, name, False)

    def ignores_folder(self, path: str, name: str) -> bool:
        for file in self.files:
            if (verdict := file.verdict(path, name, True)) is not None:
                return verdict
        return name in CACHES or name in _DEPENDENCIES

    def _with(self, folder: str, content: bytes) -> "Rules":
        key = content_id(os.fsencode(f"{self.key}\0{folder}\0") + content)
        return Rules((_compiled(folder, content), *self.files), key)


def repository_state(path: str, status: os.stat_result) -> State:
    """Its mark changes with a commit, checkout or reset, but not when git only refreshes its index."""
    folder, _ = git_folders(path)
    log = status_of(folder + "/logs/HEAD")
    head = content_id(git_file(folder + "/HEAD"))
    return State("uncovered", S_IFMT(status.st_mode), f"{head}:{log and log.st_size}", "repository")


_compiled = lru_cache(maxsize=4096)(IgnoreFile)
