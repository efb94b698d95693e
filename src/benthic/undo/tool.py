"""Lets undo see each call that may change files."""

import asyncio
from contextlib import AbstractContextManager, nullcontext
from typing import Any

from benthic.policy.actions import CallExternal, RunCommand, Write
from benthic.tools.base import CallContext, Tool, ToolResult, WrappedTool
from benthic.undo.recorder import Recorder


def undoable(tool: Tool[Any], recorder: Recorder) -> Tool[Any]:
    return (_UndoableAsync if hasattr(tool, "arun") else _Undoable)(tool, recorder)


class _Undoable(WrappedTool):
    def __init__(self, inner: Tool[Any], recorder: Recorder) -> None:
        super().__init__(inner)
        self._recorder = recorder

    def run(self, args: Any, context: CallContext) -> ToolResult:
        with self._recorded(context):
            return self.inner.run(args, context)

    def _recorded(self, context: CallContext) -> AbstractContextManager[None]:
        def on_slow() -> None:
            context.report_output("Waiting for a snapshot of the project, so that this can be undone.\n")

        match context.action:
            case Write(path=path):
                return self._recorder.writing(path, context.cancelled, on_slow)
            case RunCommand(command=command) | CallExternal(tool=command, read_only=False):
                return self._recorder.running(command, context.cancelled, on_slow)
        return nullcontext()


class _UndoableAsync(_Undoable):
    async def arun(self, args: Any, context: CallContext) -> ToolResult:
        inner: Any = self.inner
        recorded = self._recorded(context)
        await asyncio.to_thread(recorded.__enter__)
        try:
            result: ToolResult = await inner.arun(args, context)
            return result
        finally:
            await asyncio.to_thread(recorded.__exit__, None, None, None)
