"""Picks the uncopied files that a command may write into, which a link to them would not survive."""

import os
import re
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


def named_in(command: str, paths: Iterable[str]) -> list[str]:
    """By name or as in `*.csv`, also inside a script. Those whose folder it names too come first."""
    parts = _SEPARATOR.split(command.replace("\\\n", ""))
    text = "\n".join(part for part in parts if not _HARMLESS.fullmatch(part)).replace("\\ ", " ")
    extensions = tuple(set(_BY_EXTENSION.findall(text)))

    def is_named(name: str) -> bool:
        return name in text and bool(re.search(rf"(?<![\w.-]){re.escape(name)}(?![\w.-])", text))

    found = [path for path in paths if path.endswith(extensions) or is_named(path.rpartition("/")[2])]
    return sorted(found, key=lambda path: not is_named(os.path.basename(os.path.dirname(path))))


def databases_in(paths: Iterable[str]) -> list[str]:
    return sorted(path for path in paths if path.endswith(_DATABASES))
