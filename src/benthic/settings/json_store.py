"""A small private JSON file that many processes may update at once."""

import json
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from benthic.base.errors import BenthicError
from benthic.base.storage import (
    NewerFormat,
    locked,
    write_private,
)
from benthic.settings.paths import UserPaths

FORMAT_VERSION = 1


@dataclass(frozen=True)
class JsonStore:
    paths: UserPaths
    name: str

    @property
    def path(self) -> Path:
        return self.paths.state / self.name

    def read(self) -> dict[str, Any]:
        try:
            stored = json.loads(self.path.read_bytes())
            version, entries = stored["version"], dict(stored["entries"])
        except FileNotFoundError:
            return {}
        except (ValueError, KeyError, TypeError) as error:
            raise BenthicError(f"{self.path} is damaged ({error}). Repair it or delete it.") from error
        if version != FORMAT_VERSION:
            raise NewerFormat(self.path)
        return entries

    @contextmanager
    def update(self) -> Iterator[dict[str, Any]]:
        """Yield the entries under a lock, then replace the file in one step."""
        self.paths.make_state()
        self.path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        with locked(self.path.with_suffix(".lock")):
            entries = self.read()
            yield entries
            write_private(self.path, json.dumps({"version": FORMAT_VERSION, "entries": entries}, indent=2))
