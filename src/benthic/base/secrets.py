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
    r"KEY(?!BOARD|MAP|WORD)|TOKEN(?!IZ)|SECRET|PASSW|PASSPHRASE|CREDENTIAL|COOKIE|WEBHOOK"
    r"|((?<!BY)(?<!COM)PASS|AUTH|AUTHORIZATION|DSN|(^|_)(PAT|HEADERS))(_|$)|_PWD$",
    re.IGNORECASE,
)
_URL_WITH_LOGIN = re.compile(r"://[^/@\s]+@")
_NAMES_A_FILE = re.compile(r"path|file|dir|folder|^uris?$", re.IGNORECASE)


def is_secret(path: str) -> bool:
    return bool(_SECRET.search(path)) and not _PUBLIC.search(path)


def files_among(arguments: Mapping[str, object]) -> Iterator[str]:
    """The files that a call to another program's tool names, as far as its parameters' names tell."""
    for name, value in arguments.items():
        paths = value if isinstance(value, list) else [value]
        yield from (path for path in paths if isinstance(path, str) and _NAMES_A_FILE.search(name))


def secret_among(arguments: Mapping[str, object]) -> str | None:
    return next(filter(is_secret, files_among(arguments)), None)


def is_secret_variable(name: str, value: str) -> bool:
    return bool(_VARIABLE.search(name) or _URL_WITH_LOGIN.search(value))


class Redactor:
    """Replaces each secret, however it is escaped, with its name in `marker`."""

    def __init__(
        self, secrets: Iterable[tuple[str, str]], marker: str = "[{}]", shortest: int = _MIN_LENGTH
    ) -> None:
        # Logs are read by the line, so each line of a value counts too.
        self._markers = {
            form: marker.format(name)
            for name, value in secrets
            for part in {value, *map(str.strip, value.splitlines()), *_PASSWORD_IN_URL.findall(value)}
            if len(part) >= shortest and part.lower() not in _ORDINARY
            for form in printed_forms(part)
        }

    def __call__(self, text: str) -> str:
        present = [form for form in self._markers if form in text]  # far quicker than a regex of them all
        return re.sub(any_of(present), lambda match: self._markers[match[0]], text) if present else text


def conceal(text: str, values: Mapping[str, str]) -> str:
    """Put `${NAME}` back in place of each value that a setting referred to: errors tend to quote them."""
    return Redactor(values.items(), "${{{}}}", _MIN_SECRET_LENGTH)(text)


def hide_secrets(text: str) -> str:
    """Those of this process's environment, known by their names or their looks. Each becomes `[NAME]`."""
    return _redactor(frozenset(os.environ.items()))(text)


@lru_cache(1)
def _redactor(variables: frozenset[tuple[str, str]]) -> Redactor:
    secrets = []
    for name, value in sorted(variables):
        is_secret = _VARIABLE.search(name) or _LOOKS_RANDOM.fullmatch(value)
        parts = [value] if is_secret else _PASSWORD_IN_URL.findall(value)
        secrets += [(name, part) for part in parts if len(part) >= _MIN_SECRET_LENGTH]
    return Redactor(secrets)


def printed_forms(value: str) -> Iterator[str]:
    """A value as it is, and as shells, JSON, URLs and Python escape it."""
    data = value.encode(errors="surrogatepass")
    yield from (value, re.sub(r'[\\"$`]', r"\\\g<0>", value), value.replace("'", r"'\''"))
    yield from (json.dumps(value)[1:-1], quote(data, safe=""), quote(data), quote_plus(data))
    yield from (
        json.dumps(value, ensure_ascii=False)[1:-1],
        repr(value)[1:-1],
        ascii(value)[1:-1],
        repr(data)[2:-1],
    )


def any_of(texts: Iterable[str]) -> str:
    """A regex that matches the longest of them."""
    return "|".join(map(re.escape, sorted(texts, key=len, reverse=True))) or "(?!)"
