"""The entry point: parses arguments, then imports only what the chosen command needs."""

import sys

from benthic.base.console import exit_code_of, run_subcommand
from benthic.base.errors import UsageError
from benthic.mda.arguments import build_parser

_MODULES = {
    "arguments": "completion",
    "compiler.folders": "build",
    "deploying.deploy": "deploy",
    "deploying.manage": "list logs rollback delete",
    "dev.supervisor": "dev",
    "reports": "runs usage",
    "scaffold": "init",
    "serving": "host serve",
}
# Commands of LangChain's `mda` that this one doesn't have.
_ELSEWHERE = {
    "connections": "keeps secrets and OAuth tokens in LangChain's cloud, so Benthic doesn't have it. "
    "Put each secret in the project's .env, which `mda deploy` sends, and read it from the environment.",
    "channels": "sets up Slack through LangChain's cloud, so Benthic doesn't have it. Declare "
    "`channels.http` in channels/NAME.py, and give the service the agent's URL with /channels/NAME/events.",
    "evals": "sets up evaluations for LangChain's cloud, so Benthic doesn't have it. Run `mda dev`, "
    "and call the agent from your own tests with `langgraph_sdk`.",
}


def main(argv: list[str] | None = None) -> int:
    return exit_code_of(lambda: _run(argv))


def _run(argv: list[str] | None) -> int:
    argv = sys.argv[1:] if argv is None else argv
    if argv and argv[0] in _ELSEWHERE:
        raise UsageError(f"`mda {argv[0]}` {_ELSEWHERE[argv[0]]}")
    parser = build_parser()
    args = parser.parse_args(argv)
    if args.version:
        from importlib.metadata import version

        print(f"mda {version('benthic')} (benthic)")
        return 0
    if args.command is None:
        parser.print_help()
        return 0
    if args.command == "chat":
        from benthic.chat.main import run_chat

        return run_chat(args)
    return run_subcommand("benthic.mda", _MODULES, args.command, args)
