"""Writes declarations as Python or TypeScript. All that came from the user's files goes in as quoted text."""

import json
import re
from collections.abc import Mapping, Sequence
from typing import Any

from benthic.base.text import well_formed
from benthic.mda.promoting.secrets import EnvReference
from benthic.mda.promoting.servers import Declaration

_VARIABLE = {
    "python": '''import os
import sys


def variable(name: str) -> str:
    """If unset, it stands as ${NAME}, so that the agent starts before .env is filled in."""
    if not os.environ.get(name):
        print(f"{name} is not set. Put it in .env.", file=sys.stderr)
    return os.environ.get(name) or "${" + name + "}"
''',
    "typescript": """/** If unset, it stands as ${NAME}, so that the agent starts before .env is filled in. */
export function variable(name: string): string {
  if (!process.env[name]) console.error(`${name} is not set. Put it in .env.`);
  return process.env[name] || "${" + name + "}";
}
""",
}
_NAMED_BY_USER = ("mcp_servers", "headers")  # the fields whose keys are not ours


class Code:
    def __init__(self, language: str) -> None:
        self._language = language
        self._is_python = language == "python"
        self._step = "    " if self._is_python else "  "
        self._reads_variables = False  # the module that is being written
        self._files: dict[str, str] = {}

    def files(
        self, name: str, model: str, subagents: Sequence[Declaration], servers: Mapping[str, Declaration]
    ) -> dict[str, str]:
        files, named = self._files, (_quoted(name), _quoted(model))
        # As in dcode, the agent goes on without a server that is down.
        mcp = {"mcp_servers": dict(servers), "throw_on_load_error": False}
        if subagents and self._is_python:
            files["agent.py"] = (
                "from managed_deepagents import define_deep_agent\nfrom subagents import subagents\n\n"
                "agent = define_deep_agent(name={}, model={}, subagents=subagents)\n".format(*named)
            )
            files["subagents.py"] = self._module("", f"subagents = {self._literal(tuple(subagents))}")
        elif subagents:
            files["agent.ts"] = (
                'import { defineDeepAgent } from "managed-deepagents";\n'
                'import { subagents } from "./subagents.ts";\n\n'
                "export const agent = defineDeepAgent("
                f"{{ name: {named[0]}, model: {named[1]}, subagents }});\n"
            )
            files["subagents.ts"] = self._module(
                'import type { Subagent } from "managed-deepagents";\n',
                f"export const subagents: Subagent[] = {self._literal(tuple(subagents))};",
            )
        if servers and self._is_python:
            fields = "".join(
                f"    {key}={self._literal(value, self._step, key)},\n" for key, value in mcp.items()
            )
            files["connectors/mcp.py"] = self._module(
                "from managed_deepagents.connectors import define_mcp_servers\n",
                f"mcp = define_mcp_servers(\n{fields})",
            )
        elif servers:
            files["connectors/mcp.ts"] = self._module(
                'import { defineMcpServers } from "managed-deepagents";\n',
                f"export const mcp = defineMcpServers({self._literal(mcp)});",
                root="..",
            )
        return files

    def _module(self, imports: str, statement: str, root: str = ".") -> str:
        if self._reads_variables:
            self._files[f"variables.{'py' if self._is_python else 'ts'}"] = _VARIABLE[self._language]
            ours = f'import {{ variable }} from "{root}/variables.ts";\n'
            imports += "from variables import variable\n" if self._is_python else ours
        self._reads_variables = False
        return f"{imports}\n{statement}\n".lstrip()

    def _literal(self, value: Any, margin: str = "", field: str = "") -> str:
        """A tuple is written as a list, and a list as the sum of its text and variables."""
        inner = margin + self._step
        match value:
            case bool():
                return str(value) if self._is_python else json.dumps(value)
            case EnvReference(name):
                self._reads_variables = True
                return f"variable({_quoted(name)})"
            case str() if "\n" in value:
                lines = [_quoted(line) for line in re.findall(r"[^\n]*\n|[^\n]+", value)]
                if self._is_python:
                    return "(\n" + "".join(f"{inner}{line}\n" for line in lines) + f"{margin})"
                return "[\n" + "".join(f"{inner}{line},\n" for line in lines) + f'{margin}].join("")'
            case str():
                return _quoted(value)
            case list():
                return " + ".join(map(self._literal, value)) or '""'
            case tuple() if all(isinstance(each, str) for each in value):
                return f"[{', '.join(map(_quoted, value))}]"
            case tuple():
                return (
                    "[\n"
                    + "".join(f"{inner}{self._literal(each, inner)},\n" for each in value)
                    + f"{margin}]"
                )
        is_ours = field not in _NAMED_BY_USER
        items = (
            f"{inner}{self._key(key, is_ours)}: {self._literal(each, inner, key if is_ours else '')},\n"
            for key, each in value.items()
        )
        return "{\n" + "".join(items) + f"{margin}}}"

    def _key(self, key: str, is_ours: bool) -> str:
        if is_ours and not self._is_python:
            return re.sub("_(.)", lambda match: match[1].upper(), key)
        is_special = key == "__proto__" and not self._is_python  # JavaScript would set the prototype
        return f"[{_quoted(key)}]" if is_special else _quoted(key)


def _quoted(text: str) -> str:
    """A JSON string suits both languages. What can't be seen is escaped, such as a change of direction."""
    quoted = json.dumps(well_formed(text), ensure_ascii=False)
    return "".join(
        each if each.isprintable() or each > "\uffff" else f"\\u{ord(each):04x}" for each in quoted
    )
