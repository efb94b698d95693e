"""Which MCP servers a run starts: the user's, the project's once trusted, and those of --mcp-config."""

import json
import os
from dataclasses import dataclass, replace
from pathlib import Path

from benthic.base.errors import BenthicError
from benthic.mcp.entries import McpServer, parse_server
from benthic.settings.config import Table, read_small_text
from benthic.settings.load import Settings
from benthic.settings.paths import UserPaths
from benthic.settings.trust import Grant, Trust

MAX_SERVERS = 100  # in one file


@dataclass(frozen=True)
class McpOptions:
    """What the command line or an editor asked for."""

    file: Path | None = None
    off: bool = False
    trust_project: bool = False
    from_editor: tuple[McpServer, ...] = ()


@dataclass(frozen=True)
class McpConfig:
    servers: tuple[McpServer, ...] = ()
    notices: tuple[str, ...] = ()  # files that were skipped, and why
    tool_timeout: float = 120
    startup_wait: float = 5  # how long the first model request waits for servers that are still connecting
    connect_timeout: float = 60
    named_file: Path | None = None  # that of --mcp-config, which is obeyed without trust


def mcp_grants(paths: UserPaths, root: Path) -> list[Grant]:
    """What the project's files ask for. A broken one asks for nothing; `choose_mcp` reports it."""
    grants = []
    for file in _project_files(paths, root):
        try:
            servers = _read(file)
        except BenthicError:
            continue
        if servers.values:
            grants.append(_grant(servers))
    return grants


def choose_mcp(settings: Settings, options: McpOptions) -> McpConfig:
    if options.off:
        return McpConfig()
    paths, root, table = settings.paths, settings.project.root, settings.config.table("mcp")
    trust = Trust(paths, root)
    chosen: dict[str, McpServer] = {}
    notices = []

    own = paths.root / ".mcp.json"
    for file in (own, *_project_files(paths, root)):
        try:
            servers = _read(file)
        except BenthicError as error:
            notices.append(f"Skipped some MCP servers. {error}")
            continue
        if file == own:
            chosen |= _prepared(servers, settings, None)
        elif servers.values and (options.trust_project or trust.covers(_grant(servers))):
            found = _prepared(servers, settings, root)
            chosen |= {n: s for n, s in found.items() if n not in table.strings("disabled_project_servers")}
        elif servers.values:
            notices.append(_grant(servers).notice)
    chosen |= {server.name: server for server in options.from_editor}
    if options.file:
        chosen |= _named_file(options.file, settings)

    for name in chosen.keys() & table.strings("disabled_servers"):
        chosen[name] = replace(chosen[name], off=f"Turned off in {paths.config}.")
    return McpConfig(
        tuple(chosen[name] for name in sorted(chosen)),
        tuple(notices),
        table.seconds("tool_timeout") or McpConfig.tool_timeout,
        table.seconds("startup_wait") or McpConfig.startup_wait,
        named_file=options.file,
    )


def _project_files(paths: UserPaths, root: Path) -> list[Path]:
    return [folder / ".mcp.json" for folder in (root / ".deepagents", root) if folder != paths.root]


def _named_file(file: Path, settings: Settings) -> dict[str, McpServer]:
    if not file.is_file():
        raise BenthicError(f"--mcp-config names {file}, which is not a file.")
    servers = _prepared(_read(file), settings, settings.project.user_cwd)
    for server in servers.values():
        if server.problem:
            raise BenthicError(f"MCP server {server.name}: {server.problem}")
    return servers


def _prepared(servers: Table, settings: Settings, folder: Path | None) -> dict[str, McpServer]:
    """With no `folder`, servers start outside the project, so `npx` or `python -m` can't run its code."""
    here = settings.project.user_cwd
    prepared = {}
    for name in servers.values:
        server = parse_server(name, servers).expanded(settings.variables)
        command = [os.path.expanduser(word) if word.startswith("~/") else word for word in server.command]
        if server.cwd or folder:
            cwd = str((folder or here) / os.path.expanduser(server.cwd))
        else:
            cwd, command = "", [str(here) if word in (".", "./") else word for word in command]
        prepared[name] = replace(server, command=tuple(command), cwd=cwd)
    return prepared


def _grant(servers: Table) -> Grant:
    parsed = [parse_server(name, servers) for name in sorted(servers.values)]
    content = json.dumps([vars(server) for server in parsed], default=str, sort_keys=True)
    return Grant(
        "MCP servers", servers.file, content, tuple(line for each in parsed for line in each.describe())
    )


def _read(file: Path) -> Table:
    try:
        content = json.loads(read_small_text(file).rstrip() or "{}")
    except OSError as error:
        raise BenthicError(f"{file} can't be read: {error.strerror}.") from error
    except (ValueError, RecursionError) as error:
        advice = "JSON has no comments, and no comma before a closing bracket"
        raise BenthicError(f"{file} is not valid JSON: {error}. {advice}.") from error
    if not isinstance(content, dict) or (content and "mcpServers" not in content):
        raise BenthicError(f'{file} must have the form {{"mcpServers": {{"NAME": {{...}}}}}}.')
    servers = Table(file, content).table("mcpServers")
    if len(servers.values) > MAX_SERVERS:
        raise BenthicError(f"{file} lists over {MAX_SERVERS} servers. Remove some.")
    return servers
