"""An agent's MCP servers and remote subagents, as a project declares them."""

import asyncio
import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from typing import Any

from benthic.mcp.config import McpOptions, McpServer, choose_mcp, parse_server
from benthic.mda.promoting.report import Report
from benthic.mda.promoting.secrets import Secrets
from benthic.settings.async_subagents import choose_async_subagents
from benthic.settings.config import read_json
from benthic.settings.load import Settings

Declaration = dict[str, Any]  # with Python's names for its fields


def mcp_servers(settings: Settings, secrets: Secrets, report: Report) -> dict[str, Declaration]:
    config, declared = choose_mcp(settings, McpOptions()), {}
    for notice in config.notices:
        report.leave("MCP servers", notice)
    for loaded in config.servers:
        server = _as_written(loaded)
        secrets.learn(server.env.items())
        secrets.learn_text(server.oauth.get("clientSecret", ""))
        name, about = server.name, f"the MCP server {server.name}"
        if reason := loaded.off or _obstacle(server):
            for text in (*server.headers.values(), server.url, *server.command[1:]):
                secrets.learn_text(text)
            report.leave(about, reason)
            continue
        owner = name if "mcp" in name.lower() else f"{name}_MCP"
        entry: Declaration = {"transport": server.transport, "url": secrets.address(server.url, owner, about)}
        headers = secrets.headers(server.headers, owner, about)
        if _logs_in(loaded, settings):
            report.leave(
                f"the login to {name}", "a served agent has no OAuth, so it needs a token of its own"
            )
            headers["Authorization"] = ["Bearer ", secrets.variable(f"{owner}_TOKEN", f"a token for {about}")]
        declared[name] = entry | ({"headers": headers} if headers else {}) | _filters(server, report)
        report.taken["MCP servers"].append(name)
        report.review(
            about,
            "its tools, now named SERVER__TOOL, run unasked for every caller. "
            "To be asked as in dcode, list them in the agent's interrupt_on",
        )
    return declared


def remote_subagents(settings: Settings, secrets: Secrets, report: Report) -> Iterator[Declaration]:
    for agent in choose_async_subagents(settings.config):
        name, about = agent["name"], f"the subagent {agent['name']}"
        entry: Declaration = {
            "name": name,
            "description": agent["description"],
            "graph_id": agent["graph_id"],
        }
        if "url" in agent:
            entry["url"] = secrets.address(agent["url"], name, about)
        if headers := secrets.headers(agent["headers"], name, about):
            entry["headers"] = headers
        for key in {"webhook", "update_strategy"} & agent.keys():
            report.leave(f"the {key} of {name}", "a project can't declare it")
        report.taken["remote subagents"].append(name)
        yield entry


def _as_written(server: McpServer) -> McpServer:
    """With its ${VARIABLES} in place of their values."""
    servers = read_json(server.file)
    return parse_server(
        server.name, servers.table("mcpServers") if "mcpServers" in servers.values else servers
    )


def _obstacle(server: McpServer) -> str | None:
    if server.problem:
        return server.problem
    if server.command:
        return "it is a program on this machine (stdio), and a served agent takes only a URL"
    if not re.match(r"https?://([\w$]|\[[\w:.]+\])|\$\{", server.url, re.IGNORECASE):
        return "its url is not an http:// or https:// address"
    if any(re.search(r"[*?\[]", name) for name in (*_allowed(server), *server.disabled_tools)):
        return "it picks tools by a pattern, and a project must name each. Declare it in connectors/ yourself"
    if server.allowed_tools == () or not server.name.strip():
        return "it has no name, or allows no tools"
    return None


def _allowed(server: McpServer) -> Sequence[str]:
    return () if "*" in (server.allowed_tools or ()) else server.allowed_tools or ()


def _filters(server: McpServer, report: Report) -> Declaration:
    def bare(names: Sequence[str]) -> list[str]:
        return [name.removeprefix(f"{server.name}_") for name in names]

    included, excluded = bare(_allowed(server)), bare(server.disabled_tools)
    if not (included or excluded):
        return {}
    report.review(f"the tools listed for {server.name}", "each must be a name that the server has")
    if included:
        return {"include_tools": tuple(name for name in included if name not in excluded)}
    return {"exclude_tools": tuple(excluded)}


def _logs_in(server: McpServer, settings: Settings) -> bool:
    """Whether the server uses OAuth. It reads only the store of logins."""
    from mcp.client.oauth import OAuthError

    from benthic.mcp.oauth import may_log_in, user_auth

    with suppress(OAuthError, ValueError):  # its address names a variable that isn't set
        return may_log_in(server) and bool(
            server.oauth or asyncio.run(user_auth(server, settings.paths).get_tokens())
        )
    return False
