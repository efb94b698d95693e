"""The command line. Nothing heavy may be imported here: `--help` and `--version` must be instant."""

import argparse
import json
import math
import os
from collections.abc import Callable, Sequence
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any

from benthic.base.console import Parser
from benthic.base.errors import BenthicError, UsageError
from benthic.cli.first_message import with_message_flag
from benthic.models.catalog import EFFORTS, parse_effort
from benthic.policy.modes import Mode
from benthic.remote.options import SANDBOX_TYPES

if TYPE_CHECKING:
    from benthic.mcp.config import McpOptions

AddCommand = Callable[..., argparse.ArgumentParser]


_EXAMPLES = """examples:
  %(prog)s
  %(prog)s 'fix the bug'
  %(prog)s -n 'fix the test' -S pytest,recommended
  git diff | %(prog)s -q -n 'review this'
  %(prog)s -r -n 'now add a changelog entry'

exit codes: 0 done, 1 error, 2 usage, 124 --timeout or --max-turns, 130 interrupted"""


_UNDO_COMMANDS = {
    "undo": "take back what this project's last turn did to files",
    "redo": "bring back what was last undone",
}
_NOT_FOR_EDITORS = {
    "command": "the command",
    "prompt": "-n",
    **{
        name: f"--{name.replace('_', '-')}"
        for name in (
            *("resume", "message", "skill", "quiet", "no_stream", "json", "stdin", "timeout"),
            *("sandbox", "sandbox_id", "sandbox_setup"),
            *("image", "worktree", "until", "output_schema", "keep_jobs"),
        )
    },
}


def build_parser(program: str = "dcode", *, only_options: bool = False) -> Parser:
    parser = Parser(
        prog=program,
        usage="%(prog)s [options] ['MESSAGE' | COMMAND]",
        description="Benthic, a coding agent for your terminal.",
        epilog=_EXAMPLES,
    )
    parser.add_argument("-v", "--version", action="store_true", help="show the version and exit")
    parser.add_argument("--acp", action="store_true", help="serve an editor, over the Agent Client Protocol")
    _add_session_options(parser)
    _add_place_options(parser)
    _add_headless_options(parser)
    _add_sandbox_options(parser)
    add_mcp_options(parser)
    if only_options:
        return parser
    commands = parser.add_subparsers(dest="command", title="commands", metavar="COMMAND", prog=program)
    parser.set_defaults(commands=commands.choices)
    _add_threads(commands.add_parser("threads", help="list, search or delete saved conversations"))
    for name, summary in _UNDO_COMMANDS.items():
        commands.add_parser(name, help=summary).add_argument(
            "--yes", action="store_true", help="don't ask first"
        )
    add_knowledge_commands(commands.add_parser)
    add_mcp_command(commands.add_parser("mcp", help="check MCP servers, or log in to one"))
    commands.add_parser("login", help="store a provider's key, or a local server")
    trust = commands.add_parser("trust", help="review and allow what this project's own settings ask for")
    choice = trust.add_mutually_exclusive_group()
    choice.add_argument("--yes", action="store_true", help="allow without asking")
    choice.add_argument("--revoke", action="store_true", help="withdraw all that was allowed")
    _add_doctor(
        commands.add_parser("doctor", help="check keys, settings, the sandbox, skills and MCP servers")
    )
    commands.add_parser(
        "completion", help="print a script that completes our commands in a shell"
    ).add_argument("shell", choices=("bash", "zsh"))
    commands.add_parser("tour", help="watch a scripted model fix a sample project; needs no key")
    commands.add_parser("help", help="show this help")
    return parser


