"""The agent's topic files: a short index for the prompt, and ranked search for the rest."""

import os
import re
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from benthic.base.text import one_line
from benthic.knowledge import frontmatter, ranking
from benthic.knowledge.texts import Unreadable, read_text

MAX_INDEX_BYTES = 8000
MAX_SEARCHED_BYTES = 200_000  # of each file
_SUMMARY_CHARACTERS = 120
_PASSAGE_CHARACTERS = 1200
_SUFFIXES = (".md", ".markdown", ".txt")
_LINE_MARKS = re.compile(r"^[#>*\- ]+", re.MULTILINE)


@dataclass(frozen=True)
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
            document = frontmatter.parse(read_text(self.folder / name, 4000).content)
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
