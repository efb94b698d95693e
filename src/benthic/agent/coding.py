"""The coding agent of `dcode` and `create_cli_agent`: its workspace, its tools and its subagents."""

import re
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import field
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

from langchain_core.language_models import BaseChatModel
from langchain_core.messages import ToolCall

from benthic.agent import prompt
from benthic.agent.graph import Graph, build_graph
from benthic.agent.lead_tools import GENERAL_PURPOSE, AskUser, Subagent, lead_tools
from benthic.agent.spec import AgentSpec, AuthoredTool, Emitter, clears_context
from benthic.agent.subagents import equip
from benthic.agent.toolbox import ALIASES, Toolbox, name_of
from benthic.agent.turn import Agent
from benthic.base.frozen import frozen
from benthic.knowledge.definitions import Definition
from benthic.knowledge.knowledge import Knowledge
from benthic.models.build import accepts_images, model_name
from benthic.models.catalog import plain_name
from benthic.policy.actions import Action
from benthic.policy.gate import ALLOW, Gate, Verdict
from benthic.policy.hooks import Hooks
from benthic.policy.modes import Mode
from benthic.policy.permissions import Permissions
from benthic.policy.shell.allow_list import AllowList
from benthic.policy.shell.disk import Look
from benthic.policy.zones import Zones
from benthic.settings.async_subagents import choose_async_subagents
from benthic.settings.permissions import PermissionRule
from benthic.tools.base import Tool
from benthic.tools.file_tools import file_tools
from benthic.tools.files.patch import AcceptsPatches, ApplyPatch
from benthic.tools.jobs import Jobs
from benthic.tools.knowledge_tools import ThreadSearch, with_knowledge
from benthic.tools.masking import Masker
from benthic.tools.shell_tools import ConfinedCommands, shell_tools
from benthic.tools.web_tools import web_tools
from benthic.workspace.files import MovableFiles, RoutedFiles
from benthic.workspace.local_files import LocalFiles
from benthic.workspace.shell import Shell

if TYPE_CHECKING:
    from benthic.remote.connection import Connection

_TRAINED_ON_PATCHES = re.compile(r"(?<![a-z])(gpt-?(\d|oss)|codex)")


@frozen
class Workspace:
    """Where the agent's files and commands are, and what the gate and the model must know of that place."""

    files: MovableFiles
    shell: Shell | None
    facts: Sequence[str]
    zones: Zones
    env: Mapping[str, str] = field(repr=False)
    mask: Masker
    logs: Path
    is_repository: bool
    look: Look | None = None
    rules: Sequence[PermissionRule] = ()

    @property
    def permissions(self) -> Permissions:
        return Permissions(self.rules, self.zones.project, self.files.cwd, self.env, self.look)

    def gate(self, mode: Mode, attended: bool, allow_list: AllowList, **more: Any) -> Gate:
        return Gate(
            self.zones,
            mode,
            attended,
            allow_list,
            self.env,
            look=self.look,
            permissions=self.permissions,
            **more,
        )


def open_workspace(
    knowledge: Knowledge,
    local_shell: Shell | None,
    sandbox: "Connection | None",
    logs: Path,
    also_config: Sequence[Path] = (),
) -> Workspace:
    """Open the local or the remote workspace. With no `local_shell`, neither has commands."""
    settings = knowledge.settings
    zones, files = Zones.of(settings, also_config), LocalFiles(settings.project.user_cwd)
    root = settings.project.root  # at home, a search for .env files would enter every other project
    mask = Masker(settings, None if settings.paths.home.is_relative_to(root) else root, *settings.added_dirs)
    if sandbox is None:
        facts = prompt.local_machine(settings, has_shell=local_shell is not None)
        is_repository = settings.project.project_root is not None
        return Workspace(
            files,
            local_shell,
            facts,
            zones,
            settings.launch_env,
            mask,
            logs,
            is_repository,
            rules=settings.permissions,
        )
    from benthic.remote.workspace import describe_sandbox

    routed = RoutedFiles(sandbox.files, [*knowledge.local_folders(), logs.resolve()], files)
    there = sandbox.facts
    zones = zones.in_sandbox(there.git_root or there.cwd, there.home, routed.local_folders)
    shell = sandbox.shell() if local_shell else None
    return Workspace(
        routed,
        shell,
        describe_sandbox(sandbox, knowledge),
        zones,
        there.env,
        mask,
        logs,
        bool(there.git_root),
        sandbox.look,
        settings.permissions,
    )


@frozen
class GateJudge:
    """Judges our own tools by the gate. The author of a program vouches for the ones that they pass in."""

    gate: Gate

    @property
    def attended(self) -> bool:
        return self.gate.attended

    def judge(self, call: ToolCall, action: Action | None) -> Verdict:
        return self.gate.judge(action) if action else ALLOW


