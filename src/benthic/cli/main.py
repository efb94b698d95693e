"""The entry point: parses arguments, then imports only what the chosen command needs."""

import argparse
import importlib
import sys

from benthic.base.console import exit_code_of
from benthic.cli.arguments import build_parser, parse_arguments


def main() -> int:
    return exit_code_of(lambda: _run(sys.argv[1:]))


def _run(argv: list[str]) -> int:
    parser = build_parser("deepagents" if sys.argv[0].endswith("deepagents") else "dcode")
    args = parse_arguments(parser, argv)
    if args.version:
        from importlib.metadata import version

        print(f"benthic {version('benthic')}")
        return 0
    if args.command == "help":
        parser.print_help()
        return 0
    return _dispatch(args.command or "chat", args)


def _dispatch(command: str, args: argparse.Namespace) -> int:
    code: int = importlib.import_module(f"benthic.cli.commands.{command}").run(args)
    return code
