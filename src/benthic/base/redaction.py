"""Takes secrets out of text that a served app wrote."""

import json
import os
import re
from collections.abc import Iterable, Iterator
from functools import lru_cache
from urllib.parse import quote, quote_plus

# Hiding settings such as 1 or true wherever they occur would only wreck the log.
_MIN_LENGTH = 4
_ORDINARY = {"true", "false", "none", "null", "info", "debug", "warning", "error"}
_PASSWORD_IN_URL = re.compile(r"://[^/@\s:]*:([^/@\s]+)@")
_SECRET_NAME = re.compile(r"KEY|TOKEN|SECRET|PASS|CREDENTIAL|AUTH|WEBHOOK|DSN", re.IGNORECASE)
_LOOKS_RANDOM = re.compile(r"(?=.*\d)(?=.*[A-Za-z])[\w+=.-][\w+/=.-]{15,}|https?://\S+\?\S+")
_MIN_SECRET_LENGTH = 8


class Redactor:
    def __init__(self, secrets: Iterable[tuple[str, str]]) -> None:
        self._names = {
            form: name
            for name, value in secrets
            for form in _forms(value)
            if len(form) >= _MIN_LENGTH and form.lower() not in _ORDINARY
        }
        longest_first = sorted(self._names, key=len, reverse=True)
        self._pattern = re.compile("|".join(map(re.escape, longest_first)) or "(?!)")

    def __call__(self, text: str) -> str:
        return self._pattern.sub(lambda match: f"[{self._names[match[0]]}]", text)


def hide_secrets(text: str) -> str:
    """Those of this process's environment, known by their names or their looks. Each becomes `[NAME]`."""
    return _redactor(frozenset(os.environ.items()))(text)


@lru_cache(1)
def _redactor(variables: frozenset[tuple[str, str]]) -> Redactor:
    secrets = []
    for name, value in sorted(variables):
        is_secret = _SECRET_NAME.search(name) or _LOOKS_RANDOM.fullmatch(value)
        parts = [value] if is_secret else _PASSWORD_IN_URL.findall(value)
        secrets += [(name, part) for part in parts if len(part) >= _MIN_SECRET_LENGTH]
    return Redactor(secrets)


def _forms(value: str) -> Iterator[str]:
    """As programs print it. Logs are read by the line, so each line of a value counts too."""
    for part in {value, *map(str.strip, value.splitlines()), *_PASSWORD_IN_URL.findall(value)}:
        yield from (part, repr(part)[1:-1], ascii(part)[1:-1], repr(part.encode())[2:-1])
        yield from (json.dumps(part)[1:-1], json.dumps(part, ensure_ascii=False)[1:-1])
        yield from (quote(part), quote(part, safe=""), quote_plus(part))
