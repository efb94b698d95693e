"""Picks the uncopied files that a command may write into, which a link to them would not survive."""

import os
import re
from collections import defaultdict
from collections.abc import Iterable

DATABASE_PARTS = ("-wal", "-shm", "-journal")
# Programs open these without naming them, as a migration does.
_DATABASES = (".db", ".sqlite", ".sqlite3", ".duckdb", ".duckdb.wal", *DATABASE_PARTS)
_SEPARATOR = re.compile(r"[;&|\n]")
# These only read, rename, replace or delete, unless their output is redirected.
_HARMLESS = re.compile(
    r"\s*(?:rm|mv|ln|chmod|git|ls|du|wc|cat|head|tail|grep|rg|sed|gzip|bzip2|xz)\s[^>`(]*",
)
_BY_EXTENSION = re.compile(r"\*(\.\w+)")
_WORD = re.compile(r"[\w.-]+")


class FilesAtRisk:
    """Indexed once for a snapshot, so that a command's check doesn't grow with the number of files."""

    def __init__(self, paths: Iterable[str]) -> None:
        self._paths = list(paths)
        self.databases = sorted(path for path in self._paths if path.endswith(_DATABASES))
        self._by_first_word: dict[str, list[str]] = defaultdict(list)
        for path in self._paths:
            word = _WORD.search(path, path.rfind("/") + 1)
            self._by_first_word[word[0] if word else ""].append(path)

    def named_in(self, command: str) -> list[str]:
        """By name or as in `*.csv`, also inside a script. Those whose folder it names too come first."""
        parts = _SEPARATOR.split(command.replace("\\\n", ""))
        text = "\n".join(part for part in parts if not _HARMLESS.fullmatch(part)).replace("\\ ", " ")

        def is_named(name: str) -> bool:
            return name in text and bool(re.search(rf"(?<![\w.-]){re.escape(name)}(?![\w.-])", text))

        words = {"", *_WORD.findall(text)}
        likely = (path for word in words for path in self._by_first_word.get(word, ()))
        found = {path for path in likely if is_named(os.path.basename(path))}
        if extensions := tuple(set(_BY_EXTENSION.findall(text))):
            found.update(path for path in self._paths if path.endswith(extensions))
        return sorted(found, key=lambda path: (not is_named(os.path.basename(os.path.dirname(path))), path))
