"""Equips the coding agent. `dcode` and `create_cli_agent` both come through here."""

from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

from langchain_core.callbacks import BaseCallbackHandler
from langchain_core.language_models import BaseChatModel
from langgraph.checkpoint.base import BaseCheckpointSaver
from langgraph.types import interrupt

from benthic.agent import prompt
from benthic.agent.assembly import MAX_GRAPH_STEPS, Agent, AuthoredTool, Graph, assemble, name_of
from benthic.agent.context.briefing import Briefing
from benthic.agent.screening import Screen
from benthic.agent.subagents import GENERAL_PURPOSE, Subagent, Task
from benthic.agent.toolbox import ALIASES, Toolbox, cleared_call
from benthic.base.errors import BenthicError
from benthic.knowledge.definitions import Definition
from benthic.knowledge.knowledge import Knowledge
from benthic.models.build import accepts_images, build_model
from benthic.models.choice import choose_model
from benthic.policy.gate import Gate
from benthic.policy.hooks import Hooks
from benthic.policy.modes import Mode
from benthic.policy.shell.allow_list import AllowList
from benthic.settings.async_subagents import choose_async_subagents
from benthic.settings.load import Settings
from benthic.tools.ask_user import AskUser
from benthic.tools.async_subagents import async_subagent_tools
from benthic.tools.base import Tool
from benthic.tools.file_tools import file_tools
from benthic.tools.knowledge_tools import with_knowledge
from benthic.tools.memory_search import ThreadSearch
from benthic.tools.shell_tools import ConfinedShellNow, shell_tools
from benthic.tools.todos import WriteTodos
from benthic.tools.web_tools import web_tools
from benthic.workspace.files import Files
from benthic.workspace.shell import Shell

__all__ = ["MAX_GRAPH_STEPS", "Agent", "Blueprint", "Graph", "build_agent"]


@dataclass(frozen=True)
class Blueprint:
    settings: Settings
    model: BaseChatModel
    gate: Gate
    files: Files
    shell: Shell | None
    knowledge: Knowledge
    interactive: bool
    can_ask_user: bool
    web_tools: bool = True
    remind_to_check: bool | None = None  # None: as in config.toml
    system_prompt: str | None = None
    authored_tools: Sequence[AuthoredTool] = ()
    machine: list[str] | None = None  # facts for the prompt; None: those of this machine
    confined_shell: ConfinedShellNow | None = None
    wrap_tool: Callable[[Tool[Any]], Tool[Any]] = lambda tool: tool
    hooks: Hooks | None = None  # None: those of the settings
    search_threads: ThreadSearch | None = None
    mcp_tools: Callable[[Collection[str]], list[Tool[Any]]] | None = None  # takes the names already in use
    mcp_prompt: str = ""
    async_subagents: Sequence[Mapping[str, Any]] | None = None  # None: those in config.toml
    checkpointer: BaseCheckpointSaver[Any] | None = None
    tracer: BaseCallbackHandler | None = None


def build_agent(blueprint: Blueprint) -> Agent:
    settings = blueprint.settings
    blueprint = replace(blueprint, hooks=blueprint.hooks or Hooks(settings))  # subagents are built later
    shared = _shared_tools(blueprint)
    lead_only: list[Tool[Any]] = [WriteTodos(), *[AskUser(_ask_user)] * blueprint.can_ask_user]
    remote = choose_async_subagents(settings.config, blueprint.async_subagents)
    lead_only += async_subagent_tools(remote, settings.variables)
    if blueprint.mcp_tools:
        shared += blueprint.mcp_tools({*ALIASES, Task.name, *(tool.name for tool in (*shared, *lead_only))})
    shared = [blueprint.wrap_tool(tool) for tool in shared]
    subagents = [Subagent(GENERAL_PURPOSE, "has your tools", partial(_subagent, blueprint, shared, None))]
    for defined in blueprint.knowledge.subagents():
        subagents.append(
            Subagent(defined.name, defined.description, partial(_subagent, blueprint, shared, defined))
        )
    lead_only.append(Task(subagents))

    if blueprint.system_prompt is None:
        audience = prompt.INTERACTIVE if blueprint.interactive else prompt.HEADLESS
        briefing = _briefing(blueprint, prompt.instructions(audience), is_lead=True)
    else:
        briefing = Briefing(blueprint.system_prompt, partial(_knowledge_facts, blueprint))
    agent = _compile(blueprint, [*shared, *lead_only], briefing)
    return (
        replace(agent, graph=agent.graph.with_config(callbacks=[blueprint.tracer]))
        if blueprint.tracer
        else agent
    )


