"""Recognises a project written for managed-deepagents 0.9, which has no memory unless it declares some.

Any one sign is enough, and `services.keep_memory_off` covers a project that loses them all.
"""

import ast
import re
import tomllib
import warnings
from contextlib import suppress
from pathlib import Path

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name
from packaging.version import Version

MARKER = "_mda_spelling.json"  # a build has this in place of the project's own pin
MEMORY, MCP = "memory.py", "tools/mcp.py"
DECLARATION = re.compile(r"memory\.py|tools/mcp\.py|channels/[^/_.][^/]*\.py")
_TELLING = ("agent.py", "identity.py", "sandbox/__init__.py", MEMORY, MCP, "channels/*.py")
_NEW_NAMES = {"auth", "channels", "define_mcp", "define_memory"}
_FIRST_VERSION = Version("0.5.dev0")


def is_current(root: Path) -> bool:
    files = (file for pattern in _TELLING for file in root.glob(pattern))
    return (root / MARKER).is_file() or _pins_it(root) or any(map(_spells_it, files))


def _pins_it(root: Path) -> bool:
    with suppress(OSError, ValueError, AttributeError, TypeError):  # the build explains a broken file
        manifest = tomllib.loads((root / "pyproject.toml").read_text("utf-8-sig"))
        return "mda" in manifest.get("tool", {}) or any(
            bound.operator[0] not in "<!" and Version(bound.version.removesuffix(".*")) >= _FIRST_VERSION
            for each in map(Requirement, manifest.get("project", {}).get("dependencies", ()))
            if canonicalize_name(each.name) == "managed-deepagents"
            for bound in each.specifier
        )
    return False


def _spells_it(file: Path) -> bool:
    try:
        with warnings.catch_warnings(action="ignore"):
            tree = ast.parse(file.read_bytes())
    except (OSError, SyntaxError, ValueError, RecursionError, MemoryError):
        return False
    return (file.name == "agent.py" and factory_in(tree)) or any(map(_is_new, ast.walk(tree)))


def factory_in(tree: ast.Module) -> bool:
    kinds = ast.FunctionDef | ast.AsyncFunctionDef
    return any(isinstance(each, kinds) and each.name == "agent" for each in tree.body)


def _is_new(node: ast.AST) -> bool:
    match node:
        case ast.ImportFrom(module=str(module)) if module.partition(".")[0] == "managed_deepagents":
            return not _NEW_NAMES.isdisjoint([*module.split("."), *(alias.name for alias in node.names)])
        case ast.Assign([ast.Name("channel")], ast.Call(func=ast.Attribute(attr="http" | "slack") as maker)):
            return "channels." in ast.unparse(maker)
        case ast.Call(func=ast.Name(name) | ast.Attribute(attr=name)):
            given = {keyword.arg for keyword in node.keywords}
            return (
                name in ("define_mcp", "define_memory")
                or (name == "define_identity" and "auth" in given)
                or (name == "define_sandbox" and not node.args and not given & {"provider", None})
            )
    return False
