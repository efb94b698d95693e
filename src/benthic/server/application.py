"""Reads `langgraph.json` and imports what it names."""

import importlib
import importlib.util
import logging
import os
import sys
import traceback
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeVar

from langgraph_sdk import Auth
from pydantic import TypeAdapter, ValidationError
from starlette.applications import Starlette

from benthic.base.errors import BenthicError
from benthic.server.allowances import Limits
from benthic.server.bodies import DeclaredCron
from benthic.server.graphs import GraphSource
from benthic.server.manifest import (
    BUILD_KEYS,
    NO_ENCRYPTION,
    READ_BY_BUILDS,
    Http,
    Manifest,
    Reference,
    WebhookSettings,
    ignored_keys,
)
from benthic.server.sdk_compat import authenticator, require_known_handlers
from benthic.settings.config import read_small_text
from benthic.settings.variables import read_env_file
from benthic.web.logs import log
from benthic.web.routing import Json, describe

T = TypeVar("T")


@dataclass(frozen=True)
class Application:
    graphs: dict[str, GraphSource]
    auth: Auth | None
    custom: Starlette | None
    http: Http
    store_index: dict[str, Any] | None
    store_ttl: dict[str, Any] | None
    thread_ttl: Json  # the columns of a thread that is given no ttl of its own
    crons: list[DeclaredCron]
    serde: Json
    webhooks: WebhookSettings
    security: Json  # for the OpenAPI description
    limits: Limits


def load_application(folder: Path) -> Application:
    """Changes this process for the app: its folder, import path and environment."""
    manifest = _read(folder / "langgraph.json", Manifest)
    _name_ignored(list(ignored_keys(_read(folder / "langgraph.json", Json), manifest)))
    crons = _read(folder / "crons.json", list[DeclaredCron]) if (folder / "crons.json").exists() else []
    os.chdir(folder)
    env = manifest.env
    os.environ.update(read_env_file(folder / env) if isinstance(env, str) else env)
    if os.environ.get("LANGGRAPH_AES_KEY"):
        raise BenthicError(f"LANGGRAPH_AES_KEY is set, but {NO_ENCRYPTION}, and unset the variable.")
    for dependency in [".", *manifest.dependencies]:
        roots = [(folder / dependency / inner).resolve() for inner in ("src", "")]
        sys.path[:0] = [str(root) for root in roots if root.is_dir() and str(root) not in sys.path]
    graphs = {}
    for name, entry in manifest.graphs.items():
        reference = Reference(path=entry) if isinstance(entry, str) else entry
        graphs[name] = GraphSource(name, _load(reference.path, object), reference.description)
    auth = _load(manifest.auth.path, Auth) if manifest.auth else None
    if auth and not authenticator(auth):
        raise BenthicError("The Auth object in langgraph.json needs an @auth.authenticate handler.")
    if auth:
        require_known_handlers(auth)
    index = manifest.store.index.model_dump(exclude_none=True) if manifest.store.index else None
    if index and ".py:" in index["embed"]:
        index["embed"] = _load(index["embed"], object)
    custom = _load(manifest.http.app, Starlette) if manifest.http.app else None
    ttl, serde = manifest.checkpointer.ttl, manifest.checkpointer.serde
    return Application(
        graphs=graphs,
        auth=auth,
        custom=custom,
        http=manifest.http,
        store_index=index,
        store_ttl=manifest.store.ttl,
        thread_ttl={"ttl_minutes": ttl.default_ttl, "keeps_latest": ttl.strategy == "keep_latest"},
        crons=crons,
        serde=serde.model_dump(exclude_unset=True) if serde else {},
        webhooks=manifest.webhooks,
        security=manifest.auth.openapi if manifest.auth else {},
        limits=manifest.limits,
    )


def _name_ignored(keys: list[str]) -> None:
    if for_builds := [key for key in keys if key in BUILD_KEYS - READ_BY_BUILDS]:
        log(f"the server ignores these build settings in langgraph.json: {', '.join(for_builds)}")
    if others := [key for key in keys if key not in BUILD_KEYS]:
        log(f"the server ignores these keys of langgraph.json: {', '.join(others)}", level=logging.WARNING)


def _read(file: Path, shape: type[T]) -> T:
    if not file.is_file():
        raise BenthicError(f"There is no {file}. Name the folder of a LangGraph app or a build.")
    try:
        return TypeAdapter(shape).validate_json(read_small_text(file))
    except ValidationError as error:
        raise BenthicError(f"{file}: {describe(error)}") from error
    except OSError as error:
        raise BenthicError(f"Can't read {file}: {error}") from error


def _load(reference: str, kind: type[T]) -> T:
    source, _, name = reference.rpartition(":")
    if not source:
        raise BenthicError(f'langgraph.json: write "{reference}" as "./file.py:name" or "module:name".')
    if source.endswith((".ts", ".mts", ".js", ".mjs")):
        raise BenthicError(f"langgraph.json: {source} is not Python, the only language that is served.")
    if source.endswith(".py") and not Path(source).is_file():
        raise BenthicError(f"langgraph.json names {source}, which doesn't exist.")
    try:
        module = _import_file(Path(source)) if source.endswith(".py") else importlib.import_module(source)
    except BenthicError:
        raise
    except Exception as error:
        hint = ""
        if isinstance(error, ModuleNotFoundError):
            hint = f"\nThe server installs nothing. Install the app's dependencies for {sys.executable}."
        raise BenthicError(f"Can't import {source}:\n{_app_traceback(error)}{hint}") from error
    if not hasattr(module, name):
        raise BenthicError(f"langgraph.json names `{name}`, which {source} doesn't define.")
    value = getattr(module, name)
    if not isinstance(value, kind):
        raise BenthicError(f"{reference} must be a {kind.__name__} object, not {type(value).__name__}.")
    return value


def _import_file(file: Path) -> Any:
    """By its ordinary name if it has one, so that the app's own imports of it get the same module."""
    file = file.resolve()
    roots = [root for entry in sys.path if entry and file.is_relative_to(root := Path(entry))]
    # A folder that is itself a package comes last: relative imports need the package's name.
    for root in sorted(roots, key=lambda root: ((root / "__init__.py").exists(), -len(root.parts))):
        parts = file.relative_to(root).with_suffix("").parts
        if all(part.isidentifier() for part in parts) and _is_found_under(parts[0], root):
            return importlib.import_module(".".join(parts).removesuffix(".__init__"))
    name = "_app_" + "".join(letter if letter.isalnum() else "_" for letter in os.path.relpath(file))
    if name not in sys.modules:
        spec = importlib.util.spec_from_file_location(name, file)
        assert spec
        assert spec.loader
        sys.path.append(str(file.parent))
        sys.modules[name] = importlib.util.module_from_spec(spec)
        spec.loader.exec_module(sys.modules[name])
    return sys.modules[name]


def _is_found_under(name: str, root: Path) -> bool:
    spec = importlib.util.find_spec(name)
    places = [spec.origin, *(spec.submodule_search_locations or ())] if spec else []
    return any(place and Path(place).parent == root for place in places)


def _app_traceback(error: Exception) -> str:
    frames = [
        frame
        for frame in traceback.extract_tb(error.__traceback__)
        if frame.filename != __file__ and "importlib" not in frame.filename
    ]
    return "".join([*traceback.format_list(frames), *traceback.format_exception_only(error)]).rstrip()
