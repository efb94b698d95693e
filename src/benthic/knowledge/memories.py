"""The agent's memory files: their index, the search among them, and their earlier versions."""

import hashlib
import os
import re
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from benthic.base.errors import BenthicError
from benthic.base.frozen import frozen
from benthic.base.safe_write import require_small, update_file
from benthic.base.storage import locked
from benthic.base.text import counted, one_line
from benthic.knowledge import definitions, ranking
from benthic.knowledge.texts import Unreadable, read_text
from benthic.settings.paths import UserPaths

MAX_INDEX_BYTES = 8000
MAX_SEARCHED_BYTES = 200_000  # of each file
_SUMMARY_CHARACTERS = 120
_PASSAGE_CHARACTERS = 1200
_SUFFIXES = (".md", ".markdown", ".txt")
_LINE_MARKS = re.compile(r"^[#>*\- ]+", re.MULTILINE)
FORMAT_VERSION = 1
KEPT = 50  # of each file


@frozen
class Memories:
    folder: Path

    def names(self) -> list[str]:
        """Relative to the folder, the most recently changed first."""
        found = []
        for parent, folders, files in os.walk(self.folder):
            folders[:] = [name for name in folders if not name.startswith(".")]
            prefix = os.path.relpath(parent, self.folder) + "/"
            for name in files:
                if name.lower().endswith(_SUFFIXES) and not name.startswith("."):
                    with suppress(OSError):  # a dead link, or a file removed just now
                        changed = os.stat(os.path.join(parent, name)).st_mtime_ns
                        found.append((-changed, prefix.removeprefix("./") + name))
        return [name for _, name in sorted(found)]

    def summary(self, name: str) -> str:
        try:
            document = definitions.parse(read_text(self.folder / name, 4000).content)
        except Unreadable as reason:
            return f"({reason})"
        start = document.text("description") or _LINE_MARKS.sub("", document.body)
        return one_line(start, _SUMMARY_CHARACTERS)

    def index(self) -> str:
        names, lines, size = self.names(), [], 0
        for name in names:
            line = f"- {one_line(name, 300)}: {self.summary(name)}"
            size += len(line.encode()) + 1
            if size > MAX_INDEX_BYTES:
                break
            lines.append(line)
        older = [f"{len(names) - len(lines):,} older ones are not listed; search for them."]
        return "\n".join(sorted(lines) + (older if len(names) > len(lines) else []))

    def search(self, query: str, limit: int) -> list[tuple[Path, str]]:
        """The best files, each with its best passage."""
        terms, texts = ranking.terms_of(query), {}
        for name in self.names():
            with suppress(Unreadable):
                texts[name] = read_text(self.folder / name, MAX_SEARCHED_BYTES).content
        names = list(texts)
        # A word in the file's name counts three times.
        best = ranking.rank([f"{os.path.splitext(name)[0]} " * 3 + texts[name] for name in names], terms)
        return [
            (self.folder / names[index], ranking.passage(texts[names[index]], terms, _PASSAGE_CHARACTERS))
            for index in best[:limit]
        ]


@frozen
class Version:
    copy: Path

    @property
    def replaced_at(self) -> float:
        return self.copy.stat().st_mtime


class Versions:
    """The earlier versions of one file, which is named with its links resolved."""

    def __init__(self, paths: UserPaths, file: Path) -> None:
        self._paths = paths
        self._file = file
        digest = hashlib.sha256(os.fsencode(file)).hexdigest()[:24]
        self._folder = paths.state / "memory-versions" / f"v{FORMAT_VERSION}" / digest

    def newest_first(self) -> list[Version]:
        return [Version(copy) for copy in sorted(self._folder.glob("[0-9]*"), reverse=True)]

    def current(self) -> bytes:
        if not self._file.is_file():
            return b""
        require_small(str(self._file), self._file.stat().st_size)
        return self._file.read_bytes()

    @contextmanager
    def changing(self) -> Iterator[None]:
        """Keep what the file holds now, while no other session changes it."""
        self._paths.make_state()
        self._folder.mkdir(parents=True, exist_ok=True)
        with locked(self._folder / "lock"):
            before, kept = self.current(), self.newest_first()
            # Numbered past the newest, in case the clock was set back.
            number = max(time.time_ns(), int(kept[0].copy.name) + 1 if kept else 0)
            copy = self._folder / f"{number:020}"
            if before:
                update_file(str(copy), lambda _: before)
            try:
                yield
            finally:
                if self.current() == before:
                    copy.unlink(missing_ok=True)
                for version in self.newest_first()[KEPT:]:
                    version.copy.unlink()

    def restore(self, number: int) -> None:
        """Put an earlier version back; 1 is the newest. What it replaces becomes a version in turn."""
        versions = self.newest_first()
        if not 1 <= number <= len(versions):
            raise BenthicError(f"{self._file} has {counted(len(versions), 'earlier version')}.")
        content = versions[number - 1].copy.read_bytes()
        with self.changing():
            update_file(str(self._file), lambda _: content)
