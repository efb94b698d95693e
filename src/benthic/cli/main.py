"""The entry point: parses arguments, then imports only what the chosen command needs."""

import argparse
import os
import sys
from pathlib import Path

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
    if args.cd:
        _change_folder(args)
    return run_subcommand("benthic.cli", _MODULES, args.command or "chat", args)


def _change_folder(args: argparse.Namespace) -> None:
    """Carry out -C. Files on the command line stay the ones that the shell completed."""
    from benthic.settings.paths import ProjectContext

    for name in ("mcp_config", "output_schema", "sandbox_setup"):
        if path := getattr(args, name):
            setattr(args, name, type(path)(os.path.abspath(os.path.expanduser(path))))
    # As at the start, PYTHONPATH must not let an optional import find the project's code.
    root = ProjectContext.from_user_cwd(args.cd).root
    named = {os.path.abspath(entry) for entry in os.environ.get("PYTHONPATH", "").split(os.pathsep)}
    ours = (sys.prefix, str(Path(__file__).parents[2]))
    theirs = {entry for entry in named if Path(entry).is_relative_to(root) and not entry.startswith(ours)}
    sys.path[:] = [entry for entry in sys.path if entry not in theirs]
    os.chdir(args.cd)
    os.environ["PWD"] = str(args.cd)


def run_completion(args: argparse.Namespace) -> int:
    """`dcode completion bash|zsh`: one script for all three commands."""
    from benthic.mda import arguments as mda

    for parser in (build_parser("dcode"), build_parser("deepagents"), mda.build_parser()):
        print(mda.completion_script(parser, args.shell))
    return 0
