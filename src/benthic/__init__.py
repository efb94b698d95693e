"""Benthic: a coding agent for the terminal and for Python programs."""

import sys

# The processes that `mda` starts with `python -m` inherit PYTHONPATH, and pass through no entry point.
if sys.argv[:1] == ["-m"] and sys.orig_argv[-len(sys.argv)].startswith("benthic."):
    from benthic_start import search_pythonpath_last

    search_pythonpath_last()

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from benthic.agent.api import SHELL_ALLOW_ALL, create_cli_agent
    from benthic.agent.backend import CompositeBackend
    from benthic.base.errors import BenthicError
    from benthic.mcp.info import MCPServerInfo, MCPToolInfo
    from benthic.settings.async_subagents import AsyncSubAgent
    from benthic.settings.paths import ProjectContext

__all__ = [
    "SHELL_ALLOW_ALL",
    "AsyncSubAgent",
    "BenthicError",
    "CompositeBackend",
    "MCPServerInfo",
    "MCPToolInfo",
    "ProjectContext",
    "create_cli_agent",
]

# Imported on first use, so that `dcode --help` doesn't wait for the engine.
_MODULES = {
    "SHELL_ALLOW_ALL": "agent.api",
    "create_cli_agent": "agent.api",
    "CompositeBackend": "agent.backend",
    "BenthicError": "base.errors",
    "AsyncSubAgent": "settings.async_subagents",
    "MCPServerInfo": "mcp.info",
    "MCPToolInfo": "mcp.info",
    "ProjectContext": "settings.paths",
}


def __getattr__(name: str) -> Any:
    if name not in _MODULES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(importlib.import_module(f"benthic.{_MODULES[name]}"), name)
