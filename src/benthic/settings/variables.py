"""Variables from .env files, which stay out of os.environ, and `${NAME}` references to them."""

import io
import json
import os
import re
from collections import ChainMap
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path

from dotenv.parser import Binding, parse_stream

from benthic.base.errors import BenthicError
from benthic.settings.config import Table, read_small_text
from benthic.settings.paths import JsonStore, UserPaths
from benthic.settings.providers import PROVIDERS, package_key_variable
from benthic.settings.trust import Grant

_TRACING_PREFIXES = ("LANGSMITH_", "LANGCHAIN_", "DEEPAGENTS_LANGSMITH_")
_STRAY_BYTE = re.compile("[\udc80-\udcff]")
_SWALLOWED_LINE = re.compile(r"\n\s*(export )?[A-Z][A-Z\d_]*=([^=\s]|\Z)")
_SINGLE_QUOTED = re.compile(r"[^=]*=[ \t]*'((?:\\'|[^'])*)'")
_NAME = re.compile(r"[A-Z][A-Z\d_]*")
_ANY_SETTING = re.compile(r"^[ \t#]*(?:export )?(\w+)[ \t]*=[ \t]*(\S+)", re.MULTILINE)
_EXPANSION = re.compile(r"\\\$\{|\$\{(\w+)(?:(:?[-?])((?:[^{}]|\{[^{}]*\})*))?\}")
_REFERENCE = re.compile(r"\$\{(?:env:)?([A-Za-z_]\w{0,200})(?::-([^{}]*))?\}")


def stored_variables(paths: UserPaths) -> JsonStore:
    """What the user typed in at the first start. Every other source outranks it."""
    return JsonStore(paths, "keys/variables.json")


def read_env_file(
    file: Path, around: Mapping[str, str] = os.environ, on_fault: Callable[[str, str], None] | None = None
) -> dict[str, str]:
    """Read a .env file exactly. A faulty line raises, or goes to `on_fault` with a message that numbers it.

    `${NAME}` comes from the lines above it, or else from `around`. A blank value counts only where `around`
    has none.
    """
    content = read_small_text(file, errors="surrogateescape")  # an accent in a comment does no harm
    if "\0" in content:
        raise BenthicError(f"{file} is not UTF-8. Save it as UTF-8.")
    values: dict[str, str] = {}
    known = ChainMap(values, dict(around))
    for line in parse_stream(io.StringIO(content)):
        text = line.original.string
        try:
            if (value := _value_of(line, known)) is not None and line.key:
                values[line.key] = value
        except ValueError as problem:
            number = line.original.line + text[: len(text) - len(text.lstrip())].count("\n")
            if on_fault is None:
                raise BenthicError(f"{file}, line {number}: {problem}") from None
            on_fault(text, f"{file}, line {number}: {problem}")
    return {name: value for name, value in values.items() if value or name not in around}


def written_values(file: Path) -> list[tuple[str, str]]:
    """Every value that a .env file shows, also in a comment or a faulty line. For finding its secrets."""
    read = read_env_file(file, on_fault=lambda line, message: None)
    lines = _ANY_SETTING.findall(read_small_text(file, errors="replace"))
    return [*read.items(), *((name, value.strip("\"'")) for name, value in lines)]


def filled(variables: Mapping[str, str]) -> dict[str, str]:
    """Trim values and drop blank ones. In our own keys and endpoints, spaces are an accident."""
    return {name: value.strip() for name, value in variables.items() if value.strip()}


def _value_of(line: Binding, known: Mapping[str, str]) -> str | None:
    # A name alone passes the variable through, as in Docker Compose.
    if line.error or (line.key and line.value is None and not _NAME.fullmatch(line.key)):
        raise ValueError(
            'it is not NAME=value. Check its quotes; a value that holds " goes in single quotes.'
        )
    if line.value is None:
        return None
    if _STRAY_BYTE.search(f"{line.key}{line.value}"):
        raise ValueError("it is not UTF-8. Save the file as UTF-8.")
    if _SWALLOWED_LINE.search(line.value) and line.original.string.strip().count("\n"):
        raise ValueError(
            "its quote is not closed, and takes in the next lines. If it should, join them with \\n."
        )
    if quoted := _SINGLE_QUOTED.match(line.original.string):
        return quoted[1].replace("\\'", "'")
    return _expanded(line.value, known)


def _expanded(text: str, known: Mapping[str, str]) -> str:
    def value(match: re.Match[str]) -> str:
        name, operator, default = match.groups("")
        if not name:
            return "${"
        if known.get(name) or (name in known and not operator.startswith(":")):
            return known[name]
        if operator.endswith("-"):
            return _expanded(default, known)
        raise ValueError(f"${{{name}}} has no value there. To keep it as text, use single quotes.")

    return _EXPANSION.sub(value, text)


def split_project_env(
    file: Path, launch_env: Mapping[str, str], config: Table, notices: list[str]
) -> tuple[dict[str, str], dict[str, str], Grant | None]:
    """Return the keys that apply at once, the values that need trust, and the grant for those.

    Everything else in the file belongs to the project's own programs and is left alone.
    """
    key_names: set[str] = set()
    keys_by_endpoint: dict[str, set[str]] = {}
    for its_endpoints, its_keys in _provider_variables(config):
        key_names.update(its_keys)
        for endpoint in its_endpoints:
            keys_by_endpoint.setdefault(endpoint, set()).update(its_keys)

    def on_fault(line: str, message: str) -> None:
        names = [name for name in _NAME.findall(line.partition("=")[0]) if not launch_env.get(name)]
        advice = " A project's file can't use your own variables." if "${" in line else ""
        if any(name in keys_by_endpoint for name in names):  # without it, its key would go astray
            raise BenthicError(message + advice)
        if any(
            name in key_names or name.endswith("_API_KEY") or name.startswith(_TRACING_PREFIXES)
            for name in names
        ):
            notices.append(f"Skipped {message}{advice}")

    # A checkout must not choose which of the user's variables is sent as a key.
    read = filled(read_env_file(file, {}, on_fault))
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


def _provider_variables(config: Table) -> Iterator[tuple[tuple[str, ...], tuple[str, ...]]]:
    """The names of each provider's endpoint variables and key variables, built in and as configured."""
    yield from ((provider.url_variables, provider.key_variables) for provider in PROVIDERS.values())
    for name, table in config.table("models").table("providers").tables().items():
        endpoints, keys = table.strings("base_url_env"), table.strings("api_key_env")
        if built_in := PROVIDERS.get(name):
            endpoints, keys = endpoints or built_in.url_variables, keys or built_in.key_variables
        yield endpoints, keys or (package_key_variable(name),)


def referenced(*texts: str) -> list[str]:
    return sorted({match[1] for text in texts for match in _REFERENCE.finditer(text)})


def expand(text: str, variables: Mapping[str, str]) -> str:
    def value(match: re.Match[str]) -> str:
        found = variables.get(match[1], match[2])
        if found is None:
            raise BenthicError(f"{match[1]} is not set. Export it, or put it in ~/.deepagents/.env.")
        return found

    return _REFERENCE.sub(value, text)
