"""Which values are the user's secrets, and whether a text holds a key."""

import re
from collections.abc import Iterable, Iterator
from itertools import chain
from os.path import exists
from typing import NamedTuple
from urllib.parse import unquote

from benthic.base.secrets import is_secret_variable
from benthic.settings.load import Configuration
from benthic.settings.variables import written_values

_RANDOM_TAIL = r"(?=[\w-]{0,200}[a-zA-Z\d]{20})[\w-]+"  # which a name such as sk-learn-pipeline lacks

_SHAPES = {
    "a private key": r"-----BEGIN [A-Z ]{0,20}PRIVATE KEY[A-Z ]{0,10}-----\s{0,20}[\w+/:-]{10,}",
    "an API key": r"\b(sk-|tvly-|lsv2_|gsk_|xai-|[sr]k_live_)" + _RANDOM_TAIL,
    "a Google key": r"\bAIza[\w-]{35}",
    "an AWS key": r"\b(AKIA|ASIA)[A-Z\d]{16}\b",
    "an access token": r"\b(gh[pousr]_|github_pat_|glpat-|hf_|npm_|pypi-)" + _RANDOM_TAIL,
    "a Slack token": r"\bxox[abeprs]-\d[\w-]{20,}",
    "a signed token": r"(?<![\w-])eyJ[\w-]{10,}\.eyJ[\w-]{10,}\.[\w-]{20,}",
}

_PLACEHOLDER = re.compile(r"x{8}|EXAMPLE", re.IGNORECASE)

_SAYS_WHERE_A_KEY_IS = re.compile(
    r"_(FILE|PATH|DIR|NAME|SOCK|BACKEND|PROVIDER|TYPE|HEADER|ALGORITHM|PREFIX|DOMAIN|MODEL|USER|USERNAME)$",
    re.IGNORECASE,
)

_NAMES_A_SECRET = re.compile(
    r"((?<!BY)PASS|PASSWORD|PASSWD|_PWD|PASSPHRASE|SECRET|KEY|TOKEN|_PAT|COOKIE|MNEMONIC)$", re.IGNORECASE
)
_MAY_NAME_AN_INDEX = re.compile(r"(?<!API_)(?<!SECRET_)(?<!ACCESS_)KEY$|COOKIE$", re.IGNORECASE)  # CACHE_KEY
_INSIDE_A_VALUE = (
    re.compile(r"://[^/@\s:]*:(?!\d+/)(\S+)@[\w\[]"),  # a URL's password, which people don't always escape
    re.compile(r"://([^/@\s:]{16,})@"),  # a token in place of the user
    re.compile(r"[?&;]\s*\w{0,20}(?:password|pwd|secret|token|key|sig)=([^&;\s]+)", re.IGNORECASE),
    re.compile(r"^\w+://\S+/v\d/(?=\w*\d)([\w-]{24,})$"),
)
_WORD = re.compile(r"[A-Z]?[a-z]{1,15}\d{0,2}|[A-Z]{1,15}\d{0,2}|\d{1,10}")
_SHORT, _LONG_PHRASE, _LONG_KEY = 6, 12, 16  # characters


class Secret(NamedTuple):
    name: str
    value: str
    is_word: bool  # ordinary text may well hold it, as it does `postgres`


def key_in(text: str, settings: Configuration, *, known: str = "") -> str | None:
    """What kind of key the text holds, without giving it away. Passes over those also in `known`."""
    # Settings take only the agent's own keys from a project's .env, which holds the project's too.
    variables = chain(settings.variables.items(), *map(written_values, settings.env_files))
    for secret in secrets_among(variables, settings):
        if secret.value in text and secret.value not in known and not secret.is_word:
            return f"the value of {secret.name}"
    return _kind_by_shape(text, known)


def secrets_among(variables: Iterable[tuple[str, str]], settings: Configuration) -> Iterator[Secret]:
    """Find the secrets in variables: whole values, and the passwords in addresses and connection strings."""
    key_names = settings.configured_key_names
    for name, value in variables:
        inside = [part for pattern in _INSIDE_A_VALUE for part in pattern.findall(value)]
        for part in {*inside, *map(unquote, inside)}:
            yield Secret(name, part, _is_word(part) and len(part) < _LONG_PHRASE)
        if inside or _is_place(name, value):
            continue
        if name in key_names or _NAMES_A_SECRET.search(name):
            is_phrase = len(value) >= _LONG_PHRASE and not _MAY_NAME_AN_INDEX.search(name)
            yield Secret(name, value, _is_word(value) and not is_phrase)
        elif _kind_by_shape(value, "") or (
            is_secret_variable(name, value) and len(value) >= _LONG_KEY and not _is_word(value)
        ):
            yield Secret(name, value, False)


def _is_word(value: str) -> bool:
    """Whether it is short, or made of words and numbers, as `us-east-1` is."""
    return len(value) < _SHORT or all(map(_WORD.fullmatch, re.findall(r"[^\W_]+", value)))


def _is_place(name: str, value: str) -> bool:
    """Whether it is empty, or only says where a secret is."""
    is_address = "://" in value and not re.search("WEBHOOK|SECRET", name, re.IGNORECASE)
    is_path = value.startswith(("~/", "./", "${")) or exists(value)
    return not value or is_address or is_path or bool(_SAYS_WHERE_A_KEY_IS.search(name))


def _kind_by_shape(text: str, known: str) -> str | None:
    for kind, shape in _SHAPES.items():
        for match in re.finditer(shape, text):
            if not _PLACEHOLDER.search(match[0]) and match[0] not in known:
                return kind
    return None
