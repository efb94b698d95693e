"""Which files and variables hold keys, and hiding their values in text."""

import json
import os
import re
from collections.abc import Iterable, Iterator, Mapping
from functools import lru_cache
from urllib.parse import quote, quote_plus

# Hiding settings such as 1 or true wherever they occur would only wreck the log.
_MIN_LENGTH = 4
_ORDINARY = {"true", "false", "none", "null", "info", "debug", "warning", "error"}
_PASSWORD_IN_URL = re.compile(r"://[^/@\s:]*:([^/@\s]+)@")
_SECRET_NAME = re.compile(r"KEY|TOKEN|SECRET|PASS|CREDENTIAL|AUTH|WEBHOOK|DSN", re.IGNORECASE)
_LOOKS_RANDOM = re.compile(r"(?=.*\d)(?=.*[A-Za-z])[\w+=.-][\w+/=.-]{15,}|https?://\S+\?\S+")
_MIN_SECRET_LENGTH = 8


_FOLDERS = (
    r"\.ssh|\.gnupg|\.aws|\.azure|\.kube|\.password-store|\.config/(gcloud|gh)|library/keychains"
    r"|\.deepagents/\.state|\.benthic/keys"
)
_FILES = (
    r"\.env(\.[^/]*)?|[^/]+\.env|\.envrc|id_(rsa|dsa|ecdsa|ed25519)(_sk)?"
    r"|[^/]+\.(pem|key|p12|pfx|jks|keystore|ppk)"
    r"|[._]netrc|\.npmrc|\.pypirc|\.pgpass|\.git-credentials|\.vault-token|\.modal\.toml"
    r"|\.docker/config\.json|\.cargo/credentials(\.toml)?|\.codex/auth\.json|\.claude/\.credentials\.json"
)
_SECRET = re.compile(
    rf"(^|/)(({_FOLDERS})(/|$)|({_FILES})$)|^/proc/.*/environ$|^/etc/g?shadow$",
    re.IGNORECASE,  # macOS opens .env when asked for .ENV
)
_PUBLIC = re.compile(
    r"(^|/)(\.env[^/]*\.(example|sample|template|dist)|(example|sample)\.env|cacert\.pem)$", re.IGNORECASE
)
_VARIABLE = re.compile(
    r"KEY|TOKEN|SECRET|PASSW|PASSPHRASE|CREDENTIAL|COOKIE|WEBHOOK"
    r"|(^|_)(PASS|AUTH|AUTHORIZATION|PAT|DSN|HEADERS)(_|$)|_PWD$",
    re.IGNORECASE,
)
_URL_WITH_LOGIN = re.compile(r"://[^/@\s]+@")
_NAMES_A_FILE = re.compile(r"path|file|dir|folder|^uris?$", re.IGNORECASE)


def is_secret(path: str) -> bool:
    return bool(_SECRET.search(path)) and not _PUBLIC.search(path)


def secret_among(arguments: Mapping[str, object]) -> str | None:
    """A secret file that a call to another program's tool names, as far as its parameters' names tell."""
    for name, value in arguments.items():
        paths = value if isinstance(value, list) else [value]
        for path in paths if _NAMES_A_FILE.search(name) else ():
            if isinstance(path, str) and is_secret(path):
                return path
    return None


def is_secret_variable(name: str, value: str) -> bool:
    return bool(_VARIABLE.search(name) or _URL_WITH_LOGIN.search(value))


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
