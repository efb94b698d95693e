"""One sandbox that this process is connected to."""

import time
from collections.abc import Mapping

from benthic.remote.connection import Connection
from benthic.remote.sandbox import VendorSandbox
from benthic.remote.transport import SandboxFailed
from benthic.tools.shell_tools import shell_tools

SKILLS_COPY = "~/.skills"
_CHECK_SECONDS = 30


class Box:
    def __init__(self, vendor: str, sandbox: VendorSandbox) -> None:
        self.vendor, self.sandbox = vendor, sandbox
        self.connection = Connection(sandbox, vendor, sandbox.folder)
        self._checked = time.monotonic()

    def equip(self, context: Mapping[str, str]) -> None:
        """After any setup, which may move the working folder."""
        self.files = self.connection.files
        self.tools = {tool.name: tool for tool in shell_tools(self.connection.shell(), self.files.cwd)}
        for path, text in context.items():
            if path.startswith("/skills/") and not path.lower().endswith("/skill.md"):
                self._copy(SKILLS_COPY + path.removeprefix("/skills"), text.encode())

    def responds(self) -> bool:
        if time.monotonic() - self._checked > _CHECK_SECONDS:
            try:
                self.connection.channel.call("ping")
            except SandboxFailed:
                return False
            self._checked = time.monotonic()
        return True

    def _copy(self, path: str, data: bytes) -> None:
        self.files.update(self.files.resolve(path), lambda before: data)