def _shared_tools(blueprint: Blueprint) -> list[Tool[Any]]:
    settings = blueprint.settings
    tools = file_tools(blueprint.files)
    if blueprint.shell:
        tools += shell_tools(blueprint.shell, blueprint.files.cwd, blueprint.confined_shell)
    if blueprint.web_tools:
        tools += web_tools(settings.variable("TAVILY_API_KEY"), settings.variable("TAVILY_API_URL"))
    return with_knowledge(tools, blueprint.knowledge, blueprint.search_threads, blueprint.gate.zones.is_local)


def _subagent(blueprint: Blueprint, tools: Sequence[Tool[Any]], defined: Definition | None) -> Graph:
    model = (
        build_model(choose_model(defined.model, blueprint.settings))
        if defined and defined.model
        else blueprint.model
    )
    instructions = (
        f"{defined.body()}\n\n{prompt.SUBAGENT}" if defined else prompt.instructions(prompt.SUBAGENT)
    )
    # With no checkpointer of its own, it saves its steps in the lead's.
    blueprint = replace(blueprint, model=model, checkpointer=None)
    return _compile(blueprint, tools, _briefing(blueprint, instructions, is_lead=False)).graph


def _briefing(blueprint: Blueprint, instructions: str, *, is_lead: bool) -> Briefing:
    settings, gate, has_shell = blueprint.settings, blueprint.gate, blueprint.shell is not None
    machine = blueprint.machine or prompt.local_machine(settings, has_shell=has_shell)

    def read_facts() -> dict[str, str]:
        facts = {"Environment": prompt.environment(machine, settings, gate, has_shell=has_shell)}
        if is_lead and gate.mode is Mode.PLAN:
            facts["Plan mode"] = prompt.read_prompt("plan_mode")
        return facts | _knowledge_facts(blueprint)

    return Briefing(instructions, read_facts, lambda: prompt.folder_listing(blueprint.files))


def _knowledge_facts(blueprint: Blueprint) -> dict[str, str]:
    return blueprint.knowledge.sections() | (
        {"MCP servers": blueprint.mcp_prompt} if blueprint.mcp_prompt else {}
    )


def _compile(blueprint: Blueprint, tools: Sequence[Tool[Any]], briefing: Briefing) -> Agent:
    model, gate, settings = blueprint.model, blueprint.gate, blueprint.settings
    assert blueprint.hooks
    authored = {name_of(tool) for tool in blueprint.authored_tools}
    toolbox = Toolbox(tools, authored=authored, accepts_images=accepts_images(model))
    can_run_checks = blueprint.shell is not None and (
        gate.mode is not Mode.HEADLESS or gate.allow_list != AllowList()
    )
    configured = settings.config.table("checks").get("remind", bool) is not False
    reminds = configured if blueprint.remind_to_check is None else blueprint.remind_to_check
    agent = assemble(
        model,
        Screen(toolbox, gate, blueprint.hooks),
        briefing,
        max_retries=settings.max_retries,
        authored_tools=blueprint.authored_tools,
        remind_to_check=can_run_checks and reminds,
        checkpointer=blueprint.checkpointer,
    )
    return replace(agent, graph=agent.graph.with_config(run_name=settings.agent_name))


def _ask_user(questions: list[dict[str, Any]]) -> list[str]:
    reply = interrupt(
        {"type": "ask_user", "questions": questions, "tool_call_id": cleared_call.get().call["id"]}
    )
    answers = reply.get("answers") if isinstance(reply, dict) else None
    if not isinstance(answers, list):
        raise BenthicError('No answer came: the program must resume with {"answers": [...]}.')
    return [", ".join(answer) if isinstance(answer, list) else str(answer or "") for answer in answers]
