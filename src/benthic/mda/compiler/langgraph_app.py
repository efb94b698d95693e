"""Reads a plain LangGraph app: a project whose own langgraph.json names its graphs. None of its code runs."""

import json
import os
import re
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from benthic.base.errors import BenthicError
from benthic.mda.compiler.project import APP_CONFIG, ENTRIES, Selection, select_files
from benthic.settings.config import Table, read_json, read_small_text

_DECLARES_AN_AGENT = re.compile(rb"define_deep_agent|defineDeepAgent")
_JAVASCRIPT = re.compile(r".*\.([cm]?[jt]s|[jt]sx)")
_ENV_NAME = re.compile(r"\.env(\..*)?|.*\.env")
# The keys, besides the graphs, whose value may name an object in a file.
_REFERENCES = ("auth.path", "http.app", "store.index.embed", "encryption.path")
_FOR_IMAGES = ("dockerfile_lines", "base_image", "image_distro", "pip_config_file", "api_version", "ui")


@dataclass(frozen=True)
class App:
    config: dict[str, Any]  # its langgraph.json, as the build has it
    graphs: list[str]
    dependencies: list[str]
    embedding_models: list[str]
    crons: list[dict[str, Any]]
    notes: list[str]


def is_app(selection: Selection) -> bool:
    """A managed project may have a langgraph.json too, and an app may have an agent.py."""
    files = selection.files
    has_entry = any(os.path.lexists(selection.root / entry) for entry in ENTRIES)
    if not has_entry:
        selection.refuse_left_out(APP_CONFIG)
    if not (has_entry and APP_CONFIG in files):
        return APP_CONFIG in files
    code = (path for name, path in files.items() if name.endswith((".py", ".ts", ".tsx")))
    return bool(read_json(files[APP_CONFIG]).values.get("graphs")) and not any(
        _DECLARES_AN_AGENT.search(path.read_bytes()) for path in code
    )


def env_file(root: Path) -> Path:
    """Return the file that holds a project's variables: .env, unless an app names another."""
    with suppress(BenthicError):  # the build reports it
        named = read_json(root / APP_CONFIG).values.get("env")
        if isinstance(named, str) and named != ".env" and is_app(select_files(root)):
            return _env_path(root, named)
    return root / ".env"


def _env_path(root: Path, named: str) -> Path:
    path = Path(os.path.abspath(root / named))
    if not (path.resolve().is_relative_to(root.resolve()) or _ENV_NAME.fullmatch(path.name)):
        raise BenthicError(
            f"{APP_CONFIG}: env names {named}, which is outside the project and no .env file. "
            "Its content would be deployed as secrets, so copy what the app needs into .env."
        )
    return path


def read_app(selection: Selection) -> App:
    """Also takes the app's file of variables out of `selection`, whatever its name."""
    table = Table(Path(APP_CONFIG), values := dict(read_json(selection.files[APP_CONFIG]).values))
    notes: list[str] = []
    if not (graphs := table.get("graphs", dict)):
        raise table.error("graphs", 'must name a graph, as in {"agent": "./agent.py:graph"}')
    for name, entry in graphs.items():
        holder, key = (entry, "path") if isinstance(entry, dict) else (graphs, name)
        holder[key] = _reference(selection, f"graphs.{name}", holder.get(key), notes)
    for field in _REFERENCES:
        *sections, key = field.split(".")
        holder = values
        for section in sections:
            holder = Table(table.file, holder).get(section, dict) or {}
        if holder.get(key):
            holder[key] = _reference(selection, field, holder[key], notes)

    if not isinstance(values.get("env"), dict):
        path = _env_path(selection.root, table.get("env", str) or ".env")
        for name in [name for name, each in selection.files.items() if each == path.resolve()]:
            del selection.files[name]
        selection.left_out.pop(os.path.relpath(path, selection.root), None)
        values["env"] = ".env"
    elif (selection.root / ".env").is_file():
        notes.append(f"{APP_CONFIG} lists its own env, so only `mda deploy` reads .env.")
    if unused := [key for key in _FOR_IMAGES if values.get(key)]:
        notes.append(f"{APP_CONFIG}: `mda dev` and `mda host` ignore {', '.join(unused)}.")
    if table.table("source").get("root", str) not in (None, ".", "./"):
        notes.append(
            f"{APP_CONFIG}: source.root is ignored. The project's own pyproject.toml and lock count."
        )
    embed = table.table("store").table("index").get("embed", str) or ""
    models = [embed] if embed and ".py:" not in embed else []
    dependencies = list(table.strings("dependencies")) or ["."]
    return App(values, list(graphs), dependencies, models, _crons(selection), notes)


def _reference(selection: Selection, field: str, reference: object, notes: list[str]) -> str:
    """Check a `./file.py:name` or `module:name`, and spell a file's path so that a host can tell it."""
    source, _, name = reference.rpartition(":") if isinstance(reference, str) else ("", "", "")
    if _JAVASCRIPT.fullmatch(source):
        raise BenthicError(
            f"{APP_CONFIG}: {field} is in {source}, and only Python graphs are served. Run it with "
            "LangChain's `langgraphjs dev`, or write it as a managed agent: `mda init --language typescript`."
        )
    if not (source and name):
        raise BenthicError(f'{APP_CONFIG}: write {field} as "./file.py:name" or "module:name".')
    if not source.endswith(".py"):
        return str(reference)
    return f"{place_in_build(selection, field, source, notes)}:{name}"


def place_in_build(selection: Selection, field: str, named: str, notes: list[str]) -> str:
    """Return how the build names a file or folder of the app: from `.`, or in full if it is outside."""
    path = Path(os.path.abspath(selection.root / named))
    if not os.path.exists(path):
        raise BenthicError(f"{APP_CONFIG}: {field} names {named}, which doesn't exist.")
    if not path.is_relative_to(selection.root):
        notes.append(
            f"{named} is outside the project, so it isn't copied or watched. A host needs it at {path}."
        )
        return str(path)
    inside = path.relative_to(selection.root)
    if inside.as_posix() in selection.files or path.resolve() in selection.folders:
        return f"./{inside}" if inside.parts else "."
    reasons = (selection.left_out.get(step.as_posix()) for step in (inside, *inside.parents))
    reason = next(filter(None, reasons), "tools make that folder for themselves")
    raise BenthicError(f"{APP_CONFIG}: {field} names {named}, which can't go in the build: {reason}.")


def _crons(selection: Selection) -> list[dict[str, Any]]:
    """The server checks the rest of each, and keeps them in step with the file."""
    if not (file := selection.files.get("crons.json")):
        return []
    try:
        return [{**cron, "name": str(cron["name"])} for cron in json.loads(read_small_text(file))]
    except (ValueError, TypeError, KeyError):
        raise BenthicError(
            "crons.json must be a list of schedules, each with a name. If it is something else, rename it."
        ) from None
