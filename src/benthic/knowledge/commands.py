"""The user's own slash commands: finds the skill or command file for `/NAME`, and fills in its text."""

import re
import shlex
from collections.abc import Mapping
from itertools import islice

from benthic.base.errors import UsageError
from benthic.base.frozen import frozen
from benthic.base.text import packaged_prompt
from benthic.knowledge.definitions import Definition, Layout, discover, usual_roots
from benthic.knowledge.skills import UNSUPPORTED_FIELDS, discover_skills
from benthic.settings.load import Settings

_LAYOUT = Layout(None, has_single_files=True, unsupported=UNSUPPORTED_FIELDS)
_MAX_COMMANDS = 20
SHELL_COMMAND = re.compile(r"(?<![^\s(])!`([^`\n]+)`|^```![ \t]*\n(.+?)\n```", re.MULTILINE | re.DOTALL)
_FENCE = re.compile(r"^ *```", re.MULTILINE)
# $1,000 and $2.50 are prices.
_PLACEHOLDER = re.compile(
    r"(?P<escape>\\)?\$(?:ARGUMENTS\[(?P<index>\d{1,3})\]|(?P<short>\d{1,2})(?!\w|[,.]\d)"
    r"|\{(?P<braced>\w+)\}|(?P<name>[A-Za-z_]\w*))"
)
_PLAIN_WORDS = re.compile(r"[\w@%+=:,./ -]*")  # to bash, in any kind of quotes


def discover_commands(settings: Settings) -> list[Definition]:
    return discover(usual_roots(settings, "commands"), _LAYOUT, settings)


def startable(settings: Settings) -> dict[str, Definition]:
    """All that the user may start, by its full name in lower case. A skill outranks a command."""
    found = (*discover_commands(settings), *discover_skills(settings))
    usable_last = sorted((each for each in found if not each.shadowed_by), key=lambda each: each.active)
    return {each.name.lower(): each for each in usable_last if each.file}


def find_startable(name: str, settings: Settings) -> Definition | None:
    """`deploy` also finds `ops:deploy`, from a subfolder or a plugin, unless several end like that."""
    known = startable(settings)
    names = [name] if name in known else [each for each in known if each.endswith(f":{name}")]
    if len(names) > 1:
        raise UsageError(f"/{name} could be {' or '.join(f'/{each}' for each in names)}. Type one of those.")
    return known[names[0]] if names else None


@frozen
class Expansion:
    context: str  # for the model
    commands: tuple[str, ...]  # the first of its !`commands`, as far as they can be run as they are


def expand(definition: Definition, arguments: str, settings: Settings) -> Expansion:
    if definition.skipped:
        raise UsageError(f"{definition.place} can't be used: {definition.skipped}.")
    body = definition.body()
    values = _values(definition, body, arguments, settings)
    commands = []
    # They are found before the arguments go in, so that an argument can neither be one nor break out of one.
    for found in islice(SHELL_COMMAND.finditer(body), _MAX_COMMANDS):
        command = found[1] or found[2]
        used = {_key(match) for match in _PLACEHOLDER.finditer(command)} & values.keys()
        is_example = len(_FENCE.findall(body, 0, found.start())) % 2  # perhaps; the model can tell
        if is_example or not all(_PLAIN_WORDS.fullmatch(values[key]) for key in used):
            break
        commands.append(_filled(command, values))
    context = packaged_prompt(
        "knowledge",
        "use_command" if definition.is_single_file else "use_skill",
        name=definition.name,
        folder=definition.folder,
        body=_filled(body, values),
    )
    if SHELL_COMMAND.search(body):
        context += "\n" + packaged_prompt("knowledge", "shell_commands")
    return Expansion(context, tuple(commands))


def folder_variables(definition: Definition, settings: Settings) -> dict[str, str]:
    folders = {"CLAUDE_SKILL_DIR": str(definition.folder), "CLAUDE_PROJECT_DIR": str(settings.project.root)}
    return folders | (definition.plugin.variables if definition.plugin else {})


def _values(definition: Definition, body: str, arguments: str, settings: Settings) -> dict[str, str]:
    try:
        words = shlex.split(arguments) if len(arguments) < 10_000 else arguments.split()
    except ValueError:  # an apostrophe
        words = arguments.split()
    # Command files once counted from $1, and many still do.
    counts_from_one = definition.is_single_file and not any(
        match["short"] == "0" or match["index"] for match in _PLACEHOLDER.finditer(body)
    )
    return {
        **dict.fromkeys(definition.argument_names, ""),
        **dict(zip(definition.argument_names, words, strict=False)),
        **{str(number): word for number, word in enumerate(words[:1000], start=int(counts_from_one))},
        **folder_variables(definition, settings),
        "ARGUMENTS": arguments,
    }


def _key(match: re.Match[str]) -> str:
    return match["index"] or match["short"] or match["braced"] or match["name"]


def _filled(text: str, values: Mapping[str, str]) -> str:
    def value(match: re.Match[str]) -> str:
        if _key(match) not in values:
            return match[0]
        return match[0][1:] if match["escape"] else values[_key(match)]

    return _PLACEHOLDER.sub(value, text)
