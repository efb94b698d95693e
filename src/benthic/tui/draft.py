"""The message being written, what was typed before it, and handing it to the user's editor."""

import asyncio
import hashlib
import re
import shlex
import tempfile
from collections.abc import Callable, Iterable, Mapping
from pathlib import Path

from prompt_toolkit.application import in_terminal
from prompt_toolkit.buffer import Buffer
from prompt_toolkit.document import Document
from prompt_toolkit.history import History

from benthic.base.errors import BenthicError
from benthic.base.text import counted
from benthic.settings.paths import JsonStore, ProjectContext, UserPaths
from benthic.tui.images import LABEL, command_start

_MAX_SHOWN_LINES = 10
_MAX_SHOWN_CHARS = 2000
_STAND_IN = re.compile(r"\[Paste \d+: [\d,]+ lines?\]")
MAX_ENTRIES = 500
MAX_STORED_CHARS = 10_000


class Draft:
    def __init__(self, history: History) -> None:
        self.buffer = Buffer(history=history, multiline=True)
        self._pastes: dict[str, str] = {}

    @property
    def text(self) -> str:
        """The draft's text, with each large paste in place of its stand-in."""
        return _STAND_IN.sub(lambda match: self._pastes.get(match[0], match[0]), self.buffer.text)

    def paste(self, text: str) -> None:
        self.buffer.insert_text(self._shown(text.replace("\r\n", "\n").replace("\r", "\n")))

    def stand_in_at(self, offset: int) -> re.Match[str] | None:
        """The one that holds the character this far from the cursor."""
        position = self.buffer.cursor_position + offset
        found = [each for each in _STAND_IN.finditer(self.buffer.text) if each[0] in self._pastes]
        found += LABEL.finditer(self.buffer.text)
        return next((each for each in found if each.start() <= position < each.end()), None)

    def delete_stand_in(self, offset: int) -> None:
        """Whole, since what was left of it would be sent in place of the paste."""
        if found := self.stand_in_at(offset):
            self.buffer.document = Document(
                found.string[: found.start()] + found.string[found.end() :], found.start()
            )

    def replace(self, text: str) -> None:
        self.buffer.document = Document(text)

    def restore(self, text: str) -> None:
        if text:
            self.replace("\n".join(filter(None, [self._shown(text), self.buffer.text])))

    def take(self) -> str:
        """Empty the draft, leaving its text in the history."""
        text = self.text
        start, folded = command_start(text), _STAND_IN.search(self.buffer.text)
        if start is not None and folded and folded.start() <= start:
            text = f" {text}"  # what is out of sight must not run as a command
        if text.strip() and self.buffer.history.get_strings()[-1:] != [text]:
            self.buffer.history.append_string(text)
        self.buffer.reset()
        self.buffer.on_text_changed.fire()
        return text

    def _shown(self, text: str) -> str:
        lines = text.removesuffix("\n").count("\n") + 1
        if lines <= _MAX_SHOWN_LINES and len(text) <= _MAX_SHOWN_CHARS:
            return text
        stand_in = f"[Paste {len(self._pastes) + 1}: {counted(lines, 'line')}]"
        self._pastes[stand_in] = text
        return stand_in


class PromptHistory(History):
    """A store that can't be used costs the history, never the message."""

    def __init__(self, paths: UserPaths, project: ProjectContext, warn: Callable[[str], None]) -> None:
        super().__init__()
        name = hashlib.sha256(bytes(project.root)).hexdigest()[:16]
        self._store = JsonStore(paths, f"history/{name}.json")
        self._warn = warn
        self._usable = True

    def load_history_strings(self) -> Iterable[str]:
        try:
            return list(self._store.read().get("typed", []))[::-1]
        except (BenthicError, OSError) as error:
            self._give_up(error)
            return []

    def store_string(self, string: str) -> None:
        if not self._usable or len(string) > MAX_STORED_CHARS:
            return
        try:
            with self._store.update() as entries:
                others = [text for text in entries.get("typed", []) if text != string]
                entries["typed"] = [*others, string][-MAX_ENTRIES:]
        except (BenthicError, OSError) as error:
            self._give_up(error)

    def _give_up(self, error: Exception) -> None:
        self._usable = False
        self._warn(f"What you type is not being saved to the history: {error}")


async def edit_file(path: Path, env: Mapping[str, str]) -> None:
    editor = env.get("VISUAL", "").strip() or env.get("EDITOR", "").strip() or "vi"
    async with in_terminal():
        # As for git, the variable is a shell command, and may hold options.
        process = await asyncio.create_subprocess_shell(f"{editor} {shlex.quote(str(path))}", env=env)
        code = await process.wait()
    if code:
        raise BenthicError(f"The editor ({editor}) ended with code {code}. Set EDITOR to choose another.")


async def edit_text(text: str, env: Mapping[str, str]) -> str:
    with tempfile.TemporaryDirectory(prefix="benthic-") as folder:
        file = Path(folder, "message.md")
        file.write_text(text, encoding="utf-8", errors="replace")
        await edit_file(file, env)
        return file.read_text(encoding="utf-8-sig", errors="replace").rstrip("\n")
