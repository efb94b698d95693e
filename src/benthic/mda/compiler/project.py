"""Finds a project, and which of its files belong in a build."""

import os
import re
import shutil
import stat
from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from benthic.base.errors import BenthicError
from benthic.base.secrets import is_secret

MAX_BYTES = 200 * 1024 * 1024
MAX_PATHS = 50_000
MAX_DEPTH = 64
BUILD_MARKER = "_mda_build.json"
ENTRIES = ("agent.ts", "agent.tsx", "agent.py")  # the first that exists counts
APP_CONFIG = "langgraph.json"
MAY_HOLD_SECRET = "it may hold a secret"  # one of the reasons in `Selection.left_out`

# What tools make for themselves.
_CLUTTER = re.compile(
    r"node_modules|\.git|\.mda|\.venv|\.langgraph_api|__pycache__|\.(mypy|pytest|ruff)_cache"
    r"|\.DS_Store|\..*\.sw[a-p]|.*~|\.#.*|#.*#",
    re.IGNORECASE,
)
_ENV_FILE = re.compile(r"\.env(\..*)?", re.IGNORECASE)
_OUTPUT_FOLDERS = ("memories", "dist", "build")
DEFAULT_NAME = "agent"
RUNTIME = "__runtime__"


def find_root(path: Path) -> Path:
    if not path.is_dir():
        raise BenthicError(f"project root {path} is not a directory. Pass the folder that holds the agent.")
    root = path.resolve()
    if not is_project(root):
        raise no_entry(root)
    return root


def is_project(folder: Path) -> bool:
    return any(os.path.isfile(folder / entry) for entry in (*ENTRIES, APP_CONFIG))


def no_entry(root: Path) -> BenthicError:
    return BenthicError(
        f"no agent entry file found in {root}. Add agent.ts, agent.tsx or agent.py, or start with "
        f"`mda init`. For a LangGraph app, name the folder that holds its {APP_CONFIG}."
    )


def work_folder(root: Path) -> Path:
    work = root / ".mda"
    work.mkdir(mode=0o700, exist_ok=True)
    if not os.path.lexists(work / ".gitignore"):
        (work / ".gitignore").write_text("*\n")  # it holds conversations, and keys while `mda dev` runs
    return work


def write_files(folder: Path, copies: Mapping[str, Path], generated: Mapping[str, bytes]) -> None:
    for name in (*generated, *copies):
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
    for name, content in generated.items():
        (folder / name).write_bytes(content)
    for name in copies.keys() - generated.keys():
        shutil.copy(copies[name], folder / name)


@dataclass
class Selection:
    root: Path
    files: dict[str, Path] = field(default_factory=dict)  # by path in the build; links are resolved
    stats: dict[str, os.stat_result] = field(default_factory=dict)
    folders: list[Path] = field(default_factory=list)
    left_out: dict[str, str] = field(default_factory=dict)  # with the reason, where it could surprise
    clutter: set[str] = field(default_factory=set)  # the names of all else that is left out

    def refuse_left_out(self, name: str) -> None:
        """Raise if this file, which the agent can't do without, is left out."""
        if reason := self.left_out.get(name):
            raise BenthicError(f"{name} can't go in the build: {reason}. Put a copy in its place.")

    def check_size(self) -> None:
        sizes: Counter[str] = Counter()
        for name, status in self.stats.items():
            sizes[name.partition("/")[0]] += status.st_size
        if sizes.total() > MAX_BYTES:
            largest = ", ".join(f"{name} ({size / 2**20:,.0f} MB)" for name, size in sizes.most_common(3))
            raise BenthicError(
                f"The build exceeds 200 MB. Remove generated or large files from the project. "
                f"Largest: {largest}."
            )


def select_files(root: Path) -> Selection:
    selection = Selection(root)
    _visit(selection, "", (root,))
    return selection


def _visit(selection: Selection, prefix: str, trail: tuple[Path, ...]) -> None:
    root, folder = selection.root, trail[-1]
    if len(trail) > MAX_DEPTH:
        raise BenthicError(
            f"{prefix} is nested more than {MAX_DEPTH} folders deep. Move it out of the project."
        )
    selection.folders.append(folder)
    if not (children := sorted(os.listdir(folder))):
        selection.clutter.add(f"{prefix} (empty)")
    for child in children:
        name, path = prefix + child, folder / child
        if len(selection.files) + len(selection.folders) > MAX_PATHS:
            raise BenthicError(
                f"The project has more than {MAX_PATHS:,} files and folders. "
                f"Move generated ones, such as those in {name.partition('/')[0]}, out of it."
            )
        reason = _reason_to_skip(name, path)
        if reason is None and path.is_symlink():
            path = Path(os.path.realpath(path))
            reason = _reason_to_skip_link(root, path, trail)
        if reason is not None:
            if reason:
                selection.left_out[name] = reason
            elif name != ".mda":  # where the build itself goes
                selection.clutter.add(child)
            continue
        try:
            status = path.stat()
        except FileNotFoundError:  # an editor's temporary file
            continue
        if stat.S_ISDIR(status.st_mode):
            _visit(selection, f"{name}/", (*trail, path))
        elif stat.S_ISREG(status.st_mode):
            selection.files[name], selection.stats[name] = path, status
        else:
            selection.left_out[name] = "it is neither a plain file nor a folder"


def _reason_to_skip(name: str, path: Path) -> str | None:
    """None to keep it, and an empty reason for what nobody expects in a build."""
    if _CLUTTER.fullmatch(path.name) or name == ".env":  # whose values reach the agent in another way
        return ""
    if is_secret(name) or _ENV_FILE.fullmatch(path.name):
        return MAY_HOLD_SECRET
    if path.name.lower() == ".deepagents":
        return "it holds the coding agent's settings"
    if not os.path.isdir(path):
        return None
    if os.path.exists(path / "pyvenv.cfg"):
        return "it is a virtual environment"
    if os.path.exists(path / BUILD_MARKER):
        return "it is an earlier build"
    if name in _OUTPUT_FOLDERS:
        return f"a top folder named {name} is taken for output; rename it if the agent needs it"
    return None


def _reason_to_skip_link(root: Path, target: Path, trail: tuple[Path, ...]) -> str | None:
    if not target.is_relative_to(root):
        return "it is a link out of the project"
    if not os.path.exists(target):
        return "it is a broken link"
    if any(folder.is_relative_to(target) for folder in trail):
        return "it is a link to a folder that holds it"
    inside = target.relative_to(root)
    for step in (inside, *inside.parents[:-1]):
        if _reason_to_skip(step.as_posix(), root / step) is not None:
            return f"it is a link to {inside}, which is ignored"
    return None


@dataclass(frozen=True)
class ProjectFacts:
    name: str
    models: list[str]  # those that are given by name, the lead's first
    has_identity: bool
    sandbox_vendors: set[str]
    schedules: dict[str, dict[str, Any]]  # by file
    packages: set[str] = field(default_factory=set)  # Python packages that its imports need
    generated: dict[str, bytes] = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)
    limits: dict[str, Any] = field(default_factory=dict)  # as langgraph.json holds them
    may_have_guests: bool = False
