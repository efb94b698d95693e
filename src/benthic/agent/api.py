"""`create_cli_agent`: the agent behind `dcode`, for Python programs."""

import warnings
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from langchain_core.language_models import BaseChatModel
from langgraph.checkpoint.base import BaseCheckpointSaver

from benthic.agent.assembly import AuthoredTool, Graph
from benthic.agent.backend import CompositeBackend, WorkspaceBackend
from benthic.agent.control import scratch_folder
from benthic.agent.factory import Blueprint, build_agent
from benthic.agent.prompt import local_machine
from benthic.agent.remote import RemoteWorkspace, sandbox_type_facts
from benthic.agent.tracing import build_tracer
from benthic.errors import BenthicError
from benthic.knowledge.knowledge import Knowledge
from benthic.models.build import build_model
from benthic.models.catalog import parse_effort
from benthic.models.choice import Tuning, choose_model
from benthic.policy.commands.allow_list import AllowList
from benthic.policy.gate import Gate
from benthic.policy.modes import Mode
from benthic.policy.zones import Zones
from benthic.settings.async_subagents import AsyncSubAgent
from benthic.settings.load import Settings, load_settings
from benthic.settings.paths import ProjectContext
from benthic.settings.tracing import choose_tracing
from benthic.tools.mcp.info import MCPServerInfo, describe_servers
from benthic.workspace.files import Files
from benthic.workspace.local_files import LocalFiles
from benthic.workspace.local_shell import LocalShell
from benthic.workspace.remote.connection import Connection
from benthic.workspace.remote.sandbox import Sandbox
from benthic.workspace.shell import Shell

SHELL_ALLOW_ALL = ["all"]


def create_cli_agent(
    model: str | BaseChatModel,
    assistant_id: str,
    *,
    tools: Sequence[AuthoredTool] | None = None,
    sandbox: Sandbox | None = None,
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
    checkpointer: BaseCheckpointSaver[Any] | None = None,
    mcp_server_info: list[MCPServerInfo] | None = None,
    cwd: str | Path | None = None,
    project_context: ProjectContext | None = None,
    async_subagents: list[AsyncSubAgent] | None = None,
    effort: str | None = None,
    remind_to_check: bool | None = None,
) -> tuple[Graph, CompositeBackend]:
    """Return the agent's graph, and a backend for reaching its files and shell directly.

    Each parameter is described in docs/use/python-api.md. Raises `BenthicError` when the model,
    a key or the configuration is wrong.
    """
    settings = load_settings(_project(cwd, project_context), assistant_id)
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
    gate = _gate(settings, auto_approve, interrupt_shell_only, shell_allow_list)
    files: Files
    shell: Shell | None
    if sandbox is None:
        files = LocalFiles(settings.project.user_cwd)
        shell = LocalShell(settings.launch_env) if enable_shell else None
        machine = sandbox_type_facts(sandbox_type) if sandbox_type else []
        machine += local_machine(settings, has_shell=enable_shell)
    else:
        remote = RemoteWorkspace(Connection.borrow(sandbox, sandbox_type), knowledge, [scratch_folder()])
        files, shell = remote.files, remote.shell if enable_shell else None
        gate, machine = remote.guarded_by(gate), remote.machine
    tracing = choose_tracing(settings)
    blueprint = Blueprint(
        settings,
        model,
        gate,
        files,
        shell,
        knowledge,
        interactive=interactive,
        can_ask_user=enable_ask_user and interactive,
        remind_to_check=remind_to_check,
        system_prompt=system_prompt,
        authored_tools=tools or (),
        machine=machine,
        mcp_prompt=describe_servers(mcp_server_info or ()),
        async_subagents=async_subagents,
        checkpointer=checkpointer,
        tracer=build_tracer(tracing) if tracing else None,
    )
    return build_agent(blueprint).graph, CompositeBackend(WorkspaceBackend(files, shell, scratch_folder()))


def _project(cwd: str | Path | None, given: ProjectContext | None) -> ProjectContext:
    found = ProjectContext.from_user_cwd(cwd or (given.user_cwd if given else Path.cwd()))
    if given is None:
        return found
    return ProjectContext(found.user_cwd, Path(given.project_root).resolve() if given.project_root else None)


def _gate(
    settings: Settings, auto_approve: bool, shell_only: bool, shell_allow_list: list[str] | None
) -> Gate:
    configured = AllowList.parse(settings.shell_allow_list)
    given = configured if shell_allow_list is None else AllowList.parse(shell_allow_list)
    if auto_approve:
        mode, allow_list = Mode.AUTO, configured
    elif shell_only and not given.allows_all:
        mode, allow_list = Mode.HEADLESS, given
    else:
        mode, allow_list = Mode.ASK, configured
    return Gate(Zones.of(settings), mode, mode is Mode.ASK, allow_list, settings.launch_env)
