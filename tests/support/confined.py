"""Drives the shell tools in the real sandbox."""

import os
import shutil
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import pytest

from benthic.confine.shell import ConfinedShell, Confinement
from benthic.policy.gate import Gate
from benthic.policy.modes import Mode
from benthic.policy.shell.allow_list import AllowList
from benthic.policy.zones import Zones
from benthic.settings.load import load_settings
from benthic.settings.paths import ProjectContext
from benthic.tools.base import CallContext
from benthic.tools.shell_tools import shell_tools
from benthic.workspace.local_shell import LocalShell

needs_bubblewrap = pytest.mark.skipif(not shutil.which("bwrap"), reason="bubblewrap is not installed")


class Confined:
    def __init__(self, project, **env):
        path = os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]])
        env = {"HOME": os.environ["HOME"], "PATH": path, **env}
        settings = load_settings(ProjectContext.from_user_cwd(project), launch_env=env)
        self.plain = LocalShell(env)
        self.shell = ConfinedShell(self.plain, settings)
        self.gate = Gate(
            Zones.of(settings),
            Mode.CONFINED,
            True,
            AllowList.parse([]),
            env,
            kept_from_commands=self.shell.protects,
        )
        self.confinement = Confinement(self.shell, self.gate, has_hooks=bool(settings.hooks), resumed=False)
        self.tools = {tool.name: tool for tool in shell_tools(self.plain, str(project), self.confinement)}
        self.notes = {}
        self.context = CallContext(settings.paths.make_state() / "logs", recall=self.notes.get)

    def prepare(self, name, **arguments):
        """The action, and a function that runs it."""
        tool = self.tools[name]
        args = tool.arguments(**arguments)
        action = tool.action(args, self.context)
        if name == "execute" and "needs" not in arguments and self.gate.judge(action).outcome != "allow":
            action = replace(action, access=frozenset())  # as when nobody is there to grant it

        def run():
            result = tool.run(args, replace(self.context, action=action))
            self.notes.update(result.notes)
            return result

        return action, run

    def call(self, name, **arguments):
        return self.prepare(name, **arguments)[1]()

    def run(self, command, **arguments):
        action, run = self.prepare("execute", command=command, **arguments)
        assert action.confined != ("outside_sandbox" in arguments), self.confinement.take_notice()
        return run()

    def ok(self, command, **arguments):
        result = self.run(command, **arguments)
        assert not result.failed, result.text
        return result.text.removesuffix("\n[Exit code 0.]").removesuffix("(no output)")

    def fails(self, command):
        result = self.run(command)
        assert result.failed and "bwrap:" not in result.text, result.text
        return result.text


def git(folder, *args):
    argv = ["git", "-c", "user.name=Test", "-c", "user.email=test@example.com", *args]
    return subprocess.run(argv, cwd=folder, check=True, capture_output=True, text=True).stdout


def commit_all(folder):
    git(folder, "init", "-q")
    git(folder, "add", "-A")
    git(folder, "commit", "-q", "--allow-empty", "-m", "Start")