def _add_session_options(parser: Parser) -> None:
    add = parser.add_argument_group("session").add_argument
    add("-M", "--model", metavar="MODEL", help="a name such as gpt-5.2, or provider:model")
    add("--effort", type=_effort, metavar="LEVEL", help=f"how hard the model reasons: {', '.join(EFFORTS)}")
    add(
        "--model-params",
        type=_json_object,
        metavar="JSON",
        help="arguments for the model, over config.toml's",
    )
    add("-a", "--agent", metavar="NAME", help="use a named agent, which has its own memory (default: agent)")
    add(
        "-r",
        "--resume",
        nargs="?",
        const="",
        metavar="ID",
        help="go on with a thread, by ID or name, or with this project's latest",
    )
    add("-m", "--message", metavar="TEXT", help="open the terminal and send this first, like 'MESSAGE'")
    add("-i", "--image", action="append", type=_file, metavar="FILE", help="attach this to the first message")
    add("-s", "--skill", metavar="NAME", help="start with this skill")
    add("--trust-project-hooks", action="store_true", help="run this project's hooks, for one run")
    add(
        "--mode",
        choices=[mode.value for mode in Mode if mode is not Mode.HEADLESS],
        help="what the agent may do unasked (default: ask)",
    )
    add("-y", "--auto-approve", action="store_true", help="allow every tool call; the same as --mode auto")
    add(
        "-S",
        "--shell-allow-list",
        action="append",
        metavar="LIST",
        help="commands that run unasked, with commas between: names, prefixes such as 'git status', "
        "'recommended' (read-only commands) or 'all'; when confined, also 'network:PREFIX' and 'git:PREFIX'",
    )


def _add_place_options(parser: Parser) -> None:
    add = parser.add_argument_group("where to work").add_argument
    add("-C", "--cd", type=_folder, metavar="DIR", help="work in this folder")
    add("--add-dir", action="append", type=_folder, metavar="DIR", help="treat this as project too")
    add(
        "-w",
        "--worktree",
        nargs="?",
        const="",
        metavar="NAME",
        help="work in a git worktree and branch of this name, which go at exit if nothing would be lost",
    )


def _add_headless_options(parser: Parser) -> None:
    add = parser.add_argument_group("headless").add_argument
    add(
        "-n",
        "--non-interactive",
        dest="prompt",
        metavar="TEXT",
        help="do one job and exit; piped input goes first",
    )
    add("-q", "--quiet", action="store_true", help="print only the answer on stdout")
    add("--no-stream", action="store_true", help="print each reply when it is whole")
    add("--json", action="store_true", help="print one JSON event a line")
    add("--stdin", action="store_true", help="wait for piped input, however long it takes")
    add("--max-turns", type=positive_integer, metavar="N", help="stop after N model calls")
    add("--max-cost", type=_dollars, metavar="DOLLARS", help="stop once the run has cost this much")
    add("--until", metavar="COMMAND", help="send the agent back to work until this command passes")
    add("--keep-jobs", action="store_true", help="leave servers and other jobs running at exit")
    add("--output-schema", type=Path, metavar="FILE", help="print only JSON that fits this JSON Schema")
    add("--timeout", type=_seconds, metavar="SECONDS", help="stop after this long")


def _add_sandbox_options(parser: Parser) -> None:
    add = parser.add_argument_group("remote sandbox").add_argument
    add("--sandbox", choices=SANDBOX_TYPES, metavar="TYPE", help=f"one of {', '.join(SANDBOX_TYPES)}")
    add("--sandbox-id", metavar="ID", help="use an existing sandbox, and leave it running")
    add("--sandbox-setup", metavar="PATH", help="run this script in the sandbox first")


def _add_doctor(doctor: argparse.ArgumentParser) -> None:
    # Suppressed, so that the same option before the command is kept.
    doctor.add_argument("-M", "--model", default=argparse.SUPPRESS, help="check this model")
    doctor.add_argument("-a", "--agent", default=argparse.SUPPRESS, metavar="NAME", help="check this agent")
    doctor.add_argument(
        "--no-mcp", action="store_true", default=argparse.SUPPRESS, help="start no MCP servers"
    )


def _add_threads(threads: argparse.ArgumentParser) -> None:
    actions = threads.add_subparsers(dest="action", metavar="ACTION", required=True)
    listing = actions.add_parser("list", aliases=["ls"], help="list threads, newest first")
    listing.add_argument("--agent", default=argparse.SUPPRESS, metavar="NAME", help="only this agent's")
    search = actions.add_parser("search", help="find threads by what was said in them")
    search.add_argument("text", nargs="+", metavar="TEXT")
    for each in (listing, search):
        each.add_argument(
            "-n", "--limit", type=positive_integer, default=20, metavar="N", help="how many (default: 20)"
        )
        each.add_argument("--project", action="store_true", help="only this project's")
        each.add_argument(
            "--json", action="store_true", default=argparse.SUPPRESS, help="one JSON object a line"
        )
    actions.add_parser("delete", help="delete a thread and its logs").add_argument("id", metavar="ID")


