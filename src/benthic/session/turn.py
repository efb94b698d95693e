"""One turn: from the user's message to the agent's answer, through every approval on the way."""

import asyncio
from collections.abc import Callable, Coroutine, Sequence
from typing import Any

from langchain_core.messages import AnyMessage
from langchain_core.runnables import RunnableConfig
from langgraph.types import Command, Interrupt

from benthic.agent import events
from benthic.agent.control import CONTROL_KEY, OutOfTurns, RunControl, Stopped
from benthic.agent.factory import Graph
from benthic.session.stream import run_until_pause

# Long enough for a stopped command to hand back its output.
_GRACE_SECONDS = 0.8


class Turn:
    def __init__(
        self,
        thread_id: str,
        control: RunControl,
        emit: Callable[[events.Event], None],
        responder: events.Responder | None,
    ) -> None:
        self._config: RunnableConfig = {"configurable": {"thread_id": thread_id, CONTROL_KEY: control}}
        self._emit = emit
        self._responder = responder
        self._running_tools: set[str] = set()
        self._task: asyncio.Task[None] | None = None
        self._stopped_as: events.Status = "interrupted"
        self._side_work: list[asyncio.Task[None]] = []
        self._streamed: list[str] = []
        self.control = control
        self.answer = ""
        self.usage = events.Usage()

    @property
    def unfinished_reply(self) -> str:
        return "".join(self._streamed)

    async def run(self, graph: Graph, messages: Sequence[AnyMessage]) -> events.Status:
        """Raises whatever the model or the storage raised."""
        self._task = asyncio.create_task(self._converse(graph, messages))
        try:
            await asyncio.wait([self._task])
        finally:
            self._task.cancel()
        try:
            self._task.result()
        except (asyncio.CancelledError, Stopped):
            return self._stopped_as
        except OutOfTurns:
            return "max_turns"
        return "done"

    def wait_for(self, work: Coroutine[Any, Any, None]) -> None:
        """Start work that may add steering. Pieces run in order, and the turn doesn't end before them."""
        earlier = self._side_work[-1:]

        async def in_order() -> None:
            try:
                await asyncio.gather(*earlier)
                await work
            finally:
                work.close()

        self._side_work.append(asyncio.create_task(in_order()))

    def close(self) -> None:
        for task in self._side_work:
            task.cancel()

    def stop(self, status: events.Status) -> None:
        if self.control.stopped.is_set():
            return
        self._stopped_as = status
        self.control.stopped.set()
        if self._task:
            asyncio.get_running_loop().call_later(
                _GRACE_SECONDS if self._running_tools else 0, self._task.cancel
            )

    async def _converse(self, graph: Graph, messages: Sequence[AnyMessage]) -> None:
        given: Any = {"messages": list(messages)}
        while True:
            interrupts = await run_until_pause(graph, given, self._config, self._observe)
            self._running_tools.clear()
            await asyncio.gather(*self._side_work)
            if self.control.stopped.is_set() and (interrupts or self.control.steering):
                raise Stopped
            if interrupts:
                given = Command(resume={pause.id: await self._respond(pause) for pause in interrupts})
            elif self.control.steering:  # typed while the last reply was being written
                given = {"messages": []}
            else:
                return

    def _observe(self, event: events.Event) -> None:
        if isinstance(event, events.ModelStarted | events.Reply) and event.parent is None:
            self._streamed.clear()
        match event:
            case events.TextDelta():
                self._streamed.append(event.text)
            case events.ToolStarted():
                self._running_tools.add(event.id)
            case events.ToolFinished():
                self._running_tools.discard(event.id)
            case events.Compacted():
                self.usage += event.usage
            case events.Reply():
                self.usage += event.usage
                if event.parent is None and event.final:
                    self.answer = event.earlier + event.text
        self._emit(event)

    async def _respond(self, pause: Interrupt) -> dict[str, Any]:
        assert self._responder, "only an attended session can pause"
        if pause.value.get("type") == "ask_user":
            return {"answers": [await self._responder.answer(_question(q)) for q in pause.value["questions"]]}
        decisions = [
            await self._responder.approve(_approval(request)) for request in pause.value["action_requests"]
        ]
        return {
            "decisions": [
                {"type": "approve"} if decision.approved else {"type": "reject", "message": decision.message}
                for decision in decisions
            ]
        }


def _question(asked: dict[str, Any]) -> events.Question:
    choices = [choice["value"] for choice in asked["choices"]]
    return events.Question(asked["question"], choices, asked["type"] == "multi_select", asked["required"])


def _approval(request: dict[str, Any]) -> events.ApprovalRequest:
    fields = {name: request[name] for name in ("id", "name", "args", "subject", "preview", "rules", "parent")}
    return events.ApprovalRequest(reason=request["description"], **fields)
