"""The command line. Nothing heavy may be imported here: `--help` and `--version` must be instant."""

import argparse
import re
from datetime import UTC, datetime, timedelta
from functools import partial
from pathlib import Path

from benthic.base.console import Parser, arguments_of
from benthic.base.errors import UsageError
from benthic.base.text import one_line
from benthic.host.folder import DEFAULT_PORT
from benthic.host.protocol import LOG_LEVELS, WORKSPACE
from benthic.server.options import add_arguments as add_serve_options
from benthic.server.options import add_origins

_EXAMPLES = """examples:
  mda init my-agent
  mda dev my-agent --browser
  mda deploy my-agent --local
  mda build my-agent && mda serve my-agent/.mda/build"""


def build_parser() -> Parser:
    parser = Parser(
        prog="mda", description="Create, test, serve and deploy managed agents.", epilog=_EXAMPLES
    )
    parser.add_argument("-v", "--version", action="store_true", help="show the version and exit")
    commands = parser.add_subparsers(dest="command", title="commands", metavar="COMMAND")
    for name, summary, add_options in (
        ("init", "create a project", _add_init),
        ("dev", "run a project or a LangGraph app here, with hot reload and a chat page", _add_dev),
        ("chat", "talk to a project, a deployment or any LangGraph server in the terminal", _add_chat),
        ("build", "compile a project or a LangGraph app for serving", _add_build),
        ("serve", "run a build, or any other langgraph.json app", add_serve_options),
        ("deploy", "deploy a project to LangSmith, or to a host of your own", _add_deploy),
        ("list", "list deployments, or the revisions of one", _add_list),
        ("logs", "show a deployment's log", _add_logs),
        ("runs", "list runs, or show one as a timeline of its model and tool calls", _add_runs),
        ("usage", "sum runs, tokens and cost by caller, model or day", _add_usage),
        ("rollback", "go back to an earlier revision", _add_rollback),
        ("delete", "delete a deployment and its data", _add_delete),
        ("host", "run a host that takes deployments and serves them", _add_host),
        ("completion", "print a completion script for bash or zsh", _add_completion),
    ):
        add_options(_command(commands, name, summary))
    return parser


def _command(commands: "argparse._SubParsersAction[Parser]", name: str, summary: str) -> Parser:
    return commands.add_parser(name, help=summary, description=summary)


def _add_init(parser: Parser) -> None:
    parser.add_argument("name", help="the folder to create")
    parser.add_argument(
        "--language",
        type=str.lower,
        choices=("python", "typescript"),
        help="default: that of the pyproject.toml or package.json in the current folder",
    )
    parser.add_argument(
        "--model",
        type=_model,
        default="openai:gpt-5.5",
        metavar="PROVIDER:MODEL",
        help="default: %(default)s",
    )
    parser.add_argument(
        "--from-agent", metavar="AGENT", help="start from this dcode agent (see `dcode list`)"
    )
    parser.add_argument("--no-sandbox", action="store_true", help="declare no sandbox (the default)")


def _add_dev(parser: Parser) -> None:
    _add_project(parser)
    parser.add_argument("-p", "--port", type=_port, default=2024, help="default: 2024; 0 picks a free one")
    parser.add_argument(
        "--hostname", default="127.0.0.1", help="the address to listen on (default: 127.0.0.1)"
    )
    add_origins(parser)
    parser.add_argument("--browser", action="store_true", help="open the chat page once the agent is ready")
    parser.add_argument("--no-browser", dest="browser", action="store_false", help="don't (the default)")
    parser.add_argument("--no-reload", action="store_true", help="don't rebuild when a file changes")


def _add_chat(parser: Parser) -> None:
    add = parser.add_argument
    add("name", nargs="?", help="a project's folder, a deployment or a URL (default: this folder)")
    add("--url", help="the address of any LangGraph server")
    add("--assistant", "--graph", metavar="NAME", help="which of an app's graphs, or an assistant's id")
    add("-t", "--thread", metavar="ID", help="go on with this thread")

    once = parser.add_argument_group("one turn, then exit")
    turn = once.add_mutually_exclusive_group()
    turn.add_argument("-m", "--message", metavar="TEXT", help="send this, after any text that is piped in")
    turn.add_argument("--approve", action="store_true", help="approve the calls that --thread waits on")
    turn.add_argument("--reject", nargs="?", const="", metavar="REASON", help="reject them")
    turn.add_argument("--answer", action="append", metavar="TEXT", help="answer its question; repeatable")
    output = once.add_mutually_exclusive_group()
    output.add_argument("-q", "--quiet", action="store_true", help="print only the answer")
    output.add_argument("--json", action="store_true", help="print events as JSON lines")

    caller = parser.add_argument_group("who you are")
    who = caller.add_mutually_exclusive_group()
    who.add_argument("--user", type=_id, metavar="ID", help="call as a trusted backend, for this user")
    who.add_argument("--token-env", metavar="VARIABLE", help="send this variable as a bearer token")
    who.add_argument(
        "--guest", action="store_true", help="be a guest (the default where nothing else will do)"
    )
    add = caller.add_argument
    add("--user-tenant", type=_id, metavar="ID", help="the user's tenant")
    add(
        "--secret-env",
        metavar="VARIABLE",
        help="the backend's secret (default: the project's MDA_INGRESS_SECRET)",
    )
    add("--key-env", metavar="VARIABLE", help="send this variable as x-api-key (default: the host's key)")
    _add_target(parser)


