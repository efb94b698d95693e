"""A stand-in for a sandbox: real processes with a home and folders of their own, and a vendor's limits."""

import os
import signal
import subprocess
import sys
import tempfile
from contextlib import closing, contextmanager, suppress
from dataclasses import replace
from pathlib import Path
from types import SimpleNamespace

from benthic.remote.connection import Connection
from benthic.settings.load import load_settings
from benthic.settings.paths import ProjectContext
from benthic.tools.base import CallContext
from benthic.tools.file_tools import file_tools
from benthic.tools.shell_tools import shell_tools

MAX_COMMAND = 20_000
MAX_OUTPUT = 30_000


class Machine:
    """Shaped like `SandboxBackendProtocol`, and shares no class with the product."""

    id = "machine-1"

    def __init__(self, root, python=sys.executable):
        self.root = root.resolve()
        self.home, self.cwd, self.tmp, self.bin = (self.root / x for x in ("home", "work", "tmp dir", "bin"))
        for folder in (self.home, self.cwd, self.tmp, self.bin):
            folder.mkdir(parents=True, exist_ok=True)
        (self.bin / "python3").symlink_to(python)
        self.env = {"HOME": str(self.home), "TMPDIR": str(self.tmp), "PATH": f"{self.bin}:/usr/bin:/bin"}
        self.commands = []
        self.trips = self.bytes_out = 0

    def execute(self, command, *, timeout=None):
        assert len(command) <= MAX_COMMAND
        self.commands.append(command)
        with subprocess.Popen(
            ["/bin/sh", "-c", f"echo Welcome; {command}"],
            cwd=self.cwd,
            env=self.env,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            start_new_session=True,
        ) as process:
            output = process.stdout.read().decode(errors="replace")
            with suppress(ProcessLookupError, PermissionError):  # some vendors end what a command leaves
                os.killpg(process.pid, signal.SIGTERM)
        self._count(len(output))
        return SimpleNamespace(output=output[:MAX_OUTPUT], exit_code=process.returncode)

    def upload_files(self, files):
        self._count(0)
        return [_attempt(Path(path).write_bytes, content) for path, content in files]

    def download_files(self, paths):
        results = [_attempt(Path(path).read_bytes) for path in paths]
        self._count(sum(len(result.content or b"") for result in results))
        return results

    def helpers(self):
        """The process ids of the helpers that run on this machine."""
        listing = subprocess.run(["ps", "-Awwo", "pid=,args="], capture_output=True, text=True).stdout
        lines = [line for line in listing.splitlines() if str(self.tmp) in line and "m.launch" in line]
        return [int(line.split()[0]) for line in lines]

    def power_off(self):
        for pid in self.helpers():
            with suppress(ProcessLookupError):
                os.kill(pid, signal.SIGKILL)

    def _count(self, size):
        self.trips += 1
        self.bytes_out += size


def _attempt(function, *arguments):
    try:
        return SimpleNamespace(content=function(*arguments), error=None)
    except OSError as error:
        return SimpleNamespace(content=None, error=error.strerror)


@contextmanager
def connected(machine):
    with closing(Connection(machine, "test")) as connection:
        yield connection


def settings_for(project, **env):
    env = {"HOME": os.environ["HOME"], "PATH": os.environ["PATH"], **env}
    return load_settings(ProjectContext.from_user_cwd(project), launch_env=env)


class Tools:
    """The file and shell tools of one conversation. Call one by name to get its result."""

    def __init__(self, files, shell, confinement=None, jobs=None):
        self.files, self.shell, self.confinement = files, shell, confinement
        tools = [*file_tools(files), *shell_tools(shell, files.cwd, confinement, jobs)]
        self._tools = {tool.name: tool for tool in tools}
        self._notes = {}
        self._logs = Path(tempfile.mkdtemp(dir=os.environ["HOME"]))

    def action(self, name, **arguments):
        tool = self._tools[name]
        return tool.action(tool.arguments(**arguments), CallContext(self._logs, recall=self._notes.get))

    def call(self, name, within=None, **arguments):
        tool, action = self._tools[name], self.action(name, **arguments)
        whole = CallContext(self._logs, True, recall=self._notes.get, action=action)
        result = tool.run(tool.arguments(**arguments), replace(whole, **within or {}))
        self._notes.update(result.notes)
        return result

    def text(self, name, **arguments):
        return self.call(name, **arguments).text

    def run(self, command, **arguments):
        return self.text("execute", command=command, **arguments)

    def read(self, path, **arguments):
        return self.text("read_file", file_path=str(path), **arguments)

    def write(self, path, content):
        return self.text("write_file", file_path=str(path), content=content)

    def edit(self, path, old, new):
        return self.text("edit_file", file_path=str(path), old_string=old, new_string=new)
