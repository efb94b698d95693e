"""The entry point: parses arguments, then imports only what the chosen command needs."""

import argparse
import sys

from benthic.base.console import exit_code_of, run_subcommand
from benthic.cli.arguments import build_parser, parse_arguments

_MODULES = {
    "chat": "chat login tour",
    "doctor": "doctor",
    "knowledge": "list reset memory skills",
    "main": "completion",
    "mcp": "mcp",
    "plugins": "plugins",
    "project": "threads undo redo trust",
}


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
    return run_subcommand("benthic.cli", _MODULES, args.command or "chat", args)


def run_completion(args: argparse.Namespace) -> int:
    """`dcode completion bash|zsh`: one script for all three commands."""
    from benthic.mda import arguments as mda

    for parser in (build_parser("dcode"), build_parser("deepagents"), mda.build_parser()):
        print(mda.completion_script(parser, args.shell))
    return 0
