"""Reads `langgraph.json` and imports what it names."""

import importlib
import importlib.util
import os
import sys
import traceback
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal, TypeVar

from langgraph_sdk import Auth
from pydantic import BaseModel, Field, TypeAdapter, ValidationError, field_validator
from starlette.applications import Starlette

from benthic.base.errors import BenthicError
from benthic.server.bodies import DeclaredCron
from benthic.server.graphs import GraphSource
from benthic.server.sdk_compat import authenticator, require_known_handlers
from benthic.settings.config import read_small_text
from benthic.settings.variables import read_env_file
from benthic.web.routing import describe

T = TypeVar("T")


class Cors(BaseModel):
    allow_origins: list[str] = []
    allow_origin_regex: str | None = None
    allow_methods: list[str] = ["*"]
    allow_headers: list[str] = ["*"]
    allow_credentials: bool = False
    expose_headers: list[str] = []
    max_age: int = 600


class Http(BaseModel):
    app: str | None = None
    enable_custom_route_auth: bool = False
    cors: Cors | None = None
    disable_assistants: bool = False
    disable_threads: bool = False
    disable_runs: bool = False
    disable_store: bool = False
    disable_meta: bool = False


class Reference(BaseModel):
    path: str
    description: str | None = None


class Index(BaseModel):
    embed: str
    dims: int
    fields: list[str] | None = None


class Replaceable(BaseModel):
    path: str | None = None

    @field_validator("path")
    @classmethod
    def _refuse(cls, path: str | None) -> None:
        if path:
            raise ValueError("this server keeps the data itself; remove the key, and see --database-url")


class ThreadTtl(BaseModel):
    default_ttl: float | None = Field(default=None, gt=0, le=10**8)
    strategy: Literal["delete"] = "delete"


class CheckpointerSettings(Replaceable):
    ttl: ThreadTtl = ThreadTtl()


class StoreSettings(Replaceable):
    index: Index | None = None
    ttl: dict[str, Any] | None = None


class Manifest(BaseModel):
    graphs: dict[str, str | Reference] = Field(min_length=1)
    dependencies: list[str] = []
    env: str | dict[str, str] = {}
    auth: Reference | None = None
    http: Http = Http()
    store: StoreSettings = StoreSettings()
    checkpointer: CheckpointerSettings = CheckpointerSettings()


@dataclass(frozen=True)
class Application:
    graphs: dict[str, GraphSource]
    auth: Auth | None
    custom: Starlette | None
    http: Http
    store_index: dict[str, Any] | None
    store_ttl: dict[str, Any] | None
    thread_ttl: float | None  # minutes
    crons: list[DeclaredCron]


def load_application(folder: Path) -> Application:
    """Changes this process for the app: its folder, import path and environment."""
    manifest = _read(folder / "langgraph.json", Manifest)
    crons = _read(folder / "crons.json", list[DeclaredCron]) if (folder / "crons.json").exists() else []
    os.chdir(folder)
    env = manifest.env
    os.environ.update(read_env_file(folder / env) if isinstance(env, str) else env)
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
    thread_ttl = manifest.checkpointer.ttl.default_ttl
    return Application(graphs, auth, custom, manifest.http, index, manifest.store.ttl, thread_ttl, crons)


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
        raise BenthicError(f"Can't import {source}:\n{_app_traceback(error)}") from error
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
