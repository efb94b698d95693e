"""Masks the secrets that we know of in tool results, and keeps the masks out of files and commands."""

import os
import re
import threading
from collections import deque
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any, TypeVar, cast

from benthic.base.errors import BenthicError
from benthic.base.secrets import Redactor, any_of, is_secret
from benthic.settings.keys import Secret, secrets_among
from benthic.settings.load import Configuration
from benthic.settings.variables import written_values

T = TypeVar("T")

MAX_FOLDERS = 500  # that are searched for .env files, nearest the top first
_MASK = "[masked secret {}]"
_ANY_MASK = re.compile(r"\[masked secret (?!NAME\])([\w.]+)\]")
_ENV_FILE = re.compile(r"\.env(\..+|rc)?|.+\.env", re.IGNORECASE)
_NOT_SEARCHED = re.compile(
    r"\.(git|venv|tox|nox|next|nuxt|gradle|terraform|.*cache)|node_modules|site-packages|__pycache__|venv"
    r"|vendor|target|dist|build"
)
_KEY = re.compile(r"(?=.*\d)[\w+/=.-]+")
_FRAGMENT = 14  # characters; fewer may be only the prefix that all of a provider's keys share


class Masker:
    """Knows the secrets of the environment and of a project's .env files, which it follows as they change."""

    def __init__(self, settings: Configuration, project: Path | None = None, *added: Path) -> None:
        self._settings, self._project, self._added = settings, project, added
        self._lock = threading.Lock()
        self._listings: dict[str, tuple[int, list[str], list[str]]] = {}
        self._versions: dict[str, tuple[int, int]] = {}
        # Never forgotten: a key that has left .env may still work, and still show in `git diff`.
        self._known = frozenset(secrets_among(settings.variables.items(), settings))
        self._rules = _Rules(self._known)

    def __call__(self, value: T) -> T:
        """Mask text, or all the text in JSON-like data."""
        with self._lock:
            self._refresh()
        return cast(T, self._rules.apply(value))

    def unmasked(self, quote: str, original: str) -> str:
        """Put back, in a quote of masked text, the values that the `original` holds."""

        def value(match: re.Match[str]) -> str:
            held = (each.value for each in self._known if each.name == match[1] and each.value in original)
            return max(held, key=len, default=match[0])

        return _ANY_MASK.sub(value, quote)

    def _refresh(self) -> None:
        for path in (*map(str, self._settings.env_files), *self._project_env_files()):
            with suppress(OSError, BenthicError):
                status = os.stat(path)
                if self._versions.get(path) != (version := (status.st_ctime_ns, status.st_size)):
                    self._known |= set(secrets_among(written_values(Path(path)), self._settings))
                    self._rules, self._versions[path] = _Rules(self._known), version

    def _project_env_files(self) -> Iterator[str]:
        pending = deque([str(self._project), str(self._settings.folder)] if self._project else [])
        pending += map(str, self._added)
        for _ in range(MAX_FOLDERS):
            if not pending:
                break
            with suppress(OSError):
                files, folders = self._listing(pending.popleft())
                pending += folders[:MAX_FOLDERS]
                yield from files

    def _listing(self, folder: str) -> tuple[list[str], list[str]]:
        changed = os.stat(folder).st_mtime_ns
        if folder not in self._listings or self._listings[folder][0] != changed:
            with os.scandir(folder) as listing:
                entries = list(listing)
            files = [each.path for each in entries if _ENV_FILE.fullmatch(each.name) and is_secret(each.name)]
            folders = [each for each in entries if each.is_dir(follow_symlinks=False)]
            searched = [each.path for each in folders if not _NOT_SEARCHED.fullmatch(each.name)]
            self._listings[folder] = changed, files, searched
        return self._listings[folder][1:]


class _Rules:
    """A password such as `postgres` is a word of the project too, so it is masked only where it is set."""

    def __init__(self, secrets: frozenset[Secret]) -> None:
        self._words = sorted((each.name, each.value) for each in secrets if each.is_word)
        others = sorted((each.name, each.value) for each in secrets if not each.is_word)
        self._anywhere = Redactor(others, _MASK, shortest=6)
        self._keys = [(name, key) for name, key in others if len(key) > _FRAGMENT and _KEY.fullmatch(key)]

    def apply(self, value: Any) -> Any:
        if isinstance(value, dict):
            return {key: self.apply(item) for key, item in value.items()}
        if isinstance(value, list):
            return [self.apply(item) for item in value]
        return (
            self._mask_words(self._mask_cut_keys(self._anywhere(value))) if isinstance(value, str) else value
        )

    def _mask_cut_keys(self, text: str) -> str:
        """Long lines and long output are cut, and a cut may leave either end of a key."""
        for name, key in self._keys:
            if key[:_FRAGMENT] in text or key[-_FRAGMENT:] in text:
                ends = (end for size in range(_FRAGMENT, len(key)) for end in (key[:size], key[-size:]))
                text = re.sub(any_of(end for end in ends if end in text), _MASK.format(name), text)
        return text

    def _mask_words(self, text: str) -> str:
        for name, word in self._words:
            if word in text:
                assigned = rf"""(\b{re.escape(name)}["']?[ \t]*[=:][ \t]*["']?){any_of([word])}(?![\w-])"""
                in_url = rf"(://[^/@\s:]*:){any_of([word])}(?=@)"
                text = re.sub(f"{assigned}|{in_url}", rf"\1\2{_MASK.format(name)}", text)
        return text


def refuse_masks(written: str) -> None:
    """Refuse a call that would put a mask where the secret belongs."""
    if found := _ANY_MASK.search(written):
        raise BenthicError(
            f"Not run: {found[0]} is not real text. It stands for a secret that you were not shown. "
            "Edit only the text around it, or refer to the variable by its name."
        )
