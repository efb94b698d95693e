"""Keeps a folder of stores as text that can be reviewed, and makes it again at any path.

A fixture is `files.json`, which lists every path, and a SQL dump of each database. In a dump,
`bytes('...')` is a blob in Python's escapes.
"""

import hashlib
import json
import os
import re
import sqlite3
import stat
from contextlib import closing
from pathlib import Path

import ormsgpack

FIXTURES = Path(__file__).with_name("fixtures")
PLACEHOLDER = "/placeholder"
_DIGEST_LENGTHS = (64, 24, 20, 16)
_PRAGMAS = ("auto_vacuum", "journal_mode", "application_id", "user_version")
_BLOB = re.compile(r"bytes\('([^']*)'\)")


def digest(text):
    return hashlib.sha256(text.encode()).hexdigest()


class Move:
    """Replaces paths, and the digests of the `hashed` texts, which hold such paths."""

    def __init__(self, places, hashed=()):
        self._changes = dict(places)
        for text in hashed:
            old, new = digest(text), digest(self.text(text))
            self._changes |= {old[:length]: new[:length] for length in _DIGEST_LENGTHS}

    def text(self, text):
        return re.sub("|".join(map(re.escape, self._changes)), lambda old: self._changes[old[0]], text)

    def blob(self, data):
        moved = os.fsencode(self.text(os.fsdecode(data)))
        if moved == data:
            return data
        try:
            value = _unpack_message(data, lambda inner: inner)
        except ormsgpack.MsgpackDecodeError:
            return moved
        if _pack_message(value) != data:  # text, whose first byte alone reads as a number
            return moved
        return _pack_message(self._value(_unpack_message(data, self.blob)))  # strings carry their lengths

    def dump(self, sql):
        parts = _BLOB.split(sql)
        parts[::2] = map(self.text, parts[::2])
        parts[1::2] = (_literal(self.blob(_unescaped(part))) for part in parts[1::2])
        return "".join(parts)

    def _value(self, value):
        match value:
            case str():
                return self.text(value)
            case bytes():
                return self.blob(value)
            case list():
                return [self._value(item) for item in value]
            case dict():
                return {self._value(key): self._value(item) for key, item in value.items()}
        return value


def pack(root, fixture, facts, *, hashed=(), places=None):
    """`facts` are for the tests. `places` gives neutral names to paths outside the root."""
    paths = sorted(root.rglob("*"))
    names = "\n".join(path.name for path in paths)
    hashed = [*hashed, *(str(path) for path in paths if digest(str(path))[:16] in names)]
    move = Move({str(root): PLACEHOLDER, **(places or {})}, hashed)
    fixture.mkdir(parents=True)
    files = {}
    for path in paths:
        if path.name.endswith(("-wal", "-shm")):  # the dump holds what was committed there
            continue
        name = move.text(str(path.relative_to(root)))
        files[name] = entry = {"mode": f"{stat.S_IMODE(path.lstat().st_mode):o}"}
        if path.is_symlink():
            entry["link"] = os.readlink(path)
        elif path.is_file() and path.read_bytes().startswith(b"SQLite format 3"):
            entry["dump"] = "-".join(Path(name).with_suffix(".sql").parts[-2:]).lstrip(".")
            with (fixture / entry["dump"]).open("x", encoding="utf-8", newline="") as file:
                file.write(move.dump(_dump(path)))
        elif path.is_file():
            entry["text"] = move.text(os.fsdecode(path.read_bytes()))
    sections = {"facts": facts, "hashed": [move.text(text) for text in hashed], "files": files}
    (fixture / "files.json").write_text(json.dumps(sections, indent=1) + "\n")


def describe(name):
    return json.loads((FIXTURES / name / "files.json").read_text())


def unpack(name, root, places=None):
    """Returns the fixture's facts."""
    stored = describe(name)
    move = Move({PLACEHOLDER: str(root), **(places or {})}, stored["hashed"])
    for relative, entry in stored["files"].items():
        path = root / move.text(relative)
        if "link" in entry:
            path.symlink_to(entry["link"])
            continue
        if "dump" in entry:
            with closing(sqlite3.connect(path)) as database:
                database.create_function("bytes", 1, _unescaped)
                database.execute("PRAGMA synchronous = OFF")
                database.executescript(move.dump((FIXTURES / name / entry["dump"]).read_bytes().decode()))
        elif "text" in entry:
            path.write_bytes(os.fsencode(move.text(entry["text"])))
        else:
            path.mkdir(exist_ok=True)
        path.chmod(int(entry["mode"], 8))
    return stored["facts"]


def _dump(file):
    with closing(sqlite3.connect(file)) as database:
        lines = [f"PRAGMA {name} = {database.execute(f'PRAGMA {name}').fetchone()[0]};" for name in _PRAGMAS]
        lines.append("BEGIN;")
        kinds = dict(database.execute("SELECT name, type FROM pragma_table_list"))
        schema = database.execute("SELECT type, name, sql FROM sqlite_schema WHERE sql NOT NULL").fetchall()
        # A search index fills its own shadow tables. Counters come after the rows that would move them.
        tables = [(name, sql) for kind, name, sql in schema if kind == "table" and kinds[name] != "shadow"]
        for name, sql in sorted(tables, key=lambda table: table[0] == "sqlite_sequence"):
            lines.append("DELETE FROM sqlite_sequence;" if name == "sqlite_sequence" else f"{sql};")
            for row in database.execute(f'SELECT * FROM "{name}"'):
                lines.append(f'INSERT INTO "{name}" VALUES ({", ".join(map(_literal, row))});')
        lines += [f"{sql};" for kind, _, sql in schema if kind != "table"]
    return "\n".join([*lines, "COMMIT;", ""])


def _literal(value):
    match value:
        case None:
            return "NULL"
        case bytes():
            escaped = value.decode("latin-1").encode("unicode_escape").decode().replace("'", r"\x27")
            return f"bytes('{escaped}')"
        case str():
            return "'" + value.replace("'", "''") + "'"
    return repr(value)


def _unescaped(text):
    return text.encode().decode("unicode_escape").encode("latin-1")


def _unpack_message(data, change_extension):
    return ormsgpack.unpackb(
        data,
        ext_hook=lambda code, inner: ormsgpack.Ext(code, change_extension(inner)),
        option=ormsgpack.OPT_NON_STR_KEYS,
    )


def _pack_message(value):
    return ormsgpack.packb(value, option=ormsgpack.OPT_NON_STR_KEYS)
