"""Reads a program's flags the way getopt does, and says what a call amounts to."""

from collections.abc import Sequence
from dataclasses import dataclass, field

from benthic.policy.shell.disk import FolderSearch
from benthic.policy.shell.expansion import Matched
from benthic.policy.shell.syntax import Uncovered


@dataclass
class Use:
    """What one call of a program does."""

    files: Sequence[str] = ()  # arguments that may name a file to read
    extras: list[str] = field(default_factory=list)  # whatever makes it more than reading
    searches: list[FolderSearch] = field(default_factory=list)


@dataclass
class ParsedOptions:
    flags: list[tuple[str, str]] = field(default_factory=list)
    operands: list[str] = field(default_factory=list)
    unknown_flags: list[str] = field(default_factory=list)  # flags that the spec doesn't list

    def has(self, names: str) -> bool:
        return bool(self.values(names))

    def values(self, names: str) -> list[str]:
        return [value for flag, value in self.flags if flag in names.split()]


def scan(arguments: Sequence[str], spec: str, in_order: bool = False) -> ParsedOptions:
    """Parse flags by a `spec` such as "-abc -n= --all --lines=", where = means that a value follows.

    With `in_order`, the first operand ends the flags.
    """
    takes_value: dict[str, bool] = {}
    for entry in spec.split():
        name = entry.rstrip("=")
        names = [name] if name.startswith("--") else [f"-{letter}" for letter in name[1:]]
        takes_value |= dict.fromkeys(names, name != entry)
    options, rest = ParsedOptions(), iter(arguments)

    def add(flag: str, attached: str | None) -> None:
        value = next(rest, "") if attached is None and takes_value.get(flag) else attached or ""
        options.flags.append((flag, fixed(value)))
        if flag not in takes_value:
            options.unknown_flags.append(flag)

    for argument in rest:
        if argument == "--":
            options.operands += rest
        elif argument.startswith("--"):
            flag, equals, value = argument.partition("=")
            add(flag, value if equals else None)
        elif argument.startswith("-") and argument != "-":
            for index, letter in enumerate(argument[1:], 2):
                if takes_value.get(f"-{letter}"):
                    add(f"-{letter}", argument[index:] or None)
                    break
                add(f"-{letter}", None)
        else:
            options.operands += [argument, *rest] if in_order else [argument]
    return options


def among(arguments: Sequence[str], flags: str, valued: str = "") -> list[str]:
    """Which of `flags` may be present: clustered, abbreviated, or after a `--` that could be a value."""
    found = []
    for flag in flags.split():
        for argument in arguments:
            if argument.startswith("--"):
                name = argument.partition("=")[0]
                present = name != "--" and flag.startswith(name)
            elif argument.startswith("-") and len(flag) == 2:
                present = next((c for c in argument[1:] if c == flag[1] or c in valued), "") == flag[1]
            else:
                present = False
            if present:
                found.append(flag)
                break
    return found


def fixed(argument: str) -> str:
    if isinstance(argument, Matched):
        raise Uncovered(
            "has an unquoted glob where a pattern, a script or a flag's value belongs", "quote it"
        )
    return argument
