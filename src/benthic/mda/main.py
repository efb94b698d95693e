"""The entry point: parses arguments, then imports only what the chosen command needs."""

from benthic.base.console import exit_code_of, run_subcommand
from benthic.mda.arguments import build_parser

_MODULES = {
    "arguments": "completion",
    "compiler.folders": "build",
    "deploying.deploy": "deploy",
    "deploying.manage": "list logs rollback delete",
    "dev.supervisor": "dev",
    "scaffold": "init",
    "serving": "host serve",
}


def main(argv: list[str] | None = None) -> int:
    return exit_code_of(lambda: _run(argv))


def _run(argv: list[str] | None) -> int:
    parser = build_parser()
    args = parser.parse_args(argv)
    if args.version:
        from importlib.metadata import version

        print(f"mda {version('benthic')} (benthic)")
        return 0
    if args.command is None:
        parser.print_help()
        return 0
    return run_subcommand("benthic.mda", _MODULES, args.command, args)
