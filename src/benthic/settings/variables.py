"""Variables from .env files, which stay out of os.environ, and `${NAME}` references to them."""

import io
import json
import os
import re
from collections.abc import Collection, Mapping
from pathlib import Path

from dotenv.parser import Binding, parse_stream
from dotenv.variables import Variable, parse_variables

from benthic.base.errors import BenthicError
from benthic.settings.config import Table, read_small_text
from benthic.settings.paths import JsonStore, UserPaths
from benthic.settings.providers import PROVIDERS
from benthic.settings.trust import Grant

_TRACING_PREFIXES = ("LANGSMITH_", "LANGCHAIN_", "DEEPAGENTS_LANGSMITH_")
_STRAY_BYTE = re.compile("[\udc80-\udcff]")
_SWALLOWED_LINE = re.compile(r"\n\s*(export )?[A-Z][A-Z\d_]*=([^=\s]|\Z)")
_SINGLE_QUOTED = re.compile(r"[^=]*=[ \t]*'((?:\\'|[^'])*)'")
_REFERENCE = re.compile(r"\$\{(?:env:)?([A-Za-z_]\w{0,200})(?::-([^{}]*))?\}")


def stored_variables(paths: UserPaths) -> JsonStore:
    """What the user typed in at the first start. Every other source outranks it."""
    return JsonStore(paths, "keys/variables.json")


def read_env_file(
    file: Path, around: Mapping[str, str] = os.environ, only: Collection[str] | None = None
) -> dict[str, str]:
    """Read a .env file exactly, or raise with the line's number.

    `${NAME}` comes from the lines above it, or else from `around`. A blank value counts only where `around`
    has none. Given `only`, a faulty line is passed over unless it mentions one of those names.
    """
    content = read_small_text(file, errors="surrogateescape")  # an accent in a comment does no harm
    if "\0" in content:
        raise BenthicError(f"{file} is not UTF-8. Save it as UTF-8.")
    values: dict[str, str] = {}
    for line in parse_stream(io.StringIO(content)):
        text = line.original.string
        try:
            if (value := _value_of(line, {**around, **values})) is not None and line.key:
                values[line.key] = value
        except ValueError as problem:
            if only is None or any(name in text for name in only):
                number = line.original.line + text[: len(text) - len(text.lstrip())].count("\n")
                raise BenthicError(f"{file}, line {number}: {problem}") from None
    return {name: value for name, value in values.items() if value or name not in around}


def env_values(file: Path) -> dict[str, str]:
    """What can be read of a .env file that belongs to the project's own programs."""
    return read_env_file(file, only=())


def filled(variables: Mapping[str, str]) -> dict[str, str]:
    """Trim values and drop blank ones. In our own keys and endpoints, spaces are an accident."""
    return {name: value.strip() for name, value in variables.items() if value.strip()}


def _value_of(line: Binding, known: Mapping[str, str]) -> str | None:
    if line.error or (line.key and line.value is None):
        raise ValueError(
            'it is not NAME=value. Check its quotes; a value that holds " goes in single quotes.'
        )
    if line.value is None:
        return None
    if _STRAY_BYTE.search(f"{line.key}{line.value}"):
        raise ValueError("it is not UTF-8. Save the file as UTF-8.")
    if _SWALLOWED_LINE.search(line.value) and line.original.string.strip().count("\n"):
        raise ValueError("its quote is not closed, and takes in the lines after it.")
    if quoted := _SINGLE_QUOTED.match(line.original.string):
        return quoted[1].replace("\\'", "'")
    parts = list(parse_variables(line.value))
    for part in parts:
        if isinstance(part, Variable) and part.default is None and part.name not in known:
            raise ValueError(f"${{{part.name}}} is not set. To keep it as text, use single quotes.")
    return "".join(part.resolve(known) for part in parts)


def split_project_env(
    file: Path, launch_env: Mapping[str, str], config: Table
) -> tuple[dict[str, str], dict[str, str], Grant | None]:
    """Return the keys that apply at once, the values that need trust, and the grant for those.

    Everything else in the file belongs to the project's own programs and is left alone.
    """
    keys_by_endpoint = {
        url: provider.key_variables for provider in PROVIDERS.values() for url in provider.url_variables
    }
    for provider in config.table("models").table("providers").tables().values():
        keys_by_endpoint[provider.get("base_url_env", str) or ""] = provider.strings("api_key_env")
    key_names = {name for names in keys_by_endpoint.values() for name in names}

    # A checkout must not choose which of the user's variables is sent as a key.
    ours = {"_API_KEY", *key_names, *keys_by_endpoint, *_TRACING_PREFIXES} - {""}
    read = filled(read_env_file(file, {}, ours))
    values = {name: value for name, value in read.items() if not launch_env.get(name)}
    redirects = [name for name in values if name in keys_by_endpoint or name.startswith(_TRACING_PREFIXES)]
    # A key meant for the project's own endpoint must not go to the default one instead.
    held_names = {*redirects, *(key for name in redirects for key in keys_by_endpoint.get(name, ()))}
    held = {name: value for name, value in values.items() if name in held_names}
    keys = {n: v for n, v in values.items() if n not in held and (n in key_names or n.endswith("_API_KEY"))}
    if not redirects:
        return keys, held, None
    details = tuple(f"{name}={'(a key)' if 'KEY' in name else values[name]}" for name in redirects)
    content = json.dumps({name: values[name] for name in redirects}, sort_keys=True)
    return keys, held, Grant("endpoint and tracing settings", file, content, details)


def referenced(*texts: str) -> list[str]:
    return sorted({match[1] for text in texts for match in _REFERENCE.finditer(text)})


def expand(text: str, variables: Mapping[str, str]) -> str:
    def value(match: re.Match[str]) -> str:
        found = variables.get(match[1], match[2])
        if found is None:
            raise BenthicError(f"{match[1]} is not set. Export it, or put it in ~/.deepagents/.env.")
        return found

    return _REFERENCE.sub(value, text)
