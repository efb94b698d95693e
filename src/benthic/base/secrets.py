"""Which files and variables hold keys."""

import re
from collections.abc import Mapping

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