def parse_arguments(parser: Parser, argv: Sequence[str]) -> argparse.Namespace:
    options = build_parser(parser.prog, only_options=True)
    args = parser.parse_args(with_message_flag(options, parser.get_default("commands"), argv))
    _check_places(parser, args)
    if args.command and args.prompt is not None:
        parser.error(
            f"-n takes one argument, so put the whole text in quotes ({args.command!r} was left over)"
        )
    serves_editor = args.acp and args.command != "login"  # an editor adds `login` to its usual arguments
    for name, option in _NOT_FOR_EDITORS.items():
        if serves_editor and getattr(args, name) not in (None, False):
            parser.error(f"with --acp the editor runs each session, so leave out {option}")
    if args.message is not None and args.prompt is not None:
        parser.error("-m opens the terminal and -n doesn't, so pass only one")
    if args.skill is not None and args.prompt is None and (args.quiet or args.no_stream):
        parser.error("--skill with --quiet or --no-stream requires -n (non-interactive mode)")
    if args.mode == Mode.CONFINED and (args.sandbox or args.sandbox_id):
        parser.error("--mode confined is for this machine and --sandbox for another, so pass only one")
    if args.auto_approve and args.mode not in (None, Mode.AUTO):
        parser.error(f"--auto-approve contradicts --mode {args.mode}, so pass only one")
    return args


def _check_places(parser: Parser, args: argparse.Namespace) -> None:
    if args.worktree and " " in args.worktree and args.message is None and args.prompt is None:
        args.worktree, args.message = "", args.worktree  # no branch's name has a space
    if args.worktree is not None and args.resume:
        parser.error("a thread resumes where it began, also in a worktree, so leave out --worktree")
    for option, given in (("--add-dir", args.add_dir), ("--worktree", args.worktree)):
        if given is not None and (args.sandbox or args.sandbox_id):
            parser.error(f"{option} is for this machine and --sandbox for another, so pass only one")
    for option, given in (("--image", args.image), ("--worktree", args.worktree)):
        if given is not None and args.command:
            parser.error(f"{option} is for a conversation, so leave it out with `{args.command}`")


def _folder(text: str) -> Path:
    if not os.path.isdir(path := os.path.expanduser(text)):
        raise argparse.ArgumentTypeError(f"there is no folder {text!r}")
    return Path(path).resolve()


def _file(text: str) -> Path:
    if not os.path.isfile(path := os.path.expanduser(text)):
        raise argparse.ArgumentTypeError(f"there is no file {text!r}")
    return Path(path).absolute()


def positive_integer(text: str) -> int:
    if not text.isdecimal() or not 0 < int(text) < 2**31:
        raise argparse.ArgumentTypeError(f"{text!r} is not a whole number above 0")
    return int(text)


def _effort(text: str) -> str:
    try:
        return parse_effort(text, "it")
    except BenthicError as error:
        raise argparse.ArgumentTypeError(str(error).rstrip(".")) from error


def _json_object(text: str) -> dict[str, Any]:
    try:
        value = json.loads(text)
    except (ValueError, RecursionError) as error:
        value, problem = None, f"it is not JSON ({error})"
    else:
        problem = "it is not a JSON object"
    if not isinstance(value, dict):
        raise argparse.ArgumentTypeError(f"""{problem}. Write it like '{{"temperature": 0.2}}'""")
    return value


def _dollars(text: str) -> float:
    with suppress(ValueError):
        if 0 < (amount := float(text.removeprefix("$"))) < math.inf:
            return amount
    raise argparse.ArgumentTypeError("give an amount above 0, such as 2.50")


def _seconds(text: str) -> float:
    with suppress(ValueError):
        if 0 < (seconds := float(text)) < 2**31:
            return seconds
    raise argparse.ArgumentTypeError(f"{text!r} is not a number of seconds above 0")


def add_knowledge_commands(add_command: AddCommand) -> None:
    add_command("list", help="list your agents")
    reset = add_command("reset", help="clear an agent's memory, keeping a backup")
    _add_agent(reset, "the agent to reset")
    reset.add_argument("--target", metavar="SOURCE", help="give it a copy of this agent's memory")
    _add_memory(add_command("memory", help="list what an agent remembers, or restore an earlier version"))
    _add_skills(add_command("skills", help="create, list, inspect or delete skills"))
    _add_plugins(add_command("plugins", help="add, list or remove plugins in Claude Code's format"))