def _add_build(parser: Parser) -> None:
    _add_project(parser)
    parser.add_argument("--out", type=Path, metavar="DIR", help="default: .mda/build in the project")


def _add_deploy(parser: Parser) -> None:
    _add_project(parser)
    add = parser.add_argument
    add(
        "-n", "--name", help="the deployment's name (default: the folder's, in lowercase, digits and hyphens)"
    )
    add(
        "--deployment-type",
        type=str.lower,
        choices=("dev", "prod"),
        default="dev",
        help="the type of a new deployment (default: dev)",
    )
    _add_target(parser, deploying=True)
    add("--no-wait", action="store_true", help="start the remote build, and exit without waiting for it")


def _add_list(parser: Parser) -> None:
    parser.add_argument("name", nargs="?", help="a deployment or its project's folder, to list its revisions")
    parser.add_argument("--json", action="store_true", help="print what the host says, as JSON")
    _add_target(parser)


def _add_logs(parser: Parser) -> None:
    _add_deployment(parser)
    add = parser.add_argument
    add("--build", action="store_true", help="show the build's log instead of the agent's")
    add("--revision", metavar="REVISION", help="its number or id (default: all, or with --build the latest)")
    add("-n", "--lines", type=_lines, default=100, metavar="N", help="how many of the last (default: 100)")
    add("-f", "--follow", action="store_true", help="go on printing new lines")
    add("--run", metavar="RUN", help="only this run's lines: its id, its start, or its last 6 to 12 digits")
    levels = [name.lower() for name in LOG_LEVELS]
    add("--level", type=str.lower, choices=levels, help="only lines of this level and above")
    add("--search", metavar="TEXT", help="only lines that hold this text")
    add("--since", type=_when, metavar="WHEN", help="from then on: 30m, 12h or 7d ago, or a date and time")
    add("--until", type=_when, metavar="WHEN", help="up to then")
    add("--before", type=int, metavar="CURSOR", help="the page before, as a note above the lines gives it")


def _add_rollback(parser: Parser) -> None:
    _add_deployment(parser)
    parser.add_argument("--to", metavar="REVISION", help="its number or id (default: the one before)")
    parser.add_argument("--no-wait", action="store_true", help="exit without waiting until it is live")


def _add_runs(parser: Parser) -> None:
    _add_records(parser)
    add = parser.add_argument
    add("run", nargs="?", help="a run to show: its id or, after a name, its last 6 to 12 characters")
    outcomes = ("pending", "running", "success", "waiting", "stopped", "limited", "error")
    add("--outcome", type=str.lower, choices=outcomes, help="only runs with this outcome")
    add("--caller", type=str.strip, metavar="NAME", help="only this caller's, named as the list names them")
    add("--thread", metavar="ID", help="only this thread's")
    add("--revision", type=int, metavar="N", help="only those that this revision ran")
    add("-n", "--limit", type=int, metavar="N", help="how many of the newest (default: 20; at most 1000)")
    add("--before", type=int, metavar="CURSOR", help="the next page, as a note under the list gives it")


def _add_usage(parser: Parser) -> None:
    _add_records(parser)
    add = parser.add_argument
    add(
        "--by", type=str.lower, choices=("caller", "model", "day", "hour"), default="day", help="default: day"
    )
    add("-n", "--limit", type=int, metavar="N", help="how many rows (default: 1000; at most 10000)")


def _add_records(parser: Parser) -> None:
    _add_deployment(parser)
    add = parser.add_argument
    add("--since", type=_when, metavar="WHEN", help="from then on: 30m, 12h or 7d ago, or a date and time")
    add("--until", type=_when, metavar="WHEN", help="up to then")
    add("--json", action="store_true", help="print JSON")
    add = parser.add_mutually_exclusive_group().add_argument
    add("--dev", action="store_true", help="read what `mda dev` or `mda serve` kept in the project's folder")
    add("--data", type=Path, metavar="DIR", help="read this data folder of a server")
    add("--database-url", metavar="URL", help="read this PostgreSQL database of a server")


def _add_delete(parser: Parser) -> None:
    _add_deployment(parser)
    parser.add_argument("-y", "--yes", action="store_true", help="don't ask first")


