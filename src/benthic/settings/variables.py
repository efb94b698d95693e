"""Variables from .env files, which stay out of os.environ, and `${NAME}` references to them."""

import io
import json
import os
import re
from collections.abc import Mapping
from pathlib import Path

from dotenv.parser import parse_stream
from dotenv.variables import parse_variables

from benthic.base.errors import BenthicError
from benthic.settings.config import Table, read_small_text
from benthic.settings.paths import JsonStore, UserPaths
from benthic.settings.providers import PROVIDERS
from benthic.settings.trust import Grant

_TRACING_PREFIXES = ("LANGSMITH_", "LANGCHAIN_", "DEEPAGENTS_LANGSMITH_")
_REFERENCE = re.compile(r"\$\{(?:env:)?([A-Za-z_]\w{0,200})(?::-([^{}]*))?\}")


def stored_variables(paths: UserPaths) -> JsonStore:
    """What the user typed in at the first start. Every other source outranks it."""
    return JsonStore(paths, "keys/variables.json")


def read_env_file(file: Path, around: Mapping[str, str] = os.environ) -> dict[str, str]:
    """`${NAME}` comes from the lines above it, or else from `around`."""
    text = read_small_text(file, errors="replace")  # an accent in a comment must not hide the keys
    if "\0" in text:
        raise BenthicError(f"{file} is not UTF-8. Save it as UTF-8.")
    values: dict[str, str] = {}
    for line in parse_stream(io.StringIO(text)):
        if line.error and "_API_KEY" in line.original.string:
            raise BenthicError(f"{file} has a line with a key that can't be read. Check its quotes.")
        if line.key and line.value is not None:
            known = {**around, **values}
            values[line.key] = "".join(part.resolve(known) for part in parse_variables(line.value))
    return {name: value.strip() for name, value in values.items() if value.strip()}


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
    values = {name: value for name, value in read_env_file(file, {}).items() if not launch_env.get(name)}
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
