"""All that a session's agent works with: the gate, a workspace, knowledge and MCP servers."""

import threading
from collections.abc import Callable
from contextlib import ExitStack, closing
from pathlib import Path
from typing import Any

from langchain_core.language_models import BaseChatModel
from langgraph.checkpoint.base import BaseCheckpointSaver

from benthic.agent.factory import Agent, Blueprint, build_agent
from benthic.agent.tracing import build_tracer, keep_idle_tracing_inline
from benthic.base.errors import BenthicError
from benthic.confine.mode import Confinement
from benthic.knowledge.knowledge import Knowledge
from benthic.mcp.offer import McpOffer
from benthic.mcp.pool import McpPool
from benthic.policy.gate import Gate
from benthic.policy.hooks import Hooks
from benthic.policy.modes import Mode
from benthic.policy.zones import Zones
from benthic.session.launch import Launch
from benthic.tools.memory_search import ThreadSearch
from benthic.undo.session import SessionUndo
from benthic.workspace.files import Files
from benthic.workspace.local_files import LocalFiles
from benthic.workspace.local_shell import LocalShell
from benthic.workspace.shell import Shell


class Equipment:
    """What must be shut down goes on `resources`."""

    def __init__(
        self,
        launch: Launch,
        thread_id: str,
        logs: Path,
        resources: ExitStack,
        notify: Callable[[str], None],
        *,
        attended: bool,
    ) -> None:
        self._settings = settings = launch.settings
        self._notify = notify
        self._web_tools = launch.web_tools
        self._mcp_offer: McpOffer | None = None
        self._tracer = build_tracer(launch.tracing) if launch.tracing else None
        if self._tracer:
            resources.callback(self._tracer.client.flush, timeout=10)
        else:
            keep_idle_tracing_inline()
        self.knowledge = Knowledge(settings)
        for notice in self.knowledge.start():
            notify(notice)
        also_config = [launch.mcp.named_file] if launch.mcp.named_file else []
        zones = Zones.of(settings, also_config)
        self.gate = Gate(zones, launch.mode, attended, launch.allow_list, settings.launch_env)
        self.files: Files = LocalFiles(settings.project.user_cwd)
        local_shell = resources.enter_context(closing(LocalShell(settings.launch_env)))
        self.shell: Shell = local_shell
        self._machine: list[str] | None = None
        self.is_remote = launch.sandbox is not None
        if launch.sandbox:
            from benthic.agent.remote import RemoteWorkspace

            remote = RemoteWorkspace(launch.sandbox, self.knowledge, [logs])
            self.gate, self.files, self._machine = remote.guarded_by(self.gate), remote.files, remote.machine
            self.shell = resources.enter_context(closing(remote.shell))
        confinement = Confinement(
            local_shell, settings, self.gate, also_config, resumed=launch.thread is not None
        )
        self.confinement = resources.enter_context(closing(confinement))
        self.set_mode(launch.mode)
        undo = SessionUndo(settings, thread_id, self.shell, remote=self.is_remote)
        self.undo = resources.enter_context(closing(undo))
        self._hooks = Hooks(settings, self.undo.running_hook)
        if attended and not self.is_remote:
            self.undo.warm()
        self.mcp = resources.enter_context(closing(McpPool(launch.mcp, settings.paths)))

    def set_mode(self, mode: Mode) -> None:
        if mode is Mode.CONFINED and self.is_remote:
            raise BenthicError("Confined mode is for this machine, and commands now run in a remote sandbox.")
        self.confinement.prepare_for(mode)
        self.gate.mode = mode
        if notice := self.confinement.take_notice():
            self._notify(notice)

    @property
    def awaits_mcp(self) -> bool:
        return bool(self.mcp.servers) and self._mcp_offer is None

    def settle_mcp(self, stopped: threading.Event) -> list[str]:
        """Wait briefly for servers, fix the tools to offer, and return what the user should hear."""
        self._mcp_offer = McpOffer(self.mcp, stopped)
        return list(self._mcp_offer.notices)

    def build(
        self, model: BaseChatModel, saver: BaseCheckpointSaver[Any], search_threads: ThreadSearch
    ) -> Agent:
        offer = self._mcp_offer
        blueprint = Blueprint(
            self._settings,
            model,
            self.gate,
            self.files,
            self.shell,
            self.knowledge,
            interactive=self.gate.attended,
            can_ask_user=self.gate.attended,
            web_tools=self._web_tools,
            confined_shell=self.confinement.shell,
            wrap_tool=self.undo.wrap,
            hooks=self._hooks,
            machine=self._machine,
            search_threads=search_threads,
            mcp_tools=offer.tools if offer else None,
            mcp_prompt=offer.prompt if offer else "",
            checkpointer=saver,
            tracer=self._tracer,
        )
        return build_agent(blueprint)
