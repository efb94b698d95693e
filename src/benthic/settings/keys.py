"""Which values are the user's secrets, and whether a text holds a key."""

import re
from collections.abc import Iterator, Mapping
from os.path import exists

from benthic.base.secrets import is_secret_variable
from benthic.settings.load import Configuration
from benthic.settings.variables import env_values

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

_NAMES_A_PASSWORD = re.compile(r"(PASS|PASSWORD|PASSWD|PWD|SECRET|KEY|TOKEN)$", re.IGNORECASE)
_URL_LOGIN = re.compile(r"://(?:[^/@\s:]*:)?([^/@\s]+)@")


def key_in(text: str, settings: Configuration, *, known: str = "") -> str | None:
    """What kind of key the text holds, without giving it away. Passes over those also in `known`."""
    # Settings take only the agent's own keys from a project's .env, which holds the project's too.
    for variables in (settings.variables, *map(env_values, settings.env_files)):
        for name, value in secrets_among(variables, settings):
            if value in text and value not in known and not is_plain_word(value):
                return f"the value of {name}"
    return _kind_by_shape(text, known)


def secrets_among(variables: Mapping[str, str], settings: Configuration) -> Iterator[tuple[str, str]]:
    """The names that hold a secret, each with the part of its value that is one."""
    providers = settings.config.table("models").table("providers").tables().values()
    key_names = {name for provider in providers for name in provider.strings("api_key_env")}
    for name, value in variables.items():
        is_key = name in key_names or is_secret_variable(name, value) or _kind_by_shape(value, "")
        if is_key and (part := _secret_part(name, value)):
            yield name, part


def is_plain_word(value: str) -> bool:
    """Whether ordinary text may well hold it, as it does `postgres`."""
    return len(value) < 8 or (len(value) < 16 and value.isalpha())


def _secret_part(name: str, value: str) -> str | None:
    """None for a path, an address, or a setting such as MAX_TOKENS=4000 or AUTH=true."""
    if login := _URL_LOGIN.search(value):
        return login[1]
    is_address = "://" in value and not re.search("WEBHOOK|SECRET", name, re.IGNORECASE)
    is_place = _SAYS_WHERE_A_KEY_IS.search(name) or value.startswith(("~/", "./")) or exists(value)
    is_setting = (is_plain_word(value) or value.isdigit()) and not _NAMES_A_PASSWORD.search(name)
    return None if is_address or is_place or is_setting else value


def _kind_by_shape(text: str, known: str) -> str | None:
    for kind, shape in _SHAPES.items():
        for match in re.finditer(shape, text):
            if not _PLACEHOLDER.search(match[0]) and match[0] not in known:
                return kind
    return None
