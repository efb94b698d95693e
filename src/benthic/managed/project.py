"""Opens a project folder as what an agent server takes: a graph, auth handlers and routes."""

import json
import logging
import os
from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any

import langsmith
from langgraph_sdk import Auth
from starlette.applications import Starlette

from benthic.agent.graph import Graph
from benthic.base.errors import BenthicError
from benthic.hub.store import open_database
from benthic.managed.connector_tools import ConnectorTools
from benthic.managed.context import Context, sync
from benthic.managed.declarations import Declarations, load_declarations
from benthic.managed.environment import Environment, source_folder
from benthic.managed.graph import project_graph
from benthic.managed.identity.access import Ingress, build_auth
from benthic.managed.identity.caller import Identity
from benthic.managed.identity.runtime import CONFIG_KEY, Identities, Resolver, add_runtime_attributes
from benthic.managed.node.modules import is_typescript
from benthic.managed.per_run import RunGraphs
from benthic.managed.routes import build_app
from benthic.managed.runtime_fields import add_runtime_fields
from benthic.managed.sandboxes.pool import Sandboxes
from benthic.managed.services import (
    SERVICES_KEY,
    ProjectServices,
    is_langchains_server,
    keep_memory_off,
    open_hub,
    require_own_server,
)
from benthic.sdk_clients import langsmith_client
from benthic.settings.load import tracing_asked_for
from benthic.settings.variables import read_env_file

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Project:
    name: str
    identity: Identity | None
    graph: Graph | Callable[..., Awaitable[Graph]]  # a function where it depends on the run
    auth: Auth | None
    app: Starlette
    services: ProjectServices


def open_project(root: Path) -> Project:
    """Open a project, or give the one already open. A mistake in it raises `BenthicError`."""
    return _open(root.resolve())


@cache
def _open(root: Path) -> Project:
    if not (root / ".env").exists() and (keys := source_folder(root) / ".env").is_file():
        # A build holds no keys, so one that is served where it was made takes its project's.
        os.environ.update(
            {name: value for name, value in read_env_file(keys).items() if name != "MDA_LOCAL_DEV"}
        )
    environment = Environment.read(root)
    if tracing_asked_for(environment.settings):
        langsmith.configure(client=langsmith_client())  # or LangChain would make one with its own rules
    if is_typescript(root):
        from benthic.managed.node.declarations import load_typescript

        declared = load_typescript(root, environment.settings, os.environ)
    else:
        declared = load_declarations(root)
    try:
        return _assemble(environment, declared)
    except BenthicError as error:
        declared.close()
        raise BenthicError(declared.reword(str(error))) from error


def _assemble(environment: Environment, declared: Declarations) -> Project:
    root, identity = environment.root, declared.identity
    ingress = Ingress(identity, environment) if identity else None
    if "limits" in _built(root, "langgraph.json"):
        require_own_server("limits.py")
    if ingress and ingress.tokens and ingress.tokens.issues_guests and is_langchains_server():
        log.warning("This server puts no limits on guests. Deploy to a host, or use `mda serve`.")
    database = open_database(environment.database_url)
    hub = open_hub(environment, database)
    commit = environment.context_commit or sync(hub, environment.repo, root)
    context = Context(hub.read(environment.repo, commit).files)
    declared = keep_memory_off(declared, hub, environment.repo)
    sandboxes = Sandboxes(declared.sandbox, environment, database) if declared.sandbox else None
    services = ProjectServices(
        environment, declared, hub, context, sandboxes, ConnectorTools(declared, environment), ingress
    )
    add_runtime_fields()
    bound = {}
    if identity:
        add_runtime_attributes()
        resolver = Resolver(identity["credentials"], environment) if identity.get("credentials") else None
        bound[CONFIG_KEY] = Identities(identity, resolver)

    def build(services: ProjectServices) -> Graph:
        return project_graph(services).with_config(configurable={**bound, SERVICES_KEY: services})

    graph = RunGraphs(services, database, build).for_run if declared.is_current else build(services)
    auth = build_auth(identity, ingress, _scheduled_threads(root)) if identity and ingress else None
    name = declared.agent.config.get("name", "agent")
    return Project(name, identity, graph, auth, build_app(services), services)


def _scheduled_threads(root: Path) -> set[str]:
    return {cron["thread_id"] for cron in _built(root, "crons.json") if cron.get("thread_id")}


def _built(root: Path, name: str) -> Any:
    return json.loads(file.read_bytes()) if (file := root / name).is_file() else []
