"""A sandbox with our helper running in it."""

import atexit
import secrets
import threading
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from benthic.base.errors import BenthicError
from benthic.base.text import one_line
from benthic.remote.channel import Channel
from benthic.remote.files import RemoteFiles
from benthic.remote.sandbox import Sandbox
from benthic.remote.setup_script import SetupScript
from benthic.remote.shell import RemoteShell

SETUP_SECONDS = 3600
_SHAPE = ("id", "execute", "upload_files", "download_files")
_SHOWN_SETUP_LINES = 20


@dataclass(frozen=True)
class MachineFacts:
    cwd: str
    home: str
    git_root: str | None
    system: str
    programs: Sequence[str]
    hides_values: bool
    env: Mapping[str, str] = field(repr=False)


class Connection:
    def __init__(self, sandbox: Sandbox, kind: str | None = None, folder: str | None = None) -> None:
        if missing := [name for name in _SHAPE if not hasattr(sandbox, name)]:
            raise BenthicError(f"`sandbox` has no {', '.join(missing)}. It needs {', '.join(_SHAPE)}.")
        self.id, self.kind = str(sandbox.id), kind
        self._settings: dict[str, Any] = {"folder": folder, "cwd": None, "hidden": {}}
        self.channel = Channel(sandbox, lambda: self._settings)
        self._adopt(self.channel.greeting)

    @classmethod
    def borrow(cls, sandbox: Sandbox, kind: str | None) -> "Connection":
        """For a caller's own sandbox. Our helper and its jobs end when the program does."""
        connection = cls(sandbox, kind)
        atexit.register(connection.close)
        return connection

    def shell(self) -> RemoteShell:
        """A shell with jobs of its own."""
        return RemoteShell(self.channel)

    def look(self, questions: list[tuple[str, str]], most_names: int) -> list[Any]:
        return list(self.channel.call("look", questions=questions, most_names=most_names).value)

    def store(self, folder: str, files: Mapping[str, tuple[int, bytes]]) -> str:
        """Put files, each with its mode, in a private folder of the sandbox, and return its path."""
        root = f"{self.channel.folder}/{folder}"
        listed = [(f"{root}/{name}", mode, len(content)) for name, (mode, content) in files.items()]
        data = b"".join(content for _, content in files.values())
        self.channel.call("store", files=listed, data=data, private=True)
        return root

    def run_setup(self, script: SetupScript) -> None:
        self._settings["hidden"] = dict(script.values)
        self._configure()
        name = secrets.token_hex(8)
        path = self.store(name, {"setup": (0o700, script.text.encode(errors="surrogateescape"))}) + "/setup"
        # The shell stays open, so that a server which the script starts goes on.
        result = RemoteShell(self.channel, script.values).run(
            script.command(path),
            cwd=self.facts.cwd,
            log_dir=Path(),
            timeout=SETUP_SECONDS,
            cancelled=threading.Event(),
            on_output=lambda text: None,
        )
        if result.exit_code != 0:
            ending = f"exited with {result.exit_code}" if result.status == "exited" else "ran too long"
            lines = [one_line(line, 300) for line in result.output.text.splitlines()[-_SHOWN_SETUP_LINES:]]
            raise BenthicError("\n".join([f"The setup script {script.path} {ending}.", *lines]))
        self._settings["cwd"] = None  # its ~/.bashrc may lead elsewhere
        self._configure()

    def close(self) -> None:
        self.channel.close()

    def _configure(self) -> None:
        self._adopt(self.channel.call("configure", private=True, **self._settings).value)

    def _adopt(self, facts: dict[str, Any]) -> None:
        self.facts = MachineFacts(**facts)
        self._settings["cwd"] = self.facts.cwd
        self.files = RemoteFiles(self.channel, self.facts.cwd)
