"""Hands the model a subfolder's AGENTS.md with the result of its first call there."""

import threading
from collections import deque
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

from benthic.knowledge import instructions
from benthic.knowledge.texts import real
from benthic.policy.actions import Read, RunCommand, Write
from benthic.settings.load import Settings
from benthic.tools.base import CallContext, Note, Tool, ToolResult, WrappedTool

_REMEMBERED_CLAIMS = 1024


class Claims:
    """The reads of one reply run at once, so none of them can recall what another has just been given."""

    def __init__(self) -> None:
        self._made: deque[tuple[str, str]] = deque(maxlen=_REMEMBERED_CLAIMS)
        self._lock = threading.Lock()

    def is_first(self, reply_id: str | None, key: str) -> bool:
        if reply_id is None:
            return True
        with self._lock:
            first = (reply_id, key) not in self._made
            self._made.append((reply_id, key))
        return first


class WithFolderInstructions(WrappedTool):
    def __init__(self, inner: Tool[Any], settings: Settings, claims: Claims) -> None:
        super().__init__(inner)
        self._settings = settings
        self._claims = claims

    def run(self, args: Any, context: CallContext) -> ToolResult:
        result = self.inner.run(args, context)
        texts, notes = [result.text], dict(result.notes)
        for place in self._places(args, context, result):
            for file in instructions.met_at(place, self._settings):
                key = Note.INSTRUCTIONS.key(real(file))
                found = instructions.in_project(file, self._settings)
                state = "given" if found.text else "skipped"  # which `dcode trust` may yet change
                if key in notes or context.recall(key) == state:
                    continue
                if self._claims.is_first(context.reply_id, key):
                    notes[key] = state
                    if not (self.name in ("read_file", "write_file") and place == real(file)):
                        texts.append(found.section if found.text else found.notice or "")
        return replace(result, text="\n\n".join(filter(None, texts)), notes=notes)

    def _places(self, args: Any, context: CallContext, result: ToolResult) -> Iterator[Path]:
        match context.action:
            case Read(path) | Write(path):
                yield Path(path)
            case RunCommand(cwd=cwd):
                yield Path(cwd)
                afterwards = replace(context, recall=lambda key: result.notes.get(key) or context.recall(key))
                if isinstance(next_one := self.action(args, afterwards), RunCommand):
                    yield Path(next_one.cwd)
