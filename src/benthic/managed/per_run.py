"""Gives the server each run's graph, where that depends on the run: on a factory, a policy or a channel."""

import asyncio
import inspect
import posixpath
import threading
import typing
from collections.abc import Callable, Mapping
from dataclasses import is_dataclass, replace
from types import UnionType
from typing import Any

import sqlalchemy as sql
import yaml
from langchain_core.runnables import RunnableConfig
from langgraph_sdk.runtime import ServerRuntime
from pydantic import BaseModel, TypeAdapter, ValidationError
from typing_extensions import is_typeddict

from benthic.agent.graph import Graph
from benthic.base.errors import BenthicError
from benthic.managed.call import authored
from benthic.managed.channels import Replies, channel_of
from benthic.managed.connector_tools import ConnectorTools
from benthic.managed.context import INSTRUCTIONS, Context
from benthic.managed.declarations import check_memory, explained
from benthic.managed.identity.caller import SERVICE, Caller, digest
from benthic.managed.runtime_fields import SandboxBackend
from benthic.managed.sandboxes.pool import Sandboxes
from benthic.managed.services import SERVICES_KEY, ProjectServices
from managed_deepagents import DeepAgentDefinition, ManagedChannelContext, SandboxDefinition
from managed_deepagents.agent import in_factory
from managed_deepagents.memory import MemoryDefinition

MAX_MCP_SELECTIONS = 100


class RunGraphs:
    def __init__(
        self, services: ProjectServices, database: sql.Engine, build: Callable[[ProjectServices], Graph]
    ) -> None:
        self._services, self._database, self._build = services, database, build
        self._fixed = None if services.declared.factory else build(services)
        self._pools = [services.sandboxes] if services.sandboxes else []
        self._connected: dict[str, ConnectorTools] = {}
        self._lock = threading.Lock()

    async def for_run(self, config: RunnableConfig, runtime: ServerRuntime[Any]) -> Graph:
        """The server also calls this to read a thread, with no `execution_runtime`."""
        services, given = self._services, config.get("configurable", {})
        identity = services.declared.identity
        caller = Caller.of_user(given.get("langgraph_auth_user"), identity) if identity else None
        run = _FactoryRuntime(runtime, services, caller, str(given.get("thread_id", "")))
        replies = Replies(services, caller) if run.channel and caller else None
        try:
            if (graph := self._fixed) is None:
                services = await asyncio.to_thread(self._selected, await self._define(run))
                graph = await asyncio.to_thread(self._build, services)
            allowed = await _allowed_layers(services, caller, run) if run.execution_runtime else frozenset()
        except Exception as error:
            if replies:
                await replies.report(error)
            raise
        graph = graph.with_config(configurable={SERVICES_KEY: replace(services, allowed=allowed)})
        if replies:  # a channel sends no context, so the schema's required fields can't apply
            return graph.copy({"context_schema": None}).with_config(callbacks=[replies])
        return graph

    async def _define(self, run: "_FactoryRuntime") -> DeepAgentDefinition:
        factory, token = self._services.declared.factory, in_factory.set(True)
        assert factory
        try:
            agent = await authored(factory, run)
        except Exception as error:
            raise explained(self._services.environment.root, "agent.py", error) from error
        finally:
            in_factory.reset(token)
        if not isinstance(agent, DeepAgentDefinition):
            raise BenthicError("agent.py: agent(runtime) must return define_deep_agent(...).")
        return agent

    def _selected(self, agent: DeepAgentDefinition) -> ProjectServices:
        """The project's services, with what the factory chose in place of what its files declare."""
        services, chosen = self._services, agent.selections
        declared = replace(services.declared, agent=agent)
        if "memory" in chosen:
            declared = replace(declared, memory=chosen["memory"] or MemoryDefinition({}))
            check_memory("agent.py", declared.memory, declared.identity)
        if "instructions" in chosen or "skills" in chosen:
            services = replace(services, context=_context(services.context, chosen))
        with self._lock:
            if "sandbox" in chosen:
                declared = replace(declared, sandbox=chosen["sandbox"])
                services = replace(services, sandboxes=chosen["sandbox"] and self._pool(chosen["sandbox"]))
            if "mcp" in chosen:
                services = replace(services, connector_tools=self._tools(chosen["mcp"] or ()))
        return replace(services, declared=declared)

    def _pool(self, sandbox: SandboxDefinition) -> Sandboxes:
        services = self._services
        if not (pool := next((each for each in self._pools if each.declared == sandbox), None)):
            pool = Sandboxes(sandbox, services.environment, self._database)
            if not services.sandboxes or pool.base != services.sandboxes.base:
                pool.salt = digest(*pool.base)
            self._pools.append(pool)
            services.also_close.append(pool.close)
            for each in self._pools:
                each.peers = self._pools
        return pool

    def _tools(self, servers: Any) -> ConnectorTools:
        """Kept by all that was declared, so that runs share a connection only if its headers are equal."""
        services, key = self._services, repr(servers)
        if not (tools := self._connected.pop(key, None)):
            connectors = {
                file: each
                for file, each in services.declared.connectors.items()
                if getattr(each, "kind", None) != "mcp_servers"
            } | {f"agent.py: mcp[{index}]": each for index, each in enumerate(servers)}
            tools = ConnectorTools(replace(services.declared, connectors=connectors), services.environment)
            services.also_close.append(tools.close)
        self._connected[key] = tools
        if len(self._connected) > MAX_MCP_SELECTIONS:
            oldest = self._connected.pop(next(iter(self._connected)))
            services.also_close.remove(oldest.close)
            oldest.close()
        return tools