def _add_plugins(plugins: argparse.ArgumentParser) -> None:
    actions = plugins.add_subparsers(dest="action", metavar="ACTION")
    actions.add_parser("list", aliases=["ls"], help="list plugins, and what each holds (the default)")
    add = actions.add_parser("add", help="install or update a plugin, or those of a marketplace")
    add.add_argument("source", metavar="PATH|GIT-URL", help="a URL may end in #BRANCH, #TAG or #COMMIT")
    add.add_argument("names", nargs="*", metavar="NAME", help="only these plugins of a marketplace")
    remove = actions.add_parser("remove", aliases=["rm"], help="remove a plugin, or all of a marketplace's")
    remove.add_argument("name", metavar="NAME")


def _add_memory(memory: argparse.ArgumentParser) -> None:
    _add_agent(memory)
    actions = memory.add_subparsers(dest="action", metavar="ACTION")
    listing = actions.add_parser(
        "list", aliases=["ls"], help="list AGENTS.md files and memories (the default)"
    )
    history = actions.add_parser("history", help="list a file's earlier versions")
    restore = actions.add_parser("restore", help="put an earlier version of a file back")
    for each in (history, restore):
        each.add_argument("file", metavar="FILE", help="a memory's name, or a path")
    restore.add_argument("number", nargs="?", type=int, default=1, metavar="N", help="default: 1, the newest")
    for each in (listing, history, restore):
        _add_agent(each)


def _add_skills(skills: argparse.ArgumentParser) -> None:
    _add_agent(skills)
    skills.set_defaults(project=False)
    actions = skills.add_subparsers(dest="action", metavar="ACTION")
    listing = actions.add_parser("list", aliases=["ls"], help="list skills, and say why any is out of use")
    create = actions.add_parser("create", help="start a new skill")
    info = actions.add_parser("info", help="show a skill's details and instructions")
    delete = actions.add_parser("delete", help="remove a skill, keeping a backup")
    delete.add_argument("-f", "--force", action="store_true", help="don't ask first")
    for each in (create, info, delete):
        each.add_argument("name", metavar="NAME")
    for each in (listing, create, info, delete):
        each.add_argument("--project", action="store_true", help="work on the project's skills")
        _add_agent(each)


def _add_agent(parser: argparse.ArgumentParser, text: str = "default: agent") -> None:
    # Suppressed, so that an --agent before the subcommand is kept.
    parser.add_argument("-a", "--agent", default=argparse.SUPPRESS, metavar="NAME", help=text)


def add_mcp_options(parser: argparse.ArgumentParser) -> None:
    group = parser.add_argument_group("MCP")
    _add_sources(group.add_argument, {})
    group.add_argument("--no-mcp", action="store_true", help="start no MCP servers")


def add_mcp_command(command: argparse.ArgumentParser) -> None:
    actions = command.add_subparsers(dest="action", metavar="ACTION", required=True)
    listing = actions.add_parser("list", aliases=["ls"], help="connect to each server and show how it went")
    listing.add_argument(
        "--json", action="store_true", default=argparse.SUPPRESS, help="one JSON object a line"
    )
    login = actions.add_parser("login", help="log in to a remote server in the browser")
    logout = actions.add_parser("logout", help="forget a server's login")
    for each in (login, logout):
        each.add_argument("server", metavar="SERVER")
    for each in (listing, login, logout):
        _add_sources(each.add_argument, {"default": argparse.SUPPRESS})


def mcp_options(args: argparse.Namespace) -> "McpOptions":
    from benthic.mcp.config import McpOptions

    if args.no_mcp and args.mcp_config:
        raise UsageError("--no-mcp contradicts --mcp-config, so pass only one.")
    file = Path(os.path.expanduser(args.mcp_config)).absolute() if args.mcp_config else None
    return McpOptions(file, args.no_mcp, args.trust_project_mcp)


def _add_sources(add: Any, options: dict[str, Any]) -> None:
    add("--mcp-config", metavar="FILE", help="also start the servers in this file", **options)
    add(
        "--trust-project-mcp",
        action="store_true",
        help="start this project's servers, for one run",
        **options,
    )
