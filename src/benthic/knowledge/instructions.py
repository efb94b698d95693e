"""AGENTS.md and CLAUDE.md files with their imports, and the folders of the named agents."""

import os
import re
import shutil
import tempfile
import time
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import replace
from functools import lru_cache
from itertools import islice
from pathlib import Path

from benthic.base.errors import BenthicError
from benthic.base.frozen import frozen
from benthic.base.text import one_line
from benthic.knowledge.definitions import parse
from benthic.knowledge.texts import (
    Unreadable,
    is_outside,
    is_private,
    missing_grant,
    read_text,
    real,
    unless_trusted,
)
from benthic.policy.actions import Read
from benthic.policy.permissions import Permissions
from benthic.settings.config import Unused
from benthic.settings.load import Settings
from benthic.settings.paths import UserPaths, find_file
from benthic.settings.trust import Grant
from benthic.workspace.wildcards import glob_matcher

FILE_NAME = "AGENTS.md"
CLAUDE_FILE, _LOCAL_FILE = "CLAUDE.md", "CLAUDE.local.md"
FILE_NAMES = (FILE_NAME, CLAUDE_FILE, _LOCAL_FILE)
MAX_BYTES = 100_000  # of one file, and of all that it imports
MAX_IMPORT_DEPTH = 5
_MAX_RULES = 200
_MAX_MENTIONS = 200
_CODE = re.compile(r"^ *(```+|~~~+).*?(?:^ *\1|\Z)|`[^`\n]*`|<!--.*?(?:-->|\Z)", re.MULTILINE | re.DOTALL)
_IMPORT = re.compile(r"(?<![^\s(*])@((?:\\ |[^\s`]){1,1000})")
_SURELY_A_PATH = re.compile(r"(\.\.?|~)/.*|.*\.md")  # and not a handle or a package's scope
# Other people's packages, and folders where an AGENTS.md is part of a skill or defines a subagent.
_NOT_THE_PROJECTS = {".git", ".deepagents", ".agents", ".claude", "node_modules", "site-packages"}


@frozen
class Instructions:
    file: Path
    text: str = ""
    notice: str | None = None
    grant: Grant | None = None
    is_imported: bool = False  # it may be any file, such as package.json

    @property
    def section(self) -> str:
        return f"<instructions file={one_line(str(self.file), 1000)!r}>\n{self.text}\n</instructions>"


def at_start(settings: Settings) -> list[Instructions]:
    """Load the instructions, from the most general to the most specific."""
    project, claude = settings.project, settings.claude_home
    own = [*(_in_claude_folder(claude) if claude else ()), find_file(settings.agent_dir, FILE_NAME)]
    at_root = project.project_agent_md_paths()
    if not any(file.parent == project.root for file in at_root):
        at_root = [*_named(project.root, CLAUDE_FILE), *at_root]
    if project.root != settings.paths.home:
        at_root += _in_claude_folder(project.root / ".claude")
    shared = [*at_root, *_named(project.root, _LOCAL_FILE), *_down_to(project.user_cwd, project.root)]
    loader = _Loader(settings)
    return [
        *(each for file in own if file for each in loader.load(file, is_users=True)),
        *(each for file in shared for each in loader.load(file, is_users=False)),
    ]


def met_at(path: Path, settings: Settings) -> list[Instructions]:
    """What applies at this file or folder, and was not loaded at the start."""
    project, loader = settings.project, _Loader(settings)
    below = (file for file in _down_to(path, project.root) if file.parent not in project.folders)
    found = [each for file in below for each in loader.load(file, is_users=False)]
    if path.is_relative_to(project.root):
        inside = str(path.relative_to(project.root))
        for file, is_users in _rules_for_paths(settings).items():
            found += loader.load(file, is_users=is_users) if _matches(_paths_of(file), inside) else []
    return found


def rules_for_paths(settings: Settings) -> list[Instructions]:
    """The rules that wait for a matching file."""
    loader, files = _Loader(settings), _rules_for_paths(settings)
    return [each for file, is_users in files.items() for each in loader.load(file, is_users=is_users)]


def passed_over(settings: Settings, loaded: Iterable[Instructions]) -> Iterator[Unused]:
    """Each CLAUDE.md that gave way to an AGENTS.md, unless it only repeats that or points to it."""
    texts = {each.text for each in loaded}
    for file in (file for folder in settings.project.folders for file in _named(folder, CLAUDE_FILE)):
        text = _read(file).text
        if text and text not in texts and not (FILE_NAME in text and len(text) < 200):
            advice = f"To load it too, add the line @{CLAUDE_FILE} to that."
            yield Unused(CLAUDE_FILE, f"{file} is not loaded, because {FILE_NAME} is beside it. {advice}")


