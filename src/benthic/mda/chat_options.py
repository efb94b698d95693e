"""The options of `mda chat`. They are here because `--help` must not load the terminal."""

import argparse

from benthic.base.console import Parser


def add_arguments(parser: Parser) -> None:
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


def _id(text: str) -> str:
    if not (text.strip() and text.isprintable()):
        raise argparse.ArgumentTypeError(f"{text!r} is not an id of printable characters")
    return text.strip()
