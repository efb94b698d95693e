"""Spots keys in text that is about to be saved where every later prompt would carry it."""

import re
from collections.abc import Iterator
from os.path import exists

from benthic.base.secrets import is_secret_variable
from benthic.settings.load import Configuration
from benthic.settings.variables import read_env_file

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
_SAYS_WHERE_A_KEY_IS = re.compile(r"_(FILE|PATH|DIR|NAME|SOCK|BACKEND|PROVIDER|TYPE)$", re.IGNORECASE)
_URL_LOGIN = re.compile(r"://(?:[^/@\s:]*:)?([^/@\s]+)@")


def key_in(text: str, settings: Configuration, *, known: str = "") -> str | None:
    """What kind of key the text holds, without giving it away. Passes over those also in `known`."""
    for name, value in _own_keys(settings):
        if value in text and value not in known:
            return f"the value of {name}"
    for kind, shape in _SHAPES.items():
        for match in re.finditer(shape, text):
            if not _PLACEHOLDER.search(match[0]) and match[0] not in known:
                return kind
    return None


def _own_keys(settings: Configuration) -> Iterator[tuple[str, str]]:
    providers = settings.config.table("models").table("providers").tables().values()
    key_names = {name for provider in providers for name in provider.strings("api_key_env")}
    # Settings take only the agent's own keys from a project's .env, which holds the project's too.
    for variables in (settings.variables, *map(read_env_file, settings.env_files)):
        for name, value in variables.items():
            if (name in key_names or is_secret_variable(name, value)) and (key := _key_part(name, value)):
                yield name, key


def _key_part(name: str, value: str) -> str | None:
    """None for what a note may well mention: a path, an address, or a plain word such as `postgres`."""
    is_address = "://" in value and not re.search("WEBHOOK|SECRET", name, re.IGNORECASE)
    if login := _URL_LOGIN.search(value):
        value = login[1]
    elif is_address or _SAYS_WHERE_A_KEY_IS.search(name) or value.startswith(("~/", "./")) or exists(value):
        return None
    return None if len(value) < 8 or (len(value) < 16 and value.isalpha()) else value
