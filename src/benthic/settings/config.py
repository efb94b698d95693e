"""The user's config.toml. Keys that we don't know are passed over: another program may share the file."""

import json
import tomllib
from collections.abc import Mapping
from dataclasses import field
from pathlib import Path
from typing import Any, TypeVar

from benthic.base.errors import BenthicError
from benthic.base.frozen import frozen

T = TypeVar("T")
MAX_FILE_BYTES = 1024 * 1024
_KINDS = {
    str: "text in quotes",
    bool: "true or false",
    int: "a whole number",
    list: "a list",
    dict: "a table",
}


@frozen
class Table:
    """One table of a settings file. A value of the wrong type is an error that names the file and key."""

    file: Path
    values: Mapping[str, Any] = field(default_factory=dict)
    prefix: str = ""

    def get(self, key: str, kind: type[T]) -> T | None:
        value = self.values.get(key)
        if value is None or type(value) is kind:
            return value
        raise self.error(key, f"must be {_KINDS[kind]}")

    def table(self, key: str) -> "Table":
        return Table(self.file, self.get(key, dict) or {}, f"{self.prefix}{key}.")

    def tables(self) -> dict[str, "Table"]:
        return {key: self.table(key) for key in self.values}

    def strings(self, key: str) -> tuple[str, ...]:
        value = self.values.get(key, [])
        items = [value] if isinstance(value, str) else value
        if not isinstance(items, list) or not all(isinstance(item, str) for item in items):
            raise self.error(key, "must be a list of quoted texts")
        return tuple(items)

    def table_list(self, key: str) -> list["Table"]:
        items = self.get(key, list) or []
        if not all(isinstance(item, dict) for item in items):
            raise self.error(key, "must be a list of tables")
        return [Table(self.file, item, f"{self.prefix}{key}[{index}].") for index, item in enumerate(items)]

    def seconds(self, key: str) -> float | None:
        value = self.values.get(key)
        if value is None or (type(value) in (int, float) and 0 < value < 2**31):
            return value
        raise self.error(key, "must be a number of seconds above 0")

    def error(self, key: str, problem: str) -> BenthicError:
        return BenthicError(f"{self.file}: {self.prefix}{key} {problem}.")


@frozen
class Unused:
    """Something in the user's set-up that is no mistake, but has no effect here."""

    name: str  # a few words, for the start of a session
    detail: str  # a sentence, for `dcode doctor`


def read_small_text(file: Path, errors: str = "strict") -> str:
    """Read a UTF-8 settings file. Empty unless it is a regular file: .env may be a virtualenv."""
    if not file.is_file():
        return ""
    if file.stat().st_size > MAX_FILE_BYTES:
        raise BenthicError(f"{file} is over 1 MB, too large for a settings file. Move the data elsewhere.")
    try:
        return file.read_text(encoding="utf-8-sig", errors=errors)
    except UnicodeDecodeError as error:
        raise BenthicError(f"{file} is not UTF-8. Save it as UTF-8.") from error


def read_json(file: Path) -> Table:
    """Read a file that holds one JSON object. A missing or blank file is an empty one."""
    try:
        content = json.loads(read_small_text(file).rstrip() or "{}")
    except OSError as error:
        raise BenthicError(f"{file} can't be read: {error.strerror}.") from error
    except (ValueError, RecursionError) as error:
        advice = "JSON has no comments, and no comma before a closing bracket"
        raise BenthicError(f"{file} is not valid JSON: {error}. {advice}.") from error
    if not isinstance(content, dict):
        raise BenthicError(f"{file} must have the form of a JSON object, between {{ and }}.")
    return Table(file, content)


def read_toml(file: Path) -> Table:
    try:
        return Table(file, tomllib.loads(read_small_text(file)))
    except (tomllib.TOMLDecodeError, RecursionError) as error:
        raise BenthicError(f"{file} is not valid TOML: {error}.") from error
