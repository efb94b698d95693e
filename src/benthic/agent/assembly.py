"""Puts the loop together. Every agent is made here: a lead or a subagent, in a terminal or served."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from langchain.agents import create_agent
from langchain.agents.middleware.types import AgentMiddleware
from langchain_core.language_models import BaseChatModel
from langchain_core.tools import BaseTool
from langgraph.pregel import Pregel

from benthic.agent.approvals import Approvals
from benthic.agent.context.briefing import Briefing
from benthic.agent.context.manager import Context
from benthic.agent.model_steps import ModelSteps
from benthic.agent.recovery import Recovery
from benthic.agent.screening import Screen
from benthic.agent.state import ThreadState
from benthic.agent.tool_calls import Rescreen, ToolCalls

Graph = Pregel[Any, Any, Any, Any]
AuthoredTool = BaseTool | Callable[..., Any] | dict[str, Any]
Middleware = AgentMiddleware[Any, Any]

MAX_GRAPH_STEPS = 30_000  # at least 10,000 model calls in one turn


@dataclass(frozen=True)
class Agent:
    graph: Graph
    context: Context


def assemble(
    model: BaseChatModel,
    screen: Screen,
    briefing: Briefing,
    *,
    max_retries: int,
    authored_tools: Sequence[AuthoredTool],
    remind_to_check: bool = False,
    outer: Sequence[Middleware] = (),
    middle: Sequence[Middleware] = (),
    inner: Sequence[Middleware] = (),
    **graph_options: Any,
) -> Agent:
    """`outer` goes around the gate, and `inner` directly around the model.

    `middle` sees the calls that the gate let through, and the conversation before it is compacted.
    """
    toolbox, attended, recovery = screen.toolbox, screen.gate.attended, Recovery(max_retries)
    schemas = [(tool.name, tool.description, tool.args_schema) for tool in toolbox.offered.values()]
    context = Context(model, briefing, schemas, recovery)
    middleware: list[Middleware] = [
        *outer,
        *[Approvals(toolbox, screen)] * attended,  # it costs a checkpoint each step
        ToolCalls(toolbox, screen, attended=attended),
        *middle,
        *[Rescreen(screen)] * bool(middle),
        ModelSteps(context, recovery, screen.hooks, toolbox, remind_to_check=remind_to_check),
        *inner,
    ]
    offered = [*toolbox.offered.values(), *authored_tools]
    graph = create_agent(model, offered, middleware=middleware, state_schema=ThreadState, **graph_options)
    return Agent(graph.with_config(recursion_limit=MAX_GRAPH_STEPS), context)


def name_of(tool: AuthoredTool) -> str | None:
    if isinstance(tool, dict):
        return str(tool.get("function", tool).get("name"))
    return tool.name if isinstance(tool, BaseTool) else getattr(tool, "__name__", None)
