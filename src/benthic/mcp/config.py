"""Reads .mcp.json files, and decides which servers a run starts: the user's, and a trusted project's."""

import json
import os
import shlex
from collections.abc import Iterable, Mapping
from dataclasses import field, replace
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Any, Self
from urllib.parse import urlsplit

from benthic.base.errors import BenthicError
from benthic.base.frozen import frozen
from benthic.settings.config import Table, read_json
from benthic.settings.load import Settings
from benthic.settings.paths import UserPaths
from benthic.settings.plugins import Plugin, installed_plugins
from benthic.settings.trust import Grant, Trust, notices_of
from benthic.settings.variables import expand, referenced

_TRANSPORTS = {"stdio": "stdio", "sse": "sse", "http": "http", "streamablehttp": "http"}
MAX_SERVERS = 100  # in one file


@frozen
class McpServer:
    name: str
    file: Path
    transport: str = "stdio"
    command: tuple[str, ...] = field(default=(), repr=False)
    cwd: str = ""
    env: Mapping[str, str] = field(default_factory=dict, repr=False)
    url: str = field(default="", repr=False)
    headers: Mapping[str, str] = field(default_factory=dict, repr=False)
    oauth: Mapping[str, str] = field(default_factory=dict, repr=False)
    allowed_tools: tuple[str, ...] | None = None
    disabled_tools: tuple[str, ...] = ()
    off: str | None = None  # why it is not started
    problem: str | None = None  # why it can't be
    given: Mapping[str, str] = field(default_factory=dict, repr=False)  # the variables that were expanded

    @property
    def variables(self) -> list[str]:
        tables = (self.env, self.headers, self.oauth)
        return referenced(*self.command, self.cwd, self.url, *(v for table in tables for v in table.values()))

    def offers(self, tool: str) -> bool:
        def listed(patterns: tuple[str, ...]) -> bool:
            return any(fnmatchcase(name, each) for each in patterns for name in (tool, f"{self.name}_{tool}"))

        return (self.allowed_tools is None or listed(self.allowed_tools)) and not listed(self.disabled_tools)

    def describe(self) -> list[str]:
        """Describe all that starting the server would do, as written."""
        if self.off or self.problem:
            return [f"{self.name}: does not start, and replaces any server of yours with that name"]
        lines = [f"runs {shlex.join(self.command)}" if self.command else f"connects to {self.url}"]
        lines += [f"in the folder {self.cwd}"] if self.cwd else []
        lines += [f"with {name}={shlex.quote(value)}" for name, value in self.env.items()]
        lines += [f"with the header {name}: {value}" for name, value in self.headers.items()]
        lines += [f"with the OAuth {name} {value}" for name, value in self.oauth.items()]
        lines += [f"is given your {', '.join(self.variables)}"] if self.variables else []
        return [f"{self.name}: {line}" for line in lines]

    def expanded(self, variables: Mapping[str, str]) -> Self:
        def each(table: Mapping[str, str]) -> dict[str, str]:
            return {name: expand(value, variables) for name, value in table.items()}

        try:
            url = expand(self.url, variables)
            if self.url and not url.lower().startswith(("http://", "https://")):
                raise BenthicError(f"Its url in {self.file} must start with http:// or https://.")
            try:
                urlsplit(url)
            except ValueError:  # its text may quote the url, which may hold a key
                raise BenthicError(f"Its url in {self.file} is not valid. Check its host.") from None
            headers = {name.strip(): value.strip() for name, value in each(self.headers).items()}
            for name, value in headers.items():
                if not ((name + value).isascii() and (name + value).isprintable()):
                    raise BenthicError(f"Its header {name} in {self.file} must be plain ASCII. Retype it.")
            return replace(
                self,
                command=tuple(expand(word, variables) for word in self.command),
                cwd=expand(self.cwd, variables),
                env=each(self.env),
                url=url,
                headers=headers,
                oauth=each(self.oauth),
                given={name: variables[name] for name in self.variables if name in variables},
            )
        except BenthicError as error:
            return replace(self, problem=str(error))


