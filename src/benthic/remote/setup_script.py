"""Reads a setup script and works out which of the user's values it names.

The values reach it as environment variables, so bash does the quoting. Only in a quoted here-document,
where bash expands nothing, is `${NAME}` filled in by us.
"""

import os
import re
import shlex
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path

from benthic.base.errors import BenthicError

MAX_SCRIPT_BYTES = 1_000_000
_REFERENCE = re.compile(r"\$\{?([A-Za-z_]\w*)", re.ASCII)
_BRACED = re.compile(r"\$\{([A-Za-z_]\w*)\}", re.ASCII)
_HERE_DOCUMENT = re.compile(r"""(?<!<)<<(-?)\s*(?:'([^']+)'|"([^"]+)"|\\(\w+)|([A-Za-z_]\w*))""")
_FOR_A_SHELL = re.compile(r"(bash|zsh|env)rc\b|profile\b|\.zshenv\b|\b(ba|z)?sh\b")
# These describe a machine, so the sandbox's own values are meant.
_MACHINE = re.compile(
    r"HOME|\w*PATH|(OLD)?PWD|USER|LOGNAME|E?UID|SHELL|SHLVL|HOST(NAME)?|TMPDIR|TERM|LANG|LC_\w+|XDG_\w+|PS\d|_"
)


@dataclass(frozen=True)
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
        for opening in () if line.lstrip().startswith("#") else _HERE_DOCUMENT.finditer(line):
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
