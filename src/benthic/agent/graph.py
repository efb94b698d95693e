"""Makes an `Agent` a LangGraph graph. The middleware here are thin shells on the steps of `turn.py`."""

from typing import Annotated, Any, NotRequired, Required, TypeVar

from langchain.agents import create_agent
from langchain.agents.middleware.types import (
    AgentState,
    ExtendedModelResponse,
    ModelRequest,
    OmitFromInput,
    PrivateStateAttr,
    ToolCallRequest,
)
from langchain_core.messages import AnyMessage
from langgraph.channels.delta import DeltaChannel
from langgraph.pregel import Pregel
from langgraph.types import Command

from benthic.agent import interrupts
from benthic.agent.approval import Answer
from benthic.agent.messages import unanswered_calls
from benthic.agent.spec import Middleware, Step
from benthic.agent.sync_async import AroundModel, AroundTool, CallModel, CallTool, Io, ToolOutcome
from benthic.agent.turn import Agent
from benthic.langgraph_compat import messages_delta_reducer
from benthic.tools.display import TodoItem

T = TypeVar("T")
Graph = Pregel[Any, Any, Any, Any]

MAX_GRAPH_STEPS = 30_000  # at least 10,000 model calls in one turn
# Each snapshot copies the whole history, so frequent ones would make storage quadratic.
_UPDATES_BETWEEN_SNAPSHOTS = 5000


def _latest(_old: T, new: T) -> T:
    return new


class ThreadState(AgentState[Any]):
    """What a thread stores at each step."""

    messages: Required[
        Annotated[
            list[AnyMessage],
            DeltaChannel(messages_delta_reducer, snapshot_frequency=_UPDATES_BETWEEN_SNAPSHOTS),
        ]
    ]
    todos: NotRequired[Annotated[list[TodoItem], OmitFromInput, _latest]]
    # For interrupts. Both are about the calls of the newest reply only.
    pending_approvals: NotRequired[Annotated[list[dict[str, Any]], PrivateStateAttr]]
    decisions: NotRequired[Annotated[dict[str, dict[str, Any]], PrivateStateAttr]]


def build_graph(agent: Agent) -> Graph:
    spec = agent.spec
    middleware: list[Middleware] = [*spec.outer]
    if spec.interrupts:  # it costs a checkpoint each step
        middleware.append(Approvals(agent))
    middleware += [ToolStep(agent), *spec.middle]
    if spec.middle:
        middleware.append(Recheck(agent))
    middleware += [ModelStep(agent), *spec.inner]
    tools = [*spec.toolbox.offered.values(), *spec.toolbox.authored]
    graph = create_agent(
        spec.model, tools, middleware=middleware, state_schema=ThreadState, **spec.graph_options
    )
    return graph.with_config(recursion_limit=MAX_GRAPH_STEPS)


class _Shell:
    def __init__(self, agent: Agent) -> None:
        self._agent = agent

    def _step(self, io: Io) -> Step:
        return Step.in_graph(self._agent.spec, io)


class ModelStep(_Shell, AroundModel):
    async def around(self, request: ModelRequest[Any], call: CallModel, io: Io) -> Any:
        response, goes_again = await self._agent.model_step(request, call, self._step(io))
        return (
            ExtendedModelResponse(response, Command(update={"jump_to": "model"})) if goes_again else response
        )


class ToolStep(_Shell, AroundTool):
    async def around(self, request: ToolCallRequest, call: CallTool, io: Io) -> ToolOutcome:
        # Without interrupts, any decisions in the state are left over from another session.
        pauses = self._agent.spec.interrupts
        answer = interrupts.answer_in(request.state, request.tool_call) if pauses else Answer()
        return await self._agent.tool_step(request, call, answer, self._step(io))


class Recheck(_Shell, AroundTool):
    async def around(self, request: ToolCallRequest, call: CallTool, io: Io) -> ToolOutcome:
        return await self._agent.recheck(request, call, self._step(io))


class Approvals(_Shell, AroundModel):
    """Asks about a reply's calls in one interrupt. Stored threads are paused at a node of this name."""

    async def around(self, request: ModelRequest[Any], call: CallModel, io: Io) -> Any:
        response = await call(request)
        new_messages: list[Any] = response.result
        calls, step = unanswered_calls(new_messages), self._step(io)
        update = await io.blocking(interrupts.questions, self._agent, calls, request.messages, step)
        return ExtendedModelResponse(response, Command(update=update))

    def after_model(self, state: Any, runtime: Any) -> dict[str, Any] | None:
        if state.get("pending_approvals"):
            return interrupts.pause_for_decisions(state)
        return {"jump_to": "model"} if state.get("jump_to") == "model" else None  # a jump lasts one node

    async def aafter_model(self, state: Any, runtime: Any) -> dict[str, Any] | None:
        return self.after_model(state, runtime)
