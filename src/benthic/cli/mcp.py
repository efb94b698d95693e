"""`dcode mcp list|login|logout`."""

import argparse
import asyncio
import json
import logging
import math
import threading
from contextlib import closing
from pathlib import Path

from benthic.base.console import say, warn
from benthic.base.errors import BenthicError
from benthic.cli.arguments import mcp_options
from benthic.mcp.config import McpConfig, McpServer, choose_mcp
from benthic.mcp.pool import McpPool, status_lines
from benthic.settings.load import load_settings
from benthic.settings.paths import ProjectContext, UserPaths


def run_mcp(args: argparse.Namespace) -> int:
    logging.getLogger().addHandler(logging.NullHandler())  # the SDK logs tracebacks
    settings = load_settings(ProjectContext.from_user_cwd(Path.cwd()))
    config = choose_mcp(settings, mcp_options(args))
    if args.action not in ("login", "logout"):
        return _list(config, settings.paths, args.json)
    server = _find(args.server, config)
    from benthic.mcp import oauth

    if args.action == "login":
        asyncio.run(oauth.log_in(server, settings.paths, say))
        say(f"Logged in to {server.name}.")
    elif asyncio.run(oauth.log_out(server, settings.paths)):
        say(f"Logged out of {server.name}.")
    else:
        say(f"You were not logged in to {server.name}.")
    return 0


def _list(config: McpConfig, paths: UserPaths, as_json: bool) -> int:
    with closing(McpPool(config, paths)) as pool:
        pool.settle(math.inf, threading.Event())
        infos = [server.info() for server in pool.servers.values()]
        if as_json:
            for notice in config.notices:
                warn(notice)
            for info in infos:
                facts = {key: getattr(info, key) for key in ("name", "transport", "status", "error")}
                say(json.dumps(facts | {"tools": [tool.name for tool in info.tools]}))
        else:
            say("\n".join(status_lines(pool)))
    return int(bool(config.notices) or any(info.status not in ("ok", "disabled") for info in infos))


def _find(name: str, config: McpConfig) -> McpServer:
    for server in config.servers:
        if server.name == name:
            return server
    names = ", ".join(server.name for server in config.servers) or "none"
    raise BenthicError(" ".join([f"There is no MCP server {name!r}. There are: {names}.", *config.notices]))
