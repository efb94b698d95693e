"""The `task` tool: hands a job to another agent, which has its own context and the same gate."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from langchain_core.messages import HumanMessage
from langchain_core.runnables import Runnable
from pydantic_core import to_json

from benthic.agent.context.carry_over import CHANGED, changed_by
from benthic.agent.control import parent_call
from benthic.agent.history import last_exchange
from benthic.agent.marks import marks_of
from benthic.agent.toolbox import cleared_call
from benthic.base.errors import BenthicError
from benthic.base.text import counted
from benthic.policy.actions import Action, Delegate
from benthic.tools.base import Arguments, CallContext, Tool, ToolResult
from benthic.tools.display import summary

GENERAL_PURPOSE = "general-purpose"


@dataclass(frozen=True)
class Subagent:
    name: str
    description: str
    build: Callable[[], Runnable[Any, Any]]

    @cached_property
    def graph(self) -> Runnable[Any, Any]:
        return self.build()


class TaskArguments(Arguments):
    description: str
    subagent_type: str = GENERAL_PURPOSE


class Task(Tool[TaskArguments]):
    name = "task"
    arguments = TaskArguments

    def __init__(self, subagents: Sequence[Subagent]) -> None:
        self._subagents = {subagent.name: subagent for subagent in subagents}
        types = "".join(f"\n- {name}: {subagent.description}" for name, subagent in self._subagents.items())
        self.description = (
            "Give a large, self-contained job to a subagent and get its report. It sees only `description`, "
            f"so include all it needs. Several calls in one reply run in parallel. Types:{types}"
        )

    def subject(self, args: TaskArguments) -> str:
        return args.description

    def action(self, args: TaskArguments, context: CallContext) -> Action:
        if args.subagent_type not in self._subagents:
            raise BenthicError(
                f"There is no subagent {args.subagent_type!r}. Use: {', '.join(self._subagents)}."
            )
        return Delegate()

    def run(self, args: TaskArguments, context: CallContext) -> ToolResult:
        with _as_parent():
            return _report(self._subagents[args.subagent_type].graph.invoke(_brief(args)))

    async def arun(self, args: TaskArguments, context: CallContext) -> ToolResult:
        with _as_parent():
            return _report(await self._subagents[args.subagent_type].graph.ainvoke(_brief(args)))


@contextmanager
def _as_parent() -> Iterator[None]:
    token = parent_call.set(cleared_call.get().call["id"])
    try:
        yield
    finally:
        parent_call.reset(token)


def _brief(args: TaskArguments) -> dict[str, Any]:
    return {"messages": [HumanMessage(args.description)]}


def _report(state: Any) -> ToolResult:
    reply, _ = last_exchange(state["messages"])
    calls = sum(message.type == "tool" for message in state["messages"])
    text = reply.text.strip() if reply else ""
    if (structured := state.get("structured_response")) is not None:
        text = to_json(structured, fallback=str).decode()
    changed = {CHANGED + path: "" for message in state["messages"] for path in changed_by(message)}
    halt = next(filter(None, (marks_of(message).get("halt") for message in state["messages"])), None)
    text = text or "The subagent finished without a report."
    return ToolResult(text, summary(counted(calls, "tool call")), notes=changed, halt=halt)
