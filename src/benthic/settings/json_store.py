"""A small private JSON file that many processes may update at once."""

import fcntl
import json
import os
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from benthic.base.errors import BenthicError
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
            raise BenthicError(f"{self.path} was written by a newer Benthic. Upgrade to use it.")
        return entries

    @contextmanager
    def update(self) -> Iterator[dict[str, Any]]:
        """Yield the entries under a lock, then replace the file in one step."""
        self.paths.make_state()
        self.path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        with open(self.path.with_suffix(".lock"), "w") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)
            entries = self.read()
            yield entries
            with tempfile.NamedTemporaryFile("w", dir=self.path.parent, delete=False) as draft:
                json.dump({"version": FORMAT_VERSION, "entries": entries}, draft, indent=2)
                draft.flush()
                os.fsync(draft.fileno())
            os.replace(draft.name, self.path)
