"""Opens all that a session's agent works with: its knowledge, workspace, gate, undo and servers."""

from collections.abc import Callable
from contextlib import ExitStack, closing
from pathlib import Path

from benthic.agent.coding import CodingAgent, open_workspace
from benthic.agent.tracing import build_tracer, keep_idle_tracing_inline
from benthic.confine.shell import ConfinedShell, Confinement
from benthic.knowledge.knowledge import Knowledge
from benthic.lsp.servers import LanguageServers
from benthic.mcp.pool import McpPool
from benthic.policy.hooks import Hooks
from benthic.policy.saved import SavedRules
from benthic.session.jobs import SessionJobs
from benthic.session.launch import Launch
from benthic.undo.session import SessionUndo
from benthic.workspace.local_shell import LocalShell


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
        settings, remote = launch.settings, launch.sandbox is not None
        self.tracer = build_tracer(launch.tracing) if launch.tracing else None
        if self.tracer:
            resources.callback(self.tracer.client.flush, timeout=10)
        else:
            keep_idle_tracing_inline()
        self.knowledge = Knowledge(settings)
        for notice in self.knowledge.start(launch.model.spec):
            notify(notice)

        also_config = [launch.mcp.named_file] if launch.mcp.named_file else []
        local = resources.enter_context(closing(LocalShell(settings.launch_env)))
        workspace = open_workspace(self.knowledge, local, launch.sandbox, logs, also_config)
        self.files, self.shell = workspace.files, workspace.shell or local
        if remote:
            resources.callback(self.shell.close)
        confined = resources.enter_context(closing(ConfinedShell(local, settings, also_config)))
        self.jobs = SessionJobs(self.shell, None if remote else confined, workspace.mask, notify)
        resources.callback(self.jobs.close)
        self.rules = SavedRules(settings.paths, settings.project.root)
        saved = self.rules.load() if attended else frozenset()
        self.gate = workspace.gate(
            launch.mode, attended, launch.allow_list, saved_rules=saved, kept_from_commands=confined.protects
        )
        self.confinement = Confinement(
            confined, self.gate, has_hooks=bool(settings.hooks), resumed=launch.thread is not None
        )

        undo = SessionUndo(settings, thread_id, self.shell, self.gate, remote=remote)
        self.undo = resources.enter_context(closing(undo))
        self.mcp = resources.enter_context(closing(McpPool(launch.mcp, settings.paths)))
        self.languages = resources.enter_context(closing(LanguageServers(settings, remote=remote)))
        hooks = Hooks(settings, self.gate, self.undo.running_hook)
        self.coding = CodingAgent(
            workspace, self.knowledge, self.gate, hooks, lambda write, event: write(event)
        )