def subfolders(path: Path, root: Path) -> Iterator[Path]:
    """The project's own folders on the way from its root to this path."""
    folder = root
    if path.is_relative_to(root):
        for name in path.relative_to(root).parts:
            if name in _NOT_THE_PROJECTS:
                return
            folder /= name
            yield folder


def _down_to(path: Path, root: Path) -> Iterator[Path]:
    for folder in subfolders(path, root):
        yield from _named(folder, FILE_NAME) or _named(folder, CLAUDE_FILE)
        yield from _named(folder, _LOCAL_FILE)


def _named(folder: Path, name: str) -> list[Path]:
    """By the exact name, on macOS too: docs/agents.md is a page about agents."""
    try:
        return [folder / name] if os.path.lexists(folder / name) and name in os.listdir(folder) else []
    except OSError:
        return []


def _in_claude_folder(folder: Path) -> list[Path]:
    return [*_named(folder, CLAUDE_FILE), *(file for file in _rules(folder) if not _paths_of(file))]


def _rules(claude_folder: Path) -> list[Path]:
    walk = islice(os.walk(claude_folder / "rules", followlinks=True), _MAX_RULES)
    return sorted(Path(folder, name) for folder, _, names in walk for name in names if name.endswith(".md"))


def _rules_for_paths(settings: Settings) -> dict[Path, bool]:
    """Each, and whether it is the user's own."""
    folders = (
        {settings.project.root / ".claude": False} if settings.project.root != settings.paths.home else {}
    )
    folders |= {settings.claude_home: True} if settings.claude_home else {}
    return {file: is_users for each, is_users in folders.items() for file in _rules(each) if _paths_of(file)}


def _paths_of(rule: Path) -> tuple[str, ...]:
    try:
        return parse(read_text(rule, MAX_BYTES).content).items("paths")
    except Unreadable:  # loading it tells the user why
        return ()


def _matches(patterns: Iterable[str], path: str) -> bool:
    try:
        return any(glob_matcher(pattern).fullmatch(path) for pattern in patterns)
    except BenthicError:  # a rule that may apply is better given than lost
        return True


class _Loader:
    """Loads files and what they import, each once."""

    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        self._seen: set[Path] = set()
        self._room = 0

    def load(self, file: Path, *, is_users: bool) -> Iterator[Instructions]:
        if real(file) in self._seen:
            return
        if not is_users and os.path.exists(file) and (grant := missing_grant(file, self._settings)):
            yield Instructions(file, notice=grant.notice, grant=grant)
            return
        if not is_users and real(file) != file and (reason := self._forbidden(file)):
            yield Instructions(file, notice=f"Skipped {file}: {reason}.")
            return
        self._room = MAX_BYTES
        yield from self._with_imports(_read(file), is_users, 1)

    def _with_imports(self, found: Instructions, is_users: bool, depth: int) -> Iterator[Instructions]:
        self._seen.add(real(found.file))
        yield found
        for written in _mentions(found.text):
            file = self._resolve(written, found.file)
            is_optional = written.startswith("~") and not is_users  # a place for each member's own notes
            if file is None and _SURELY_A_PATH.fullmatch(written) and not is_optional:
                yield _not_imported(found.file, written, "there is no such file")
            elif file and real(file) not in self._seen:
                yield from self._import(file, found.file, is_users, depth)

    def _resolve(self, written: str, importer: Path) -> Path | None:
        name = written.replace("\\ ", " ").partition("#")[0]
        name = f"{self._settings.paths.home}{name[1:]}" if name.startswith("~/") else name
        # AGENTS.md is often a link to a file in another folder, and a path may be meant from either.
        files = (each.parent / name for each in (importer, real(importer)))
        return next(filter(os.path.isfile, files), None)

    def _import(self, file: Path, importer: Path, is_users: bool, depth: int) -> Iterator[Instructions]:
        target, settings = real(file), self._settings
        if not is_users and (reason := self._forbidden(file)):
            yield _not_imported(importer, str(target), reason)
            return
        if is_private(file) or is_private(target) or (is_outside(target, settings) and not is_users):
            details = (f"sends the text of {target} to the model",)
            if grant := unless_trusted(Grant("imports", importer, str(target), details), settings):
                reason = "it is private or outside the project. `dcode trust` or /trust can allow it"
                yield replace(_not_imported(importer, str(target), reason), grant=grant)
                return
        found = replace(_read(target), is_imported=True)
        if depth > MAX_IMPORT_DEPTH:
            yield _not_imported(importer, str(target), f"imports go only {MAX_IMPORT_DEPTH} deep")
        elif len(found.text.encode()) > self._room:
            yield _not_imported(importer, str(target), f"a file may import {MAX_BYTES // 1000} kB in all")
        else:
            self._room -= len(found.text.encode())
            # A project's file is not the user's own just because they import it.
            yield from self._with_imports(found, is_users and is_outside(target, settings), depth + 1)

    def _forbidden(self, file: Path) -> str | None:
        """A project's import or link must not bring in what the agent may not read unasked."""
        settings, project = self._settings, self._settings.project
        rules = Permissions(
            settings.permissions, str(project.root), str(project.user_cwd), settings.launch_env
        )
        rule = rules.restriction(Read(str(real(file)), str(file)))
        return f"the rule {rule} keeps it from the model" if rule else None


