"""A sandbox with our helper running in it, and the script that sets it up."""

import atexit
import os
import posixpath
import re
import secrets
import shlex
import threading
from collections.abc import Mapping, Sequence
from dataclasses import field
from pathlib import Path
from typing import Any

from benthic.base.errors import BenthicError
from benthic.base.frozen import frozen
from benthic.base.text import one_line
from benthic.remote.async_only import EitherWay
from benthic.remote.channel import Channel
from benthic.remote.clients import RemoteFiles, RemoteShell
from benthic.remote.sandbox import AsyncSandbox, Sandbox

MAX_SCRIPT_BYTES = 1_000_000
_REFERENCE = re.compile(r"\$\{?([A-Za-z_]\w*)", re.ASCII)
_BRACED = re.compile(r"\$\{([A-Za-z_]\w*)\}", re.ASCII)
_HERE_DOCUMENT = re.compile(r"""(?<!<)<<(-?)\s*(?:'([^']+)'|"([^"]+)"|\\(\w+)|([A-Za-z_]\w*))""")
_FOR_A_SHELL = re.compile(r"(bash|zsh|env)rc\b|profile\b|\.zshenv\b|\b(ba|z)?sh\b")
# These describe a machine, so the sandbox's own values are meant.
_MACHINE = re.compile(
    r"HOME|\w*PATH|(OLD)?PWD|USER|LOGNAME|E?UID|SHELL|SHLVL|HOST(NAME)?|TMPDIR|TERM|LANG|LC_\w+|XDG_\w+|PS\d|_"
)
SETUP_SECONDS = 3600
_SHOWN_SETUP_LINES = 20


@frozen
class SetupScript:
    path: Path
    text: str = field(repr=False)
    values: Mapping[str, str] = field(repr=False)

    def command(self, stored: str) -> str:
        """Runs the copy at `stored` and removes it."""
        first_line = self.text.partition("\n")[0]
        program = first_line[2:].split() if first_line.startswith("#!") else ["bash"]
        return f"{shlex.join([*program, stored])}; status=$?; rm -f {shlex.quote(stored)}; exit $status"


def load_setup_script(path: Path, available: Mapping[str, str]) -> SetupScript:
    try:
        with path.open("rb") as file:
            content = file.read(MAX_SCRIPT_BYTES + 1)
    except OSError as error:
        raise BenthicError(f"Can't read the setup script {path}: {error.strerror}.") from None
    if len(content) > MAX_SCRIPT_BYTES or b"\0" in content:
        raise BenthicError(f"The setup script {path} must be UTF-8 text of at most 1 MB.")
    lines = content.decode("utf-8-sig", "surrogateescape").replace("\r\n", "\n").split("\n")
    code = "\n".join(line for line in lines if not line.lstrip().startswith("#"))
    values = {
        name: available[name]
        for name in _REFERENCE.findall(code)
        if name in available and not _describes_this_machine(name, available[name])
    }
    return SetupScript(path, "\n".join(_fill_here_documents(lines, values)), values)


def _describes_this_machine(name: str, value: str) -> bool:
    return bool(_MACHINE.fullmatch(name)) or (value.startswith("/") and os.path.isdir(value))


def _fill_here_documents(lines: list[str], values: Mapping[str, str]) -> list[str]:
    filled = []
    remaining = iter(lines)
    for line in remaining:
        filled.append(line)
        if not line.lstrip().startswith("#"):
            for opening in _HERE_DOCUMENT.finditer(line):
                strips_tabs, *quoted, plain = opening.groups()
                delimiter = plain or next(filter(None, quoted))
                for body in remaining:
                    is_end = (body.lstrip("\t") if strips_tabs else body) == delimiter
                    if not is_end and not plain:
                        for_shell = bool(_FOR_A_SHELL.search(line)) or body.lstrip().startswith("export ")
                        body = _fill(body, values, for_shell, delimiter)
                    filled.append(body)
                    if is_end:
                        break
    return filled


def _fill(line: str, values: Mapping[str, str], for_shell: bool, delimiter: str) -> str:
    def value_of(reference: re.Match[str]) -> str:
        value = values.get(reference[1])
        if value is None:
            return reference[0]
        if delimiter in map(str.strip, value.split("\n")):
            raise BenthicError(
                f"A line of {reference[1]} would end the setup script's here-document. Change its delimiter."
            )
        return _escaped(value, _open_quote(line[: reference.start()])) if for_shell else value

    return _BRACED.sub(value_of, line)


def _open_quote(start: str) -> str:
    closed = re.match(r"""(?:[^'"\\]|\\.|'[^']*'|"(?:[^"\\]|\\.)*+")*+""", start)
    return start[closed.end() if closed else 0 :][:1]


def _escaped(value: str, quote: str) -> str:
    if quote == '"':
        return re.sub(r'[\\"$`]', r"\\\g<0>", value)
    inside = value.replace("'", r"'\''")
    return inside if quote == "'" or shlex.quote(value) == value else f"'{inside}'"


@frozen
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
        self.id, self.kind = str(sandbox.id), kind
        self._settings: dict[str, Any] = {"folder": folder, "cwd": None, "hidden": {}}
        self.channel = Channel(sandbox, lambda: self._settings)
        self._adopt(self.channel.greeting)

    @classmethod
    def borrow(cls, sandbox: Sandbox | AsyncSandbox, kind: str | None) -> "Connection":
        """Connect to a caller's own sandbox. Our helper and its jobs end when the program does."""
        connection = cls(EitherWay(sandbox), kind)
        atexit.register(connection.close)
        return connection

    def shell(self) -> RemoteShell:
        """A shell with jobs of its own."""
        return RemoteShell(self.channel)

    def look(self, questions: list[tuple[str, str]], most_names: int) -> list[Any]:
        return list(self.channel.call("look", questions=questions, most_names=most_names).value)

    def store(self, folder: str, files: Mapping[str, tuple[int, bytes]]) -> str:
        """Put files, each with its mode, in a folder, and return its path. A relative one is private."""
        root = posixpath.join(self.channel.folder, folder)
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
