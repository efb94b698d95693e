"""One entry of an .mcp.json file."""

import json
import shlex
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Any, Self

from benthic.base.errors import BenthicError
from benthic.settings.config import Table
from benthic.settings.references import expand, referenced

_TRANSPORTS = {"stdio": "stdio", "sse": "sse", "http": "http", "streamablehttp": "http"}


@dataclass(frozen=True)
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
        """All that starting it would do, as written."""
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