class _FactoryRuntime:
    """The server's runtime, with our fields."""

    def __init__(self, plain: Any, services: ProjectServices, caller: Caller | None, thread_id: str) -> None:
        running = plain.execution_runtime
        self._plain = plain
        self.execution_runtime = self if running else None
        self.channel = channel_of(services, caller) if running else None
        self.context = (running.context or None) if running and not self.channel else None
        self.backend = SandboxBackend(services, caller, thread_id) if running and services.sandboxes else None

    def __getattr__(self, name: str) -> Any:
        return getattr(self._plain, name)


def _context(project: Context, chosen: Mapping[str, Any]) -> Context:
    files = {path[1:]: text for path, text in project.files.items()}
    if "instructions" in chosen:
        files[INSTRUCTIONS] = chosen["instructions"] or ""
    if "skills" not in chosen:
        return Context(files)
    kept = {INSTRUCTIONS: files.get(INSTRUCTIONS, "")}
    for skill in chosen["skills"] or ():
        if isinstance(skill, str):
            name = posixpath.normpath(f"/{skill}/").lstrip("/")
            folder = f"{name}/" if f"{name}/".startswith("skills/") else f"skills/{name}/"
            if not (found := {path: text for path, text in files.items() if path.startswith(folder)}):
                raise BenthicError(f"agent.py: skills names {skill!r}, and the project has no {folder}.")
            kept |= found
            continue
        heading = yaml.safe_dump({key: skill[key] for key in ("name", "description")})
        written = {**(skill.get("files") or {}), "SKILL.md": f"---\n{heading}---\n{skill['markdown']}"}
        kept |= {f"skills/{skill['name']}/{path}": text for path, text in written.items()}
    return Context(kept)


async def _allowed_layers(
    services: ProjectServices, caller: Caller | None, run: _FactoryRuntime
) -> frozenset[str]:
    declared, allowed = services.declared, set()
    if declared.memory:
        for name, layer in declared.memory.layers.items():
            if name == "user" and caller and caller.realm == SERVICE:  # the developer, or a schedule
                is_allowed = caller.is_person
            elif layer.allow:
                is_allowed = await _ask(layer.allow, run)
            else:
                is_allowed = name == "agent" or "memory" in declared.agent.selections
            if is_allowed:
                allowed.add(name)
    return frozenset(allowed)


async def _ask(allow: Callable[[Any], Any], run: _FactoryRuntime) -> bool:
    """A context that doesn't fit the policy's annotation is denied unasked."""
    first = next(iter(inspect.signature(allow).parameters), "")
    hint = typing.get_type_hints(allow).get(first, Any) if inspect.isroutine(allow) else Any
    is_union = typing.get_origin(hint) in (typing.Union, UnionType)
    for kind in typing.get_args(hint) if is_union else [hint]:
        if (context := _as(kind, run)) is not None:
            return await authored(allow, context) is True
    return False


def _as(kind: Any, run: _FactoryRuntime) -> Any:
    if run.channel:
        facts = {key: getattr(run.channel, key) for key in ("name", "provider", "event", "raw_event")}
        return ManagedChannelContext(facts) if kind in (Any, object, ManagedChannelContext) else None
    context = run.context or {}
    if kind in (ManagedChannelContext, type(None)):
        return None
    if is_typeddict(kind):
        return context if kind.__required_keys__ <= context.keys() else None
    if is_dataclass(kind) or (inspect.isclass(kind) and BaseModel in kind.__mro__):
        try:
            return TypeAdapter(kind).validate_python(context)
        except ValidationError:
            return None
    return context