def _not_imported(importer: Path, name: str, reason: str) -> Instructions:
    notice = f"Skipped the import of {one_line(name, 300)} in {importer}: {reason}."
    return Instructions(importer, notice=notice, is_imported=True)


@lru_cache(maxsize=256)
def _mentions(text: str) -> list[str]:
    names = (name.rstrip(".,;:!?)*") for name in _IMPORT.findall(_CODE.sub(" ", text)))
    return list(dict.fromkeys(names))[:_MAX_MENTIONS]


def _read(file: Path) -> Instructions:
    try:
        text = read_text(file, MAX_BYTES)
    except Unreadable as reason:
        return Instructions(file, notice=f"Skipped {file}: {reason}.")
    content = text.content.strip()
    if text.cut:
        limit = f"{MAX_BYTES // 1000} kB"
        return Instructions(
            file,
            f"{content}\n[Only the first {limit} are shown. Read the file for the rest.]",
            f"Loaded only the first {limit} of {file}. Move details to other files, and name those in it.",
        )
    damaged = f"Some characters of {file} could not be read. Save it as UTF-8."
    return Instructions(file, content, damaged if "\ufffd" in content else None)


_CONTENTS = (FILE_NAME, "memories", "skills", "agents")


def create_agent_folder(folder: Path) -> None:
    folder.mkdir(mode=0o700, parents=True, exist_ok=True)
    for name in ("memories", "skills"):
        with suppress(FileExistsError):
            (folder / name).mkdir()
    if not find_file(folder, FILE_NAME):
        (folder / FILE_NAME).touch()


def agent_folders(paths: UserPaths) -> list[Path]:
    """Other programs keep folders there too, so an agent's is known by what it holds."""
    return [
        folder
        for folder in sorted(paths.root.glob("[!.]*"))
        if any(os.path.exists(folder / name) for name in _CONTENTS)
    ]


def reset_agent(paths: UserPaths, name: str, source_name: str | None) -> Path | None:
    """Clear its memory, or replace that with a copy of another's. Returns where the old memory went."""
    folder = paths.agent(name)
    with tempfile.TemporaryDirectory(dir=paths.make_state()) as staging:
        if source_name is not None:
            _copy_memory(_source(paths, source_name, folder), Path(staging))
        old = _memory_of(folder)
        backup = move_to_backup(paths, f"agent-{name}", old) if old else None
        folder.mkdir(mode=0o700, exist_ok=True)
        for copy in Path(staging).iterdir():
            shutil.move(copy, folder / copy.name)
    create_agent_folder(folder)
    return backup


def move_to_backup(paths: UserPaths, label: str, items: Iterable[Path]) -> Path:
    """Move items into a new backup folder, which is returned. A link is moved, not what it leads to."""
    backups = paths.make_state() / "backups"
    backups.mkdir(exist_ok=True)
    backup = Path(tempfile.mkdtemp(prefix=f"{label}-{time.strftime('%Y%m%d-%H%M%S')}-", dir=backups))
    for item in items:
        shutil.move(item, backup / item.name)
    return backup


def _memory_of(folder: Path) -> list[Path]:
    items = [find_file(folder, FILE_NAME), folder / "memories"]
    return [item for item in items if item and os.path.lexists(item)]


def _source(paths: UserPaths, name: str, destination: Path) -> Path:
    source = paths.agent(name)
    if not source.is_dir():
        raise BenthicError(f"There is no agent {name!r} to copy from. See `dcode list`.")
    if real(source) == real(destination):
        raise BenthicError("--target names the agent that would be reset. Name another one to copy from.")
    return source


def _copy_memory(source: Path, destination: Path) -> None:
    """Follows links, or the two agents would go on sharing the files behind them."""
    try:
        for item in _memory_of(source):
            if item.is_dir():
                shutil.copytree(item, destination / item.name, ignore_dangling_symlinks=True)
            else:
                shutil.copy2(item, destination / item.name)
    except OSError as error:
        raise BenthicError(f"Can't copy the memory in {source}, so nothing was reset: {error}") from error
