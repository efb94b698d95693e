"""The MCP part of the command line. Nothing heavy may be imported here."""

import argparse
from pathlib import Path
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from benthic.mcp.config import McpOptions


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
    from benthic.base.errors import UsageError
    from benthic.mcp.config import McpOptions

    if args.no_mcp and args.mcp_config:
        raise UsageError("--no-mcp contradicts --mcp-config, so pass only one.")
    file = Path(args.mcp_config).expanduser().absolute() if args.mcp_config else None
    return McpOptions(file, args.no_mcp, args.trust_project_mcp)


def _add_sources(add: Any, options: dict[str, Any]) -> None:
    add("--mcp-config", metavar="FILE", help="also start the servers in this file", **options)
    add(
        "--trust-project-mcp",
        action="store_true",
        help="start this project's servers, for one run",
        **options,
    )