def parse_server(name: str, servers: Table) -> McpServer:
    """A mistake in one entry becomes its `problem`, and leaves the others working."""
    try:
        return _parse(name, servers)
    except BenthicError as error:
        return McpServer(name, servers.file, problem=str(error))


def _parse(name: str, servers: Table) -> McpServer:
    entry = servers.table(name)
    if entry.get("disabled", bool) or entry.get("enabled", bool) is False:
        return McpServer(name, entry.file, off=f"Turned off in {entry.file}.")
    command, url = (entry.get("command", str) or "").strip(), (entry.get("url", str) or "").strip()
    if bool(command) == bool(url):
        raise servers.error(name, 'needs either "command" or "url"')
    usual = "stdio" if command else "sse" if url.partition("?")[0].rstrip("/").endswith("/sse") else "http"
    written = entry.get("type", str) or entry.get("transport", str) or usual
    transport = _TRANSPORTS.get(written.strip().lower().replace("-", "").replace("_", ""))
    if transport is None or (transport == "stdio") != bool(command):
        raise entry.error("type", 'must be "stdio" with a command, or "http" or "sse" with a url')

    filtered = entry.values.get("allowedTools") is not None
    server = McpServer(
        name,
        entry.file,
        transport,
        allowed_tools=entry.strings("allowedTools") if filtered else None,
        disabled_tools=entry.strings("disabledTools") if entry.values.get("disabledTools") else (),
    )
    if url:
        return replace(server, url=url, headers=_texts(entry.table("headers")), oauth=_oauth(entry))
    args = [_text(entry, "args", word) for word in entry.get("args", list) or ()]
    cwd = entry.get("cwd", str) or ""
    return replace(server, command=(command, *args), cwd=cwd, env=_texts(entry.table("env")))


def _oauth(entry: Table) -> dict[str, str]:
    oauth = entry.table("oauth")
    texts = {
        key: _text(oauth, key, value)
        for key in ("issuer", "clientId", "clientSecret", "callbackPort")
        if (value := oauth.values.get(key))
    }
    return texts | ({"scopes": " ".join(oauth.strings("scopes"))} if oauth.values.get("scopes") else {})


def _texts(table: Table) -> dict[str, str]:
    return {key: _text(table, key, value) for key, value in table.values.items() if value is not None}


def _text(table: Table, key: str, value: Any) -> str:
    if not isinstance(value, str | int | float):
        raise table.error(key, "must hold text in quotes")
    return value if isinstance(value, str) else json.dumps(value)  # a port, or true, left unquoted


@frozen
class McpOptions:
    """What the command line or an editor asked for."""

    file: Path | None = None
    off: bool = False
    trust_project: bool = False
    from_editor: tuple[McpServer, ...] = ()


@frozen
class McpConfig:
    servers: tuple[McpServer, ...] = ()
    notices: tuple[str, ...] = ()  # files that were skipped, and why
    tool_timeout: float = 120
    startup_wait: float = 5  # how long the first model request waits for servers that are still connecting
    connect_timeout: float = 60
    named_file: Path | None = None  # that of --mcp-config, which is obeyed without trust


def mcp_grants(paths: UserPaths, root: Path) -> list[Grant]:
    """What the project and the plugins ask for. A broken file asks for nothing; `choose_mcp` reports it."""
    grants = []
    for file, plugin in (_plugin_files(installed_plugins(paths)) | _project_files(paths, root)).items():
        try:
            servers = _read(file)
        except BenthicError:
            continue
        if servers.values:
            grants.append(_grant(servers, plugin))
    return grants


