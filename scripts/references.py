"""Writes commands.md and settings.md in docs/reference from the code: `uv run scripts/references.py`.

Variables are described in variables.toml, beside this file. With --check, it only reports stale pages.
"""

import argparse
import json
import sys
import tomllib
from pathlib import Path

from benthic.cli.arguments import build_parser
from benthic.cli.doctor import CONFIG_KEYS
from benthic.mda.arguments import build_parser as build_mda_parser
from benthic.session.command import Catalog
from benthic.tui.sessions import CATALOG

DOCS = Path(__file__).parents[1] / "docs" / "reference"
NOTICE = "<!-- Written by scripts/references.py. Change the code, then run that. -->"


def commands_page():
    yield from ("# Commands", NOTICE, "`deepagents` is another name for `dcode`.")
    for parser in (build_parser(), build_mda_parser()):
        yield from command_sections(parser, parser.prog, parser.description, level=2)
    yield "## Slash commands"
    yield "Each of your own skills and commands is `/NAME`. All work in [the terminal](../use/terminal.md)."
    in_editors = Catalog().fixed()
    rows = [
        (code(f"/{name} {command.usage}".strip()), command.summary, "yes" if name in in_editors else "")
        for name, command in CATALOG.fixed().items()
    ]
    yield table(("Command", "What it does", "In [editors](../use/terminal.md#editors)"), rows)


def command_sections(parser, name, summary, level):
    groups = [action for action in parser._actions if isinstance(action, argparse._SubParsersAction)]
    shown = [
        action
        for action in parser._actions
        if action not in groups and action.dest != "help" and action.help is not argparse.SUPPRESS
    ]
    usage = " ".join([name, *(spelled(action) for action in shown if not action.option_strings)])
    yield from (f"{'#' * level} {code(usage)}", sentence(summary))
    if rows := [(code(spelled(each)), explained(each)) for each in shown if each.help or each.option_strings]:
        yield table(("Argument", "Meaning"), rows)
    for group in groups:
        for listed in group._choices_actions:
            command = group.choices[listed.dest]
            aliases = [code(n) for n, same in group.choices.items() if same is command and n != listed.dest]
            about = sentence(listed.help) + "".join(f" Also {alias}." for alias in aliases)
            yield from command_sections(command, f"{name} {listed.dest}", about, level + 1)


def spelled(action):
    value = action.metavar or "|".join(action.choices or ()) or action.dest.upper()
    value = {0: "", "?": f"[{value}]", "*": f"[{value}...]", "+": f"{value}..."}.get(action.nargs, value)
    return f"{', '.join(action.option_strings)} {value}".strip()


def explained(action):
    text = sentence((action.help or "") % vars(action))
    return f"{text} Required." if action.option_strings and action.required else text


def settings_page():
    yield from ("# Settings", NOTICE, "## config.toml")
    yield (
        "The file is `~/.deepagents/config.toml`. A project's `.deepagents/config.toml` can add only to "
        "`shell` and `permissions`, and its allow rules need [trust](../use/security.md#trusting-a-project). "
        "Other keys are passed over, and [`dcode doctor`](../use/first-session.md#check-your-setup) "
        "lists them. A part in capitals is a name of your choice."
    )
    rows = [
        (code(key.path), key.kind, "" if key.default is None else code(json.dumps(key.default)), key.meaning)
        for key in CONFIG_KEYS
    ]
    yield table(("Key", "Type", "Default", "Meaning"), rows)
    described = tomllib.loads(Path(__file__).with_name("variables.toml").read_text())
    yield from ("## Environment variables", described["about"])
    for title, variables in described["listed"].items():
        rows = [(", ".join(map(code, names.split())), meaning) for names, meaning in variables.items()]
        yield from (f"### {title}", table(("Variable", "Meaning"), rows))


def sentence(text):
    return text and text[0].upper() + text[1:].rstrip(".") + "."


def code(text):
    return f"`{text}`"


def table(header, rows):
    lines = ["| " + " | ".join(cell.replace("|", "\\|") for cell in row) + " |" for row in (header, *rows)]
    return "\n".join([lines[0], "|---" * len(header) + "|", *lines[1:]])


def main():
    stale = []
    for name, page in (("commands.md", commands_page), ("settings.md", settings_page)):
        file, text = DOCS / name, "\n\n".join(page()) + "\n"
        if "--check" not in sys.argv:
            file.write_text(text)
        elif file.read_text() != text:
            stale.append(f"docs/reference/{name} is stale. Run: uv run scripts/references.py")
    sys.exit("\n".join(stale) or None)


if __name__ == "__main__":
    main()
