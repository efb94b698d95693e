"""Builds a project's agent from the parts that `dcode` uses. It is built once, and serves every caller."""

from collections.abc import Mapping
from typing import Any

from langchain.agents.middleware.types import AgentMiddleware
from langchain_core.tools import BaseTool
from langgraph.cache.base import BaseCache

from benthic.agent import prompt as words
from benthic.agent.graph import Graph, build_graph
from benthic.agent.lead_tools import GENERAL_PURPOSE, Subagent, lead_tools
from benthic.agent.spec import AgentSpec, RunControl, clears_context
from benthic.agent.toolbox import Toolbox, name_of
from benthic.agent.turn import Agent
from benthic.agent.unfinished import settling_open_calls
from benthic.base.errors import BenthicError
from benthic.managed.call import current_call
from benthic.managed.judge import PathRules, ServedJudge
from benthic.managed.models import ShareCache, declared_model
from benthic.managed.scope import GivenPrompt, LogFailures, ServeModel, ServeTool, fixed_part
from benthic.managed.services import ProjectServices
from benthic.managed.tools import sandbox_tools, served_file_tools
from benthic.models.build import accepts_images
from benthic.settings.async_subagents import choose_async_subagents
from benthic.tools.base import Tool
from benthic.tools.masking import Masker
from managed_deepagents.agent import permission_fields

_INHERITED = ("model", "tools", "permissions", "interrupt_on", "context_schema", "cache")
_GRAPH_OPTIONS = ("response_format", "context_schema", "debug", "name")


def project_graph(services: ProjectServices) -> Graph:
    settings, lead = services.environment.settings, dict(services.declared.agent.config)
    _check_parts(lead, "")
    lead["model"] = declared_model(lead.get("model"), lead.get("cache"), settings)
    declared = lead.get("subagents", ())
    general = {"name": GENERAL_PURPOSE, "description": "has your tools", "skills": ["/skills"]}
    general["system_prompt"] = services.context.instructions
    subagents = [_subagent(services, lead, each) for each in (general, *declared) if "graph_id" not in each]
    remote = choose_async_subagents(settings.config, [each for each in declared if "graph_id" in each])
    lead_only = lead_tools(subagents, remote, settings.variables)
    spec = lead | {"system_prompt": services.context.instructions, "skills": ["/skills"]}
    graph = _build(services, spec, lead_only, has_connectors=True)
    services.connector_tools.expect(
        {name for each in (lead, *declared) for name in each.get("interrupt_on", ())},
        {*(tool.name for tool in (*_shared_tools(services, PathRules()), *lead_only))}
        | {name for each in (lead, *declared) for name in _authored_names(each)},
    )
    return graph.with_config(metadata=dict(lead.get("metadata", {})))


def _subagent(services: ProjectServices, lead: Mapping[str, Any], declared: Mapping[str, Any]) -> Subagent:
    own = {key: value for key, value in declared.items() if value is not None}
    if "runnable" in own:
        return Subagent(own["name"], own["description"], lambda: own["runnable"], is_compiled=True)
    _check_parts(own, f"the subagent {own['name']}: ")
    if "model" in own:
        own["model"] = declared_model(own["model"], lead.get("cache"), services.environment.settings)
    spec = {key: lead[key] for key in _INHERITED if key in lead} | own
    spec["system_prompt"] = f"{own.get('system_prompt', '')}\n\n{words.SUBAGENT}".strip()
    # Naming its own reviews must not free a subagent of the lead's.
    spec["interrupt_on"] = {**lead.get("interrupt_on", {}), **own.get("interrupt_on", {})}
    # Built now, so that a mistake shows at once.
    graph = _build(services, spec, [], has_connectors="tools" not in own)
    return Subagent(own["name"], own["description"], lambda: graph)


def _build(
    services: ProjectServices, spec: Mapping[str, Any], extra: list[Tool[Any]], *, has_connectors: bool
) -> Graph:
    model, has_sandbox = spec["model"], services.sandboxes is not None
    permissions = PathRules(map(permission_fields, spec.get("permissions", ())))
    judge = ServedJudge(spec.get("interrupt_on", {}), permissions, has_sandbox=has_sandbox)
    tools = [*_shared_tools(services, permissions), *extra]
    toolbox = Toolbox(
        tools,
        spec.get("tools", ()),
        Masker(services.environment.settings),
        accepts_images=accepts_images(model),
        also_taken=_authored_names(spec),
    )
    skills = services.context.skills_section(spec.get("skills", ()))
    prompt = fixed_part(spec["system_prompt"], skills, has_sandbox=has_sandbox)
    serve = ServeModel(services, toolbox, prompt, has_connectors=has_connectors)
    options = {key: spec[key] for key in _GRAPH_OPTIONS if key in spec}
    agent = AgentSpec(
        model,
        toolbox,
        judge,
        GivenPrompt(),
        emitter=lambda write, event: None,  # the custom stream is the author's
        interrupts=judge.attended,
        resumable=True,
        clears=clears_context(services.environment.settings),
        default_control=lambda: RunControl(keep=current_call.get().thread.keep),
        outer=[serve, ServeTool(services, serve)],
        middle=[LogFailures(), *spec["middleware"]] if spec.get("middleware") else (),
        inner=[] if spec.get("cache") is None else [ShareCache()],
        graph_options=options
        | {"cache": spec["cache"] if isinstance(spec.get("cache"), BaseCache) else None},
    )
    graph = build_graph(Agent(agent))
    # It costs each run a read. Of an agent that never pauses, the server keeps the finished calls.
    return settling_open_calls(graph) if agent.interrupts else graph


def _shared_tools(services: ProjectServices, permissions: PathRules) -> list[Tool[Any]]:
    sandbox = services.declared.sandbox
    return [*served_file_tools(permissions), *(sandbox_tools(sandbox.options) if sandbox else ())]


def _authored_names(spec: Mapping[str, Any]) -> set[str]:
    of_middleware = (tool for each in spec.get("middleware", ()) for tool in getattr(each, "tools", ()))
    return {name for tool in (*spec.get("tools", ()), *of_middleware) if (name := name_of(tool))}


def _defines(middleware: AgentMiddleware[Any, Any], hook: str) -> bool:
    return getattr(type(middleware), hook) is not getattr(AgentMiddleware, hook)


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
        for hook in ("wrap_model_call", "wrap_tool_call"):
            if _defines(each, hook) and not _defines(each, f"a{hook}"):
                raise BenthicError(
                    f"agent.py: {where}the middleware {each.name} has only a sync {hook}, and a server runs "
                    f"agents async. Make it an `async def` that awaits the handler (in a class, a{hook})."
                )
        if each.name in names:
            raise BenthicError(f"agent.py: {where}middleware has two named {each.name}. Rename one.")
        names.add(each.name)
