"""What was typed before, in this project."""

import hashlib
from collections.abc import Callable, Iterable

from prompt_toolkit.history import History

from benthic.base.errors import BenthicError
from benthic.settings.json_store import JsonStore
from benthic.settings.paths import ProjectContext, UserPaths

MAX_ENTRIES = 500
MAX_STORED_CHARS = 10_000


class PromptHistory(History):
    """A store that can't be used costs the history, never the message."""

    def __init__(self, paths: UserPaths, project: ProjectContext, warn: Callable[[str], None]) -> None:
        super().__init__()
        name = hashlib.sha256(bytes(project.root)).hexdigest()[:16]
        self._store = JsonStore(paths, f"history/{name}.json")
        self._warn = warn
        self._usable = True

    def load_history_strings(self) -> Iterable[str]:
        try:
            return list(self._store.read().get("typed", []))[::-1]
        except (BenthicError, OSError) as error:
            self._give_up(error)
            return []

    def store_string(self, string: str) -> None:
        if not self._usable or len(string) > MAX_STORED_CHARS:
            return
        try:
            with self._store.update() as entries:
                others = [text for text in entries.get("typed", []) if text != string]
                entries["typed"] = [*others, string][-MAX_ENTRIES:]
        except (BenthicError, OSError) as error:
            self._give_up(error)

    def _give_up(self, error: Exception) -> None:
        self._usable = False
        self._warn(f"What you type is not being saved to the history: {error}")