def choose_mcp(settings: Settings, options: McpOptions) -> McpConfig:
    if options.off:
        return McpConfig()
    paths, root, table = settings.paths, settings.project.root, settings.config.table("mcp")
    trust = Trust(paths, root)
    chosen: dict[str, McpServer] = {}
    notices, waiting = [], []

    own = paths.root / ".mcp.json"
    for file, plugin in (_plugin_files(settings.plugins) | {own: None} | _project_files(paths, root)).items():
        try:
            servers = _read(file)
        except BenthicError as error:
            notices.append(f"Skipped some MCP servers. {error}")
            continue
        if file == own:
            chosen |= _prepared(servers, settings, None)
            continue
        grant = _grant(servers, plugin)
        if servers.values and not ((options.trust_project and not plugin) or trust.covers(grant)):
            waiting.append(grant)
        elif plugin:
            notices += [
                f"The MCP server {name} in {file} replaces the one in {chosen[name].file}."
                for name in chosen.keys() & servers.values.keys()
            ]
            chosen |= _prepared(servers, settings, None, plugin.variables)
        else:
            found = _prepared(servers, settings, root)
            chosen |= {n: s for n, s in found.items() if n not in table.strings("disabled_project_servers")}
    chosen |= {server.name: server for server in options.from_editor}
    if options.file:
        chosen |= _named_file(options.file, settings)

    for name in chosen.keys() & table.strings("disabled_servers"):
        chosen[name] = replace(chosen[name], off=f"Turned off in {paths.config}.")
    return McpConfig(
        tuple(chosen[name] for name in sorted(chosen)),
        (*notices, *notices_of(waiting)),
        table.seconds("tool_timeout") or McpConfig.tool_timeout,
        table.seconds("startup_wait") or McpConfig.startup_wait,
        named_file=options.file,
    )


def _project_files(paths: UserPaths, root: Path) -> dict[Path, Plugin | None]:
    return {folder / ".mcp.json": None for folder in (root / ".deepagents", root) if folder != paths.root}


def _plugin_files(plugins: Iterable[Plugin]) -> dict[Path, Plugin | None]:
    return {file: plugin for plugin in plugins for file in plugin.paths("mcpServers")}


def _named_file(file: Path, settings: Settings) -> dict[str, McpServer]:
    if not file.is_file():
        raise BenthicError(f"--mcp-config names {file}, which is not a file.")
    servers = _prepared(_read(file), settings, settings.project.user_cwd)
    for server in servers.values():
        if server.problem:
            raise BenthicError(f"MCP server {server.name}: {server.problem}")
    return servers


def _prepared(
    servers: Table, settings: Settings, folder: Path | None, more_env: Mapping[str, str] = {}
) -> dict[str, McpServer]:
    """With no `folder`, servers start outside the project, so `npx` or `python -m` can't run its code."""
    here = settings.project.user_cwd
    variables = {**settings.variables, "CLAUDE_PROJECT_DIR": str(settings.project.root), **more_env}
    prepared = {}
    for name in servers.values:
        server = parse_server(name, servers).expanded(variables)
        command = [os.path.expanduser(word) if word.startswith("~/") else word for word in server.command]
        if server.cwd or folder:
            cwd = str((folder or here) / os.path.expanduser(server.cwd))
        else:
            cwd, command = "", [str(here) if word in (".", "./") else word for word in command]
        prepared[name] = replace(server, command=tuple(command), cwd=cwd, env={**more_env, **server.env})
    return prepared


def _grant(servers: Table, plugin: Plugin | None) -> Grant:
    parsed = [parse_server(name, servers) for name in sorted(servers.values)]
    content = json.dumps([vars(server) for server in parsed], default=str, sort_keys=True)
    details = tuple(line for each in parsed for line in each.describe())
    return Grant("MCP servers", servers.file, content, details, everywhere=plugin is not None)


def _read(file: Path) -> Table:
    servers = read_json(file)
    if "mcpServers" in servers.values:
        servers = servers.table("mcpServers")
    elif servers.values and not any(  # plugins often list their servers at the top level
        isinstance(entry, dict) and entry.keys() & {"command", "url"} for entry in servers.values.values()
    ):
        raise BenthicError(f'{file} must have the form {{"mcpServers": {{"NAME": {{...}}}}}}.')
    if len(servers.values) > MAX_SERVERS:
        raise BenthicError(f"{file} lists over {MAX_SERVERS} servers. Remove some.")
    return servers