def workspace_tools(
    workspace: Workspace,
    knowledge: Knowledge,
    *,
    web: bool = True,
    confinement: ConfinedCommands | None = None,
    search_threads: ThreadSearch | None = None,
    jobs: Jobs | None = None,
) -> list[Tool[Any]]:
    """The tools that subagents have too."""
    settings, tools = knowledge.settings, file_tools(workspace.files, workspace.permissions.hides)
    tools.append(ApplyPatch(workspace.files))
    if workspace.shell:
        execute, *for_jobs = shell_tools(workspace.shell, workspace.files.cwd, confinement, jobs)
        tools += [AcceptsPatches(execute, workspace.files), *for_jobs]
    if web:
        tools += web_tools(settings.variable("TAVILY_API_KEY"), settings.variable("TAVILY_API_URL"))
    return with_knowledge(tools, knowledge, search_threads, workspace.zones.is_local)


@frozen
class CodingAgent:
    """What the lead and its subagents share."""

    workspace: Workspace
    knowledge: Knowledge
    gate: Gate
    hooks: Hooks
    emitter: Emitter
    interrupts: bool = False
    resumable: bool = False
    authored_tools: Sequence[AuthoredTool] = ()
    mcp_prompt: str = ""
    remind_to_check: bool | None = None  # None: as in config.toml

    def lead(
        self,
        model: BaseChatModel,
        shared_tools: Callable[[Collection[str]], Iterable[Tool[Any]]],
        *,
        interactive: bool,
        can_ask_user: bool,
        system_prompt: str | None = None,
        async_subagents: Sequence[Mapping[str, Any]] | None = None,
        **graph_options: Any,
    ) -> Agent:
        """Build the lead agent. `shared_tools` is given the names that the lead's own tools take."""
        settings, shared = self.knowledge.settings, list[Tool[Any]]()
        subagents = [
            Subagent(GENERAL_PURPOSE, "has your tools", partial(self._subagent, model, shared, None))
        ]
        for defined in self.knowledge.offered_subagents():
            subagents.append(
                Subagent(defined.name, defined.description, partial(self._subagent, model, shared, defined))
            )
        own = lead_tools(
            subagents, choose_async_subagents(settings.config, async_subagents), settings.variables
        )
        own += [AskUser()] if can_ask_user else []
        shared += shared_tools({*ALIASES, *(tool.name for tool in own)})
        if system_prompt is None:
            text = self._prompt(
                prompt.instructions(prompt.INTERACTIVE if interactive else prompt.HEADLESS), is_lead=True
            )
        else:
            text = prompt.StoredPrompt(system_prompt, self._knowledge_facts)
        return self._agent(model, [*shared, *own], text, graph_options)

    def _subagent(
        self, model: BaseChatModel, tools: Sequence[Tool[Any]], defined: Definition | None
    ) -> Graph:
        """Build a subagent's graph. With no checkpointer of its own, it saves its steps in the lead's."""
        if defined:
            model, tools = equip(defined, model, tools, self.knowledge.settings)
        text = f"{defined.body()}\n\n{prompt.SUBAGENT}" if defined else prompt.instructions(prompt.SUBAGENT)
        return build_graph(self._agent(model, tools, self._prompt(text, is_lead=False), {}))

    def _agent(
        self,
        model: BaseChatModel,
        tools: Sequence[Tool[Any]],
        text: prompt.StoredPrompt,
        graph_options: Mapping[str, Any],
    ) -> Agent:
        settings, gate = self.knowledge.settings, self.gate
        reminds = self.remind_to_check
        if reminds is None:
            reminds = settings.config.table("checks").get("remind", bool) is not False
        may_run_commands = self.workspace.shell and (
            gate.mode is not Mode.HEADLESS or gate.allow_list != AllowList()
        )
        # A patch would go around an author's own tools for editing.
        has_own_edits = {"edit_file", "write_file"} & set(map(name_of, self.authored_tools))
        if has_own_edits or not _TRAINED_ON_PATCHES.search(plain_name(model_name(model))):
            tools = [tool for tool in tools if tool.name != ApplyPatch.name]
        toolbox = Toolbox(
            tools, self.authored_tools, self.workspace.mask, accepts_images=accepts_images(model)
        )
        return Agent(
            AgentSpec(
                model,
                toolbox,
                GateJudge(gate),
                text,
                self.emitter,
                self.interrupts,
                self.resumable,
                self.hooks,
                max_retries=settings.max_retries,
                remind_to_check=reminds and bool(may_run_commands),
                clears=clears_context(settings),
                graph_options=graph_options,
            )
        )

    def _prompt(self, instructions: str, *, is_lead: bool) -> prompt.StoredPrompt:
        workspace, gate = self.workspace, self.gate

        def read_facts() -> dict[str, str]:
            has_shell = workspace.shell is not None
            facts = {
                "Environment": prompt.environment(
                    workspace.facts, self.knowledge.settings, gate, has_shell=has_shell
                )
            }
            if is_lead and gate.mode is Mode.PLAN:
                facts["Plan mode"] = prompt.plan_mode()
            return facts | self._knowledge_facts()

        def initial_facts() -> str:
            files, shell = workspace.files, workspace.shell if workspace.is_repository else None
            git = workspace.mask(prompt.git_state(shell, files.cwd, workspace.logs)) if shell else ""
            return f"{git}\n{prompt.folder_listing(files)}".strip()

        return prompt.StoredPrompt(instructions, read_facts, initial_facts)

    def _knowledge_facts(self) -> dict[str, str]:
        return self.knowledge.sections() | ({"MCP servers": self.mcp_prompt} if self.mcp_prompt else {})
