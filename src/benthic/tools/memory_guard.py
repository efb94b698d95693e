"""Extra care for the files that later sessions learn from: no keys, no blind overwrite, and a way back."""

from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import Any

from benthic.base.errors import BenthicError
from benthic.knowledge.keys import key_in
from benthic.knowledge.knowledge import Knowledge
from benthic.knowledge.texts import real
from benthic.knowledge.versions import Versions
from benthic.policy.actions import Read, Write
from benthic.tools.base import CallContext, Tool, ToolResult, WrappedTool
from benthic.tools.display import Diff, Display
from benthic.tools.files import staleness
from benthic.tools.files.write import WriteArguments


class MemoryDiff(Diff):
    memory: bool  # front ends tell of these even when they show nothing else


class GuardsMemory(WrappedTool):
    """Wraps `read_file`, `write_file` or `edit_file`."""

    def __init__(self, inner: Tool[Any], knowledge: Knowledge, is_local: Callable[[str], bool]) -> None:
        super().__init__(inner)
        self._is_local = is_local
        self._knowledge = knowledge

    def preview(self, args: Any, context: CallContext) -> Display | None:
        action = context.action
        if isinstance(action, Write) and self._is_memory(Path(action.path)):
            self._check(args, context, action.path)
        return self.inner.preview(args, context)

    def run(self, args: Any, context: CallContext) -> ToolResult:
        action = context.action
        if not isinstance(action, Read | Write) or not self._is_memory(Path(action.path)):
            return self.inner.run(args, context)
        if isinstance(action, Read):
            return self.inner.run(args, strictly(context, action.path))
        self._check(args, context, action.path)
        with self._versions(action.path).changing():
            result = self._write(args, context, action.path)
        if result.display and result.display["kind"] == "diff":
            shown: MemoryDiff = {**result.display, "memory": True}
            return replace(result, display=shown)
        return result

    def _write(self, args: Any, context: CallContext, path: str) -> ToolResult:
        if isinstance(args, WriteArguments):
            return self.inner.run(args, strictly(context, path))
        result = self.inner.run(args, context)
        # Editing a file is not reading it.
        return result if has_met(context, path) else replace(result, notes={})

    def _check(self, args: Any, context: CallContext, path: str) -> None:
        current = self._versions(path).current().decode(errors="replace")
        overwrites = isinstance(args, WriteArguments)
        added = args.content if overwrites else args.new_string
        if key := key_in(added, self._knowledge.settings, known=current):
            raise BenthicError(
                f"Not saved: the text holds {key}. Keys never go in memory. Note where it is kept instead."
            )
        if overwrites and current and not has_met(context, path):
            raise BenthicError(
                f"Not saved: {path} has text that you have not read, perhaps from another session. "
                "Read it first, or use edit_file."
            )

    def _versions(self, path: str) -> Versions:
        return Versions(self._knowledge.settings.paths, Path(path))

    def _is_memory(self, path: Path) -> bool:
        knowledge = self._knowledge
        if not self._is_local(str(path)):  # it goes with the sandbox
            return False
        if path.name in ("AGENTS.md", "SKILL.md") or path.is_relative_to(real(knowledge.memories.folder)):
            return True
        folders = (knowledge.settings.agent_dir, knowledge.settings.project.root / ".deepagents")
        if path.suffix.lower() == ".md" and any(path.is_relative_to(real(folder)) for folder in folders):
            return True
        return any(path == real(each.file) for each in knowledge.instructions())


def has_met(context: CallContext, path: str) -> bool:
    return any(staleness.still_unseen(context, path).values())


def strictly(context: CallContext, path: str) -> CallContext:
    """As if a file not met yet had been seen empty, so that only reading all of it allows an overwrite."""
    as_empty = staleness.seen(path, staleness.fingerprint(b""))
    return replace(context, recall=lambda key: context.recall(key) or as_empty.get(key))
