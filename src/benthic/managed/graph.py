"""Builds a project's agent from the parts that `dcode` uses. It is built once, and serves every caller."""

from collections.abc import Mapping
from typing import Any

from langchain.agents.middleware.types import AgentMiddleware
from langchain_core.tools import BaseTool
from langgraph.cache.base import BaseCache

from benthic.agent import prompt as words
from benthic.agent.assembly import Graph, assemble, name_of
from benthic.agent.screening import Screen
from benthic.agent.subagents import GENERAL_PURPOSE, Subagent, Task
from benthic.agent.toolbox import Toolbox
from benthic.base.errors import BenthicError
from benthic.managed.files.served import served_file_tools
from benthic.managed.models import ShareCache, declared_model
from benthic.managed.prompt import LiveBriefing, Rebrief, fixed_part
from benthic.managed.reviews import Reviews
from benthic.managed.sandboxes.tools import sandbox_tools
from benthic.managed.scope import ServeModel, ServeTool
from benthic.managed.services import Services
from benthic.models.build import accepts_images
from benthic.policy.gate import Gate
from benthic.policy.hooks import Hooks
from benthic.policy.modes import Mode
from benthic.policy.permissions import Permissions
from benthic.policy.shell.allow_list import AllowList
from benthic.policy.zones import Zones
from benthic.settings.async_subagents import choose_async_subagents
from benthic.tools.async_subagents import async_subagent_tools
from benthic.tools.base import Tool
from benthic.tools.todos import WriteTodos
from managed_deepagents.agent import permission_fields

_INHERITED = ("model", "tools", "permissions", "interrupt_on", "context_schema", "cache")
_GRAPH_OPTIONS = ("response_format", "context_schema", "debug", "name")


def build_graph(services: Services) -> Graph:
    settings, lead = services.environment.settings, dict(services.declared.agent.config)
    _check_parts(lead, "")
    lead["model"] = declared_model(lead.get("model"), lead.get("cache"), settings)
    declared = lead.get("subagents", ())
    general = {"name": GENERAL_PURPOSE, "description": "has your tools", "skills": ["/skills"]}
    general["system_prompt"] = services.context.instructions
    subagents = [_subagent(services, lead, each) for each in (general, *declared) if "graph_id" not in each]
    remote = choose_async_subagents(settings.config, [each for each in declared if "graph_id" in each])
    lead_only: list[Tool[Any]] = [
        WriteTodos(),
        Task(subagents),
        *async_subagent_tools(remote, settings.variables),
    ]
    spec = lead | {"system_prompt": services.context.instructions, "skills": ["/skills"]}
    graph = _build(services, spec, lead_only, has_connectors=True)
    services.connector_tools.expect(
        {name for each in (lead, *declared) for name in each.get("interrupt_on", ())},
        {*(tool.name for tool in (*_shared_tools(services, Permissions()), *lead_only))}
        | {name for each in (lead, *declared) for name in _authored_names(each)},
    )
    return graph.with_config(metadata=dict(lead.get("metadata", {})))


def _subagent(services: Services, lead: Mapping[str, Any], declared: Mapping[str, Any]) -> Subagent:
    own = {key: value for key, value in declared.items() if value is not None}
    if "runnable" in own:
        return Subagent(own["name"], own["description"], lambda: own["runnable"])
    _check_parts(own, f"the subagent {own['name']}: ")
    if "model" in own:
        own["model"] = declared_model(own["model"], lead.get("cache"), services.environment.settings)
    spec = {key: lead[key] for key in _INHERITED if key in lead} | own
    spec["system_prompt"] = f"{own.get('system_prompt', '')}\n\n{words.SUBAGENT}".strip()
    # Naming its own reviews must not free a subagent of the lead's.
    spec["interrupt_on"] = {**lead.get("interrupt_on", {}), **own.get("interrupt_on", {})}
    graph = _build(
        services, spec, [], has_connectors="tools" not in own
    )  # now, so that a mistake shows at once
    return Subagent(own["name"], own["description"], lambda: graph)


def _build(
    services: Services, spec: Mapping[str, Any], extra: list[Tool[Any]], *, has_connectors: bool
) -> Graph:
    settings, model, has_sandbox = (
        services.environment.settings,
        spec["model"],
        services.sandboxes is not None,
    )
    permissions = Permissions(map(permission_fields, spec.get("permissions", ())))
    reviews = Reviews(spec.get("interrupt_on", {}), permissions, has_sandbox=has_sandbox)
    gate = Gate(Zones("/", (), ()), Mode.AUTO, reviews.may_ask, AllowList(), {}, permissions=permissions)
    tools = [*_shared_tools(services, permissions), *extra]
    toolbox = Toolbox(tools, authored=_authored_names(spec), accepts_images=accepts_images(model))
    skills = services.context.skills_section(spec.get("skills", ()))
    prompt = fixed_part(spec["system_prompt"], skills, has_sandbox=has_sandbox)
    serve = ServeModel(services, toolbox, prompt, has_connectors=has_connectors)
    return assemble(
        model,
        Screen(toolbox, gate, Hooks(settings), reviews),
        LiveBriefing(),
        max_retries=settings.max_retries,
        authored_tools=spec.get("tools", ()),
        outer=[serve, ServeTool(services, serve)],
        middle=[*spec.get("middleware", ()), Rebrief()],
        inner=[ShareCache()] * bool(spec.get("cache") is not None),
        cache=spec["cache"] if isinstance(spec.get("cache"), BaseCache) else None,
        **{key: spec[key] for key in _GRAPH_OPTIONS if key in spec},
    ).graph


def _shared_tools(services: Services, permissions: Permissions) -> list[Tool[Any]]:
    sandbox = services.declared.sandbox
    return [*served_file_tools(permissions), *(sandbox_tools(sandbox.options) if sandbox else ())]


def _authored_names(spec: Mapping[str, Any]) -> set[str]:
    of_middleware = (tool for each in spec.get("middleware", ()) for tool in getattr(each, "tools", ()))
    return {name for tool in (*spec.get("tools", ()), *of_middleware) if (name := name_of(tool))}


def _check_parts(spec: Mapping[str, Any], where: str) -> None:
    for index, tool in enumerate(spec.get("tools", ())):
        if not (isinstance(tool, BaseTool | dict) or (callable(tool) and tool.__doc__)):
            raise BenthicError(
                f"agent.py: {where}tools[{index}] must be a tool, or a function with a docstring."
            )
    names = set()
    for index, each in enumerate(spec.get("middleware", ())):
        if not isinstance(each, AgentMiddleware):
            raise BenthicError(
                f"agent.py: {where}middleware[{index}] must be an instance of AgentMiddleware."
            )
        if each.name in names:
            raise BenthicError(f"agent.py: {where}middleware has two named {each.name}. Rename one.")
        names.add(each.name)