def _add_host(parser: Parser) -> None:
    _add_host_data(parser, None)
    add = parser.add_argument
    add("-p", "--port", type=_port, default=DEFAULT_PORT, help="default: %(default)s; 0 picks a free one")
    add("--hostname", default="127.0.0.1", help="the address to listen on (default: 127.0.0.1)")
    add(
        "--allow-host",
        dest="allowed_hosts",
        action="append",
        default=[],
        metavar="NAME",
        help="a name that callers reach the host by, as through a proxy; repeatable",
    )
    actions = parser.add_subparsers(dest="action", title="other commands", metavar="COMMAND")
    _add_host_data(_command(actions, "stop", "stop the host that uses a data folder"), argparse.SUPPRESS)
    keys = _command(actions, "keys", "manage the keys that callers and deployers use")
    _add_host_data(keys, argparse.SUPPRESS)
    key_actions = keys.add_subparsers(dest="key_action", title="commands", metavar="COMMAND", required=True)
    create = _command(key_actions, "create", "make a key, and print it")
    create.add_argument("--tenant-id", type=workspace_id, help="its workspace (default: default)")
    create.add_argument("--name", type=one_line, default="", help="a note of who or what it is for")
    listing = _command(key_actions, "list", "list the keys")
    listing.add_argument("--tenant-id", type=workspace_id, help="only those of this workspace")
    revoke = _command(key_actions, "revoke", "make a key stop working at once")
    revoke.add_argument("key", type=one_line, help="its id, or the key itself")
    for command in (create, listing, revoke):
        _add_host_data(command, argparse.SUPPRESS)


def _add_host_data(parser: Parser, default: str | None) -> None:
    """A subcommand has no defaults of its own, which would undo an option that came before it."""
    add = partial(parser.add_argument, default=default)
    add("--data", type=Path, metavar="DIR", help="the host's folder (default: ~/.deepagents/.benthic/host)")
    add(
        "--database-url", metavar="URL", help="PostgreSQL instead of SQLite (default: $MDA_HOST_DATABASE_URL)"
    )


def _add_completion(parser: Parser) -> None:
    parser.add_argument("shell", choices=("bash", "zsh"), help="the shell that will load the script")


def _add_deployment(parser: Parser) -> None:
    parser.add_argument("name", nargs="?", help="a deployment or its project's folder (default: this folder)")
    _add_target(parser)


def _add_target(parser: Parser, *, deploying: bool = False) -> None:
    last = "" if deploying else "the project's last, "
    parser.add_argument(
        "--tenant-id", "--workspace-id", help="the workspace (default: $LANGSMITH_TENANT_ID, or the key's)"
    )
    where = parser.add_mutually_exclusive_group()
    where.add_argument(
        "--host-url", metavar="URL", help=f"the host (default: $MDA_HOST_URL, {last}or US LangSmith Cloud)"
    )
    where.add_argument(
        "--local", action="store_true", help="use a host on this machine, starting it if need be"
    )


def _add_project(parser: Parser) -> None:
    parser.add_argument("path", type=Path, nargs="?", default=Path(), help="default: the current folder")


def _id(text: str) -> str:
    if not (text.strip() and text.isprintable()):
        raise argparse.ArgumentTypeError(f"{text!r} is not an id of printable characters")
    return text.strip()


def _port(text: str) -> int:
    if not (text.isdecimal() and int(text) < 65536):
        raise argparse.ArgumentTypeError(f"{text!r} is not a number from 0 to 65535")
    return int(text)


def _model(text: str) -> str:
    if not re.fullmatch(r"\w[\w.:/@+-]*", text):
        raise argparse.ArgumentTypeError(f"{text!r} is not a model's name, such as openai:gpt-5.5")
    return text


def _when(text: str) -> datetime:
    """A time with no zone is local, as those that we print are."""
    try:
        if ago := re.fullmatch(r"(\d+) ?([smhdw])", text.strip().lower()):
            seconds = {"s": 1, "m": 60, "h": 3600, "d": 86_400, "w": 604_800}[ago[2]]
            return datetime.now(UTC) - timedelta(seconds=int(ago[1]) * seconds)
        return datetime.fromisoformat(text.strip().upper()).astimezone(UTC)
    except (ValueError, OverflowError):
        problem = f"{text!r} is not a time such as 30m, 12h, 7d, 2027-01-31 or 2027-01-31T09:00"
        raise argparse.ArgumentTypeError(problem) from None


def _lines(text: str) -> int:
    if not (text.isdecimal() and 1 <= int(text) <= 10_000):
        raise argparse.ArgumentTypeError(f"{text!r} is not a number from 1 to 10000")
    return int(text)


def workspace_id(text: str) -> str:
    if not WORKSPACE.fullmatch(text):
        raise UsageError(
            f"{text!r} can't be a tenant id. Use up to 64 letters, digits, hyphens and underscores."
        )
    return text


def run_completion(args: argparse.Namespace) -> int:
    """`mda completion`: a script that teaches a shell the command's options."""
    print(completion_script(build_parser(), args.shell))
    return 0


def completion_script(parser: argparse.ArgumentParser, shell: str) -> str:
    import shtab

    _complete_paths(parser, shtab.FILE)
    return str(shtab.complete(parser, shell))


def _complete_paths(parser: argparse.ArgumentParser, how: object) -> None:
    for action in arguments_of(parser):
        if isinstance(action.choices, dict):
            for command in action.choices.values():
                _complete_paths(command, how)
        elif action.type is Path or action.metavar in ("FILE", "PATH", "DIR"):
            action.complete = how  # type: ignore[attr-defined]
