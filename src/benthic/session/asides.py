"""Model calls beside a thread's turns: a side question, and a review by a read-only subagent.

Each runs a variant of the session's own agent, with nothing saved, so it gets the same retries and limits.
"""

import asyncio
import uuid
from collections.abc import Awaitable, Callable, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Any

from langchain_core.messages import AIMessage, AnyMessage, HumanMessage, ToolCall

from benthic.agent import events, prompt
from benthic.agent.coding import GateJudge, Workspace, workspace_tools
from benthic.agent.graph import build_graph
from benthic.agent.messages import failed_result, unanswered_calls
from benthic.agent.spec import PARENT_KEY, RUN_KEY, AgentSpec, OutOfTurns, RunControl
from benthic.agent.toolbox import Toolbox
from benthic.agent.turn import Agent
from benthic.base.errors import BenthicError
from benthic.base.frozen import frozen
from benthic.base.text import packaged_prompt
from benthic.policy.actions import Action
from benthic.policy.gate import Verdict
from benthic.policy.hooks import Hooks
from benthic.policy.modes import Mode
from benthic.session.command import Prompt
from benthic.session.conversation import Conversation, to_message
from benthic.session.turn import describe, why_blocked
from benthic.tools.display import summary

if TYPE_CHECKING:
    from benthic.session.session import Session

_SIDE_QUESTION = (
    "This is a side question, which will not stay in the conversation. Answer it briefly from what you know "
    "already. Use no tools, and don't go on with the task."
)
_SIDE_CALLS = 3
_REVIEW_TOOLS = ("read_file", "ls", "glob", "grep", "execute")


class _NoTools:
    """The tools stay in a side question's request, so that it reads the thread from the provider's cache."""

    attended = False

    def judge(self, call: ToolCall, action: Action | None) -> Verdict:
        return Verdict("refuse", _SIDE_QUESTION)


@frozen
class Asides:
    session: "Session"
    spec: AgentSpec
    workspace: Workspace
    limits: RunControl
    conversation: Callable[[], Awaitable[Conversation]]
    send: Callable[[Prompt], HumanMessage]
    emit: Callable[[events.Event], None]

    async def answer(self, question: Prompt) -> str:
        """Answer from the conversation so far, which may be in the middle of a turn."""
        await asyncio.to_thread(self._require_admitted, question.text)
        question = replace(question, context=list(map(self.workspace.mask, question.context)))
        messages = (await self.conversation()).messages
        running = [failed_result(call, "No result yet.") for call in unanswered_calls(messages)]
        asked = [*messages, *running, to_message(question, [_SIDE_QUESTION])]
        spec = replace(self.spec, judge=_NoTools(), hooks=None)
        limits = replace(self.limits, max_turns=_SIDE_CALLS)
        try:
            return await self._run(spec, asked, limits, "side", lambda event: None)
        except OutOfTurns:
            raise BenthicError("The model needs tools to answer that. Send it as a message.") from None

    async def review(self, typed: str, subject: str, brief: str) -> None:
        """Show the reviewer as a subagent. Its report enters the thread as the answer to `typed`."""
        call = events.ToolStarted(f"review_{uuid.uuid4().hex}", "task", {"description": subject}, subject)
        running = {call.id: call}

        def show(event: events.Event) -> None:
            if isinstance(event, events.ToolStarted):
                running[event.id] = event
            elif isinstance(event, events.ToolFinished):
                running.pop(event.id, None)
            self.emit(event)

        self.emit(call)
        try:
            spec, asked = await asyncio.to_thread(self._reviewer), HumanMessage(self.workspace.mask(brief))
            report = await self._run(spec, [asked], self.limits, call.id, show)
            show(events.ToolFinished(call.id, call.name, "ok", report, summary("done")))
        finally:
            for left in reversed(running.values()):
                self.emit(
                    events.ToolFinished(
                        left.id, left.name, "failed", "", summary("stopped"), parent=left.parent
                    )
                )
        about = f"<note>A read-only subagent was asked to: {subject}. The next message is its report.</note>"
        await (await self.conversation()).append([self.send(Prompt(typed, [about])), AIMessage(report)])
        self.emit(events.Reply(report, True, False, events.Usage()))

    def _require_admitted(self, text: str) -> None:
        """A hook that keeps messages from the model keeps side questions from it too."""
        session = self.session
        hooks, fields = Hooks(session.settings, session.gate), {"prompt": text}
        said = hooks.fire("UserPromptSubmit", session.thread.id, fields, self.limits.stopped)
        if refusal := why_blocked(said):
            raise BenthicError(refusal)

    def _reviewer(self) -> AgentSpec:
        session, workspace = self.session, self.workspace
        gate = replace(
            session.gate, mode=Mode.PLAN, attended=False, why_read_only="A review changes nothing."
        )
        every = workspace_tools(workspace, session.knowledge, web=False, confinement=session.confinement)
        tools = [tool for tool in every if tool.name in _REVIEW_TOOLS]

        def read_facts() -> dict[str, str]:
            facts = {str(each.file): each.section for each in session.knowledge.instructions() if each.text}
            return {
                "Environment": prompt.environment(workspace.facts, session.settings, gate, has_shell=True),
                **facts,
            }

        return replace(
            self.spec,
            toolbox=Toolbox(tools, (), workspace.mask, accepts_images=session.accepts_images),
            judge=GateJudge(gate),
            prompt=prompt.StoredPrompt(packaged_prompt("session", "review"), read_facts),
        )

    async def _run(
        self,
        spec: AgentSpec,
        messages: Sequence[AnyMessage],
        limits: RunControl,
        parent: str,
        show: Callable[[events.Event], None],
    ) -> str:
        """Run an agent to its answer. Its calls count in the session's cost."""
        spec = replace(spec, remind_to_check=False, graph_options={})
        thread_id, answer = self.session.thread.id, ""
        graph = await asyncio.to_thread(build_graph, Agent(spec))
        config: Any = {"configurable": {"thread_id": thread_id, RUN_KEY: limits, PARENT_KEY: parent}}
        stream: Any = graph.astream({"messages": list(messages)}, config, stream_mode="custom")
        try:
            async for event in stream:
                self.session.tally.observe(event)
                if isinstance(event, events.Reply) and event.final:
                    answer = event.earlier + event.text
                show(event)
        except BenthicError:
            raise
        except Exception as error:
            raise BenthicError(describe(error, limits.logs)) from error
        finally:
            limits.stopped.set()  # ends any command that is still running
        return answer
