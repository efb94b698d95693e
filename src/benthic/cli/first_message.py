"""Tells a first message from a subcommand, and blames the right word for a bad command line."""

import argparse
import difflib
import os
import re
from collections.abc import Collection, Sequence

from benthic.base.console import Parser, arguments_of

# What people bring from other agents.
_OUR_FLAGS = {"-p": "-n", "--print": "-n", "--prompt": "-n", "-c": "-r", "--continue": "-r", "--yolo": "-y"}
_OUR_COMMANDS = {"resume": "-r", "exec": "-n TEXT", "run": "-n TEXT", "version": "--version"}
_SLASH_COMMAND = re.compile(r"/[\w:-]+")


def with_message_flag(options: Parser, commands: Collection[str], argv: Sequence[str]) -> list[str]:
    """Rewrite a bare message as `--message`. `options` is the parser without its subcommands."""
    if "-h" in argv or "--help" in argv:
        return list(argv)
    options.add_argument("rest", nargs=argparse.REMAINDER)
    args = _parse_options(options, argv)
    before, rest = argv[: len(argv) - len(args.rest)], args.rest
    if not rest or rest[0] in commands:
        return list(argv)
    if rest[0] == "--":
        message, after = " ".join(rest[1:]), []
    elif _is_one_word(rest[0]) and args.prompt is None and args.message is None:
        options.error(_not_a_command(rest, commands))
    else:
        message, *after = rest
    args = _parse_options(options, [*before, *after])
    if args.rest or args.prompt is not None or args.message is not None:
        extra = args.rest[0] if args.rest else message
        options.error(f"there can be one message, so put the whole text in quotes ({extra!r} was left over)")
    return [*before, f"--message={message}", *after]


def _parse_options(options: Parser, argv: Sequence[str]) -> argparse.Namespace:
    args, unknown = options.parse_known_args(argv)
    if unknown:
        flag = unknown[0].partition("=")[0]
        flags = [flag for action in arguments_of(options) for flag in action.option_strings]
        options.error(f"there is no option {flag}{_near(flag, flags, _OUR_FLAGS)}")
    return args


def _is_one_word(text: str) -> bool:
    """It may be a mistyped command or a folder, and a message costs money."""
    if _SLASH_COMMAND.fullmatch(text) and not os.path.exists(text):
        return False
    return os.path.exists(text) or (text.isascii() and len(text.split()) < 2)


def _not_a_command(words: Sequence[str], commands: Collection[str]) -> str:
    word = words[0]
    if os.path.isdir(word):
        return f"{word!r} is a folder. To work there, pass it to -C"
    how = "put all of it in quotes" if words[1:] and words[1][:1] != "-" else "pass it to -m"
    return f"there is no command {word!r}{_near(word, commands, _OUR_COMMANDS)}. To send a message, {how}"


def _near(word: str, known: Collection[str], ours: dict[str, str]) -> str:
    close = [ours[word]] if word in ours else difflib.get_close_matches(word.lower(), known, 1, 0.75)
    return "".join(f" (did you mean {each}?)" for each in close)
