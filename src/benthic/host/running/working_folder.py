"""Lays a build's files into the folder that all of a deployment's revisions work in.

What a tool has saved or changed there is never replaced or removed. The host runs this file as a script in
the deployment's sandbox, where a link can lead nowhere else. So it imports only the standard library.
"""

import hashlib
import json
import os
import shutil
import sys
from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

_RECORD = ".mda-files.json"
_FOR_THE_SERVER = ("langgraph.json", "crons.json")
_UNLISTED = ("_mda_build.json", "_mda_context.json", "uv.lock", "package-lock.json")  # yet no tool's
_NOT_THE_PROJECTS = {"__runtime__", "__pycache__", "node_modules", ".mda"}


class WorkingFolder:
    def __init__(self, path: Path) -> None:
        self._path = path
        # By name, the digest of what was last put here. A file that still has it holds nothing of a tool's.
        self._shipped: dict[str, str] = {}
        self._rescued: dict[str, dict[str, str]] = {}  # the same, for each build that it came from
        with suppress(OSError, ValueError, TypeError):
            self._shipped, self._rescued = map(dict, json.loads((path / _RECORD).read_bytes()))

    def rescue(self, app: Path) -> None:
        """Copy what tools saved in a build, as they did before there was a working folder."""
        listed = json.loads((app / "_mda_build.json").read_bytes())["files"]
        installed = app.with_name("installed").stat().st_mtime
        for name in _files(app):
            is_new = name not in (*listed, *_UNLISTED)
            if not (is_new or (app / name).stat().st_mtime > installed):
                continue
            build, digest, taken = app.parent.name, _digest(app / name), self._rescued.setdefault(name, {})
            if not self._put(app, name, digest, taken.get(build) or self._shipped.get(name)):
                shutil.copy(app / name, self._path / f"{name}.from-{build[:8]}")  # two versions, so keep both
            taken[build] = digest
            self._shipped.pop(name, None)

    def lay_out(self, app: Path, *, is_alone: bool) -> list[str]:
        """Return the files whose new version was held back. Unless `is_alone`, other builds' data stays."""
        wanted = {name: _digest(app / name) for name in _files(app)}
        for name in self._shipped.keys() - wanted.keys():
            # A module that the build has dropped could be imported from here.
            if is_alone or name.endswith(".py"):
                self._remove(name, self._shipped.pop(name))
        held_back = []
        for name, digest in wanted.items():
            if digest in self._rescued.get(name, {}).values():
                continue
            if self._put(app, name, digest, self._shipped.get(name)):
                self._shipped[name] = digest
            else:
                held_back.append(name)
        self._point_at(app)
        return held_back

    def save(self) -> None:
        self._write(_RECORD, json.dumps([self._shipped, self._rescued]))

    def _put(self, app: Path, name: str, digest: str, before: str | None) -> bool:
        target = self._path / name
        if digest == before:
            return True
        if os.path.lexists(target) and not self._is_untouched(name, before):
            # After a crash it may be this very copy, not yet recorded.
            return self._is_untouched(name, digest)
        try:
            target.parent.mkdir(parents=True, exist_ok=True)
        except (FileExistsError, NotADirectoryError):
            return False
        shutil.copy(app / name, draft := target.with_name(".mda-draft"))
        draft.replace(target)
        return True

    def _remove(self, name: str, digest: str) -> None:
        if self._is_untouched(name, digest):
            (self._path / name).unlink()
            with suppress(OSError):  # at the first that isn't empty
                for folder in Path(name).parents[:-1]:
                    (self._path / folder).rmdir()

    def _is_untouched(self, name: str, digest: str | None) -> bool:
        file = self._path / name
        # A SQLite database's latest changes may all be in a file beside it.
        is_open = any(os.path.exists(f"{file}{suffix}") for suffix in ("-wal", "-journal"))
        return file.is_file() and not is_open and _digest(file) == digest

    def _point_at(self, app: Path) -> None:
        """Make this folder an app whose code is the build's: a server works in the folder of its app."""
        config = json.loads((app / "langgraph.json").read_bytes())
        folders = [str(app / folder) for folder in config.get("dependencies", ["."])]
        listed = config["env"] if isinstance(config.get("env"), dict) else {}  # a file's come as secrets
        config = _anchored(config, app) | {"dependencies": folders, "env": listed}
        self._write("langgraph.json", json.dumps(config))
        self._write("crons.json", crons.read_text() if (crons := app / "crons.json").exists() else "[]")

    def _write(self, name: str, text: str) -> None:
        (draft := self._path / ".mda-draft").write_text(text)
        draft.replace(self._path / name)


def _anchored(value: Any, app: Path) -> Any:
    if isinstance(value, dict):
        return {key: _anchored(each, app) for key, each in value.items()}
    is_reference = isinstance(value, str) and value.startswith("./") and ".py:" in value
    return str(app / value) if is_reference else value


def _files(app: Path) -> Iterator[str]:
    for parent, folders, files in os.walk(app):
        folders[:] = [name for name in folders if name not in _NOT_THE_PROJECTS]
        for file in (Path(parent, name) for name in files):
            name = file.relative_to(app).as_posix()
            if file.is_file() and name not in (*_FOR_THE_SERVER, _RECORD):
                yield name


def _digest(file: Path) -> str:
    with file.open("rb") as content:
        return hashlib.file_digest(content, "sha256").hexdigest()


def main(path: str, app: str, company: str, older: Sequence[str]) -> None:
    folder = WorkingFolder(Path(path))
    try:
        for each in older:
            folder.rescue(Path(each))
        if app:
            print(*folder.lay_out(Path(app), is_alone=company == "alone"), sep="\n")
    finally:
        folder.save()


if __name__ == "__main__":
    main(sys.argv[1], sys.argv[2], sys.argv[3], sys.argv[4:])
