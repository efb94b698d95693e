"""What a build checks in a project written for managed-deepagents 0.9, before any of it runs."""

import ast
import re
from collections.abc import Iterator, Mapping
from contextlib import suppress
from typing import Any

from benthic.base.errors import BenthicError
from benthic.managed import spelling
from benthic.mda.compiler.project import Selection
from benthic.mda.compiler.syntax import Module, NotLiteral, call_at, check_export
from benthic.settings.config import read_toml
from managed_deepagents import channels, connections, define_sandbox
from managed_deepagents.connectors.mcp import refuse_managed_tools

_EXPORTS = {"memory": ("memory", "define_memory"), "tools": ("mcp", "define_mcp")}
_ANY_LANGUAGE = re.compile(r"(memory|tools/mcp|channels/[^/_.][^/]*)\.(py|[cm]?[jt]s|[jt]sx)", re.IGNORECASE)
_DECLARES = re.compile(r"\b(define_?(memory|mcp)|channels\.(http|slack))\s*\(", re.IGNORECASE)


def refuse_unread(selection: Selection, *, is_python: bool) -> None:
    """Refuse memory, MCP servers or a channel in a file that the runtime would pass over."""
    for name in filter(_ANY_LANGUAGE.fullmatch, (*selection.files, *selection.left_out)):
        path, is_read = selection.root / name, is_python and spelling.DECLARATION.fullmatch(name)
        text = path.read_text(errors="replace") if path.is_file() else ""
        if not (re.search("managed.deepagents", text) and _DECLARES.search(text)):
            continue
        selection.refuse_left_out(name)
        if is_python and not is_read:
            wanted = f"{name.rpartition('.')[0].lower()}.py"
            raise BenthicError(
                f"{name} would have no effect. The agent is in Python, so write it as {wanted}."
            )
        if not is_python:
            raise BenthicError(
                f"{name} would have no effect: only Python agents have such a file. Scope memory in "
                "identity.ts, declare MCP servers in connectors/mcp.ts, and serve a webhook with a connector."
            )


def check_current(selection: Selection, modules: Mapping[str, Module]) -> list[str]:
    """Returns notes on what works differently here."""
    for name in filter(spelling.DECLARATION.fullmatch, modules):
        export = _EXPORTS.get(re.split(r"[./]", name)[0], ("channel", "channels.http"))
        check_export(modules[name], *export)
        if export[0] == "channel" and "identity.py" not in modules:
            raise BenthicError(f"{name} needs identity.py, or anybody could read its users' threads.")
    notes = [note for module in modules.values() for note in _check_calls(module, "identity.py" in modules)]
    if not (spelling.MEMORY in modules or "identity.py" in modules):
        notes.append("Memory is off, as in managed-deepagents 0.9. To have some, declare it in memory.py.")
    if manifest := selection.files.get("pyproject.toml"):
        notes += [
            f"pyproject.toml: tool.mda.{key} is not read."
            + (" requires-python and .python-version choose the Python." if key == "python-version" else "")
            for key in read_toml(manifest).table("tool").table("mda").values
        ]
    return list(dict.fromkeys(notes))


def _check_calls(module: Module, has_identity: bool) -> Iterator[str]:
    for call in module.calls():
        name, given = module.imported_name(call.func), {each.arg: each.value for each in call.keywords}
        if name == "channels.slack":
            call_at(module, call, channels.slack, {})
        elif name == "connectors.mcp":
            raise module.error(call, "connectors.mcp is an old name. Write define_mcp(...) in tools/mcp.py.")
        elif name in ("connections.get", "connections.resolve"):
            arguments = dict(zip(("slug", "owner"), call.args, strict=False)) | given
            slug, owner = (_literal(module, arguments.get(key)) for key in ("slug", "owner"))
            if owner:
                call_at(module, call, connections.get, {"slug": slug or "here", "owner": owner})
            if slug:
                variable = connections.ConnectionReference(slug).variable
                yield f"{module.name}: a deployment reads the connection {slug} from {variable}."
        elif name == "define_mcp":
            for url in (_literal(module, node) for node in ast.walk(call) if isinstance(node, ast.expr)):
                if isinstance(url, str) and url.startswith("http"):
                    call_at(module, call, refuse_managed_tools, {"url": url})
        elif name == "define_sandbox" and not (call.args or "provider" in given):
            if "registry" in given:
                call_at(module, given["registry"], define_sandbox, {"registry": True})
            where = "Docker" if "docker_image" in given else "LangSmith, or where MDA_SANDBOX_PROVIDER says"
            yield f"{module.name} names no provider, so its sandboxes run on {where}."
        elif name == "define_memory" and isinstance(user := given.get("user"), ast.Call):
            if not has_identity:
                raise module.error(call, "user memory needs identity.py, to tell the users apart.")
            if module.name == spelling.MEMORY and not (user.args or user.keywords):
                yield (
                    f"{module.name}: with no `allow`, only you get user memory, in `mda dev` and the "
                    "dashboard. For every caller, write MemoryLayer(allow=lambda context: True)."
                )


def _literal(module: Module, node: ast.expr | None) -> Any:
    with suppress(NotLiteral):
        return node and module.literal(node)
    return None
