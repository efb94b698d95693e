"""`create_cli_agent`: the agent behind `dcode`, for Python programs."""

import warnings
from collections.abc import Sequence
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

from langchain_core.language_models import BaseChatModel
from langgraph.checkpoint.base import BaseCheckpointSaver
from langgraph.types import StreamWriter

from benthic.agent import events
from benthic.agent.backend import CompositeBackend, WorkspaceBackend, register_with_deepagents
from benthic.agent.coding import CodingAgent, open_workspace, workspace_tools
from benthic.agent.graph import Graph, build_graph
from benthic.agent.spec import AuthoredTool, Middleware, scratch_folder
from benthic.agent.tracing import build_tracer
from benthic.agent.turn import Agent
from benthic.agent.unfinished import settling_open_calls
from benthic.base.errors import BenthicError
from benthic.base.text import one_line
from benthic.knowledge.knowledge import Knowledge
from benthic.mcp.info import MCPServerInfo, describe_servers
from benthic.models.build import build_model
from benthic.models.catalog import parse_effort
from benthic.models.choice import Tuning, choose_model
from benthic.policy.hooks import Hooks
from benthic.policy.modes import Mode
from benthic.policy.shell.allow_list import AllowList
from benthic.remote.connection import Connection
from benthic.remote.sandbox import AsyncSandbox, Sandbox
from benthic.settings.async_subagents import AsyncSubAgent
from benthic.settings.load import Settings, choose_tracing, load_settings
from benthic.settings.paths import ProjectContext
from benthic.workspace.local_shell import LocalShell

SHELL_ALLOW_ALL = ["all"]


def create_cli_agent(
    model: str | BaseChatModel,
    assistant_id: str,
    *,
    tools: Sequence[AuthoredTool] | None = None,
    sandbox: Sandbox | AsyncSandbox | None = None,
    sandbox_type: str | None = None,
    system_prompt: str | None = None,
    interactive: bool = True,
    auto_approve: bool = False,
    interrupt_shell_only: bool = False,
    shell_allow_list: list[str] | None = None,
    enable_ask_user: bool = True,
    enable_memory: bool = True,
    enable_skills: bool = True,
    enable_shell: bool = True,
    checkpointer: BaseCheckpointSaver[Any] | bool | None = None,
    mcp_server_info: list[MCPServerInfo] | None = None,
    cwd: str | Path | None = None,
    project_context: ProjectContext | None = None,
    async_subagents: list[AsyncSubAgent] | None = None,
    effort: str | None = None,
    remind_to_check: bool | None = None,
    middleware: Sequence[Middleware] = (),
) -> tuple[Graph, CompositeBackend]:
    """Return the agent's graph, and a backend for reaching its files and shell directly.

    Each parameter is described in docs/use/python-api.md. Raises `BenthicError` when the model,
    a key or the configuration is wrong.
    """
    settings = load_settings(_project(cwd, project_context), assistant_id)
    # A program's arguments say what runs unasked, so only the rules that restrict apply.
    settings = replace(settings, permissions=tuple(r for r in settings.permissions if r.effect != "allow"))
    knowledge = Knowledge(settings, memory=enable_memory, skills=enable_skills)
    for notice in (*settings.notices, *knowledge.start()):
        warnings.warn(notice, stacklevel=2)
    if isinstance(model, str):
        choice = choose_model(model, settings, Tuning(effort and parse_effort(effort)))
        if choice.effort_notice:
            warnings.warn(choice.effort_notice, stacklevel=2)
        model = build_model(choice)
    elif effort:
        raise BenthicError(
            "effort goes with a model's name. Set it on the chat model that you passed instead."
        )
    connection = None if sandbox is None else Connection.borrow(sandbox, sandbox_type)
    shell = LocalShell(settings.launch_env) if enable_shell else None
    workspace = open_workspace(knowledge, shell, connection, scratch_folder())
    if sandbox_type and not connection:  # the caller has tools of their own for that sandbox
        elsewhere = (
            f"The user's code belongs in a remote {one_line(sandbox_type, 40)} sandbox. "
            "The built-in file and shell tools act on the user's own machine, described here"
        )
        workspace = replace(workspace, facts=[elsewhere, *workspace.facts])
    mode, allow_list = _mode(settings, auto_approve, interrupt_shell_only, shell_allow_list)
    gate = workspace.gate(mode, mode is Mode.ASK, allow_list)
    coding = CodingAgent(
        workspace,
        knowledge,
        gate,
        Hooks(settings, gate),
        _emit_json,
        interrupts=mode is Mode.ASK,
        resumable=checkpointer is not False,
        authored_tools=tools or (),
        mcp_prompt=describe_servers(mcp_server_info or ()),
        remind_to_check=remind_to_check,
    )
    agent = coding.lead(
        model,
        lambda taken: workspace_tools(workspace, knowledge),
        interactive=interactive,
        can_ask_user=enable_ask_user and interactive,
        system_prompt=system_prompt,
        async_subagents=async_subagents,
        checkpointer=checkpointer,
    )
    agent = Agent(replace(agent.spec, middle=[*agent.spec.middle, *middleware])) if middleware else agent
    graph = settling_open_calls(build_graph(agent).with_config(run_name=settings.agent_name))
    if tracing := choose_tracing(settings):
        graph = graph.with_config(callbacks=[build_tracer(tracing)])
    register_with_deepagents()
    return graph, CompositeBackend(WorkspaceBackend(workspace.files, workspace.shell, scratch_folder()))


def _emit_json(write: StreamWriter, event: events.Event) -> None:
    write({"benthic": events.type_of(event), "parent": None, **asdict(event)})


def _project(cwd: str | Path | None, given: ProjectContext | None) -> ProjectContext:
    found = ProjectContext.from_user_cwd(cwd or (given.user_cwd if given else Path.cwd()))
    if given is None:
        return found
    return ProjectContext(found.user_cwd, Path(given.project_root).resolve() if given.project_root else None)


def _mode(
    settings: Settings, auto_approve: bool, shell_only: bool, shell_allow_list: list[str] | None
) -> tuple[Mode, AllowList]:
    configured = AllowList.parse(settings.shell_allow_list)
    given = configured if shell_allow_list is None else AllowList.parse(shell_allow_list)
    if auto_approve:
        return Mode.AUTO, configured
    return (Mode.HEADLESS, given) if shell_only and not given.allows_all else (Mode.ASK, configured)
