"""`createMiddleware` hooks, as LangChain middleware. A class gets only the hooks that the author wrote."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import Annotated, Any, NotRequired, cast

from langchain.agents.middleware.types import (
    AgentMiddleware,
    ExtendedModelResponse,
    ModelRequest,
    ModelResponse,
    PrivateStateAttr,
    ToolCallRequest,
    hook_config,
)
from langchain_core.language_models import BaseChatModel
from langchain_core.messages import AIMessage, SystemMessage, ToolMessage
from langchain_core.tools import BaseTool
from langgraph.types import Command
from typing_extensions import TypedDict

from benthic.agent.sync_async import CallModel, CallTool, ToolOutcome
from benthic.base.errors import BenthicError
from benthic.managed.node.exchange import Exchange, snake
from benthic.managed.node.parts import NodeModel, NodeTool
from benthic.managed.node.process import Node


class _Hooks:
    def __init__(self, node: Node, described: Mapping[str, Any], named_model: Callable[[str], BaseChatModel]):
        self._node, self._handle, self._named_model = node, described["handle"], named_model

    def at_node(self, hook: str, jumps: list[Any]) -> Any:
        @hook_config(can_jump_to=jumps)
        async def run(_self: object, state: Any, runtime: Any) -> dict[str, Any] | None:
            exchange = Exchange(self._node, state)
            return exchange.messages.read_update(await exchange.call("hook", self._handle, hook=hook)) or None

        return run

    async def wrap_model_call(self, request: ModelRequest[Any], call: CallModel) -> Any:
        exchange = Exchange(self._node, request.state)
        messages, responses = exchange.messages, list[ModelResponse[Any]]()

        async def handler(asked: Mapping[str, Any]) -> Any:
            prompt = asked.get("systemPrompt")
            model = self._model(asked["model"]) if "model" in asked else request.model
            changed = request.override(
                model=model,
                messages=[messages.read(each) for each in asked["messages"]],
                system_message=SystemMessage(prompt) if prompt else None,
                tools=[request.tools[each] if isinstance(each, int) else each for each in asked["tools"]],
                tool_choice=asked.get("toolChoice"),
                model_settings=_settings(asked.get("modelSettings") or {}, model),
            )
            responses.append(response := await call(changed))
            return messages.write(_reply_in(response))

        outcome = await exchange.call(
            "wrapModelCall",
            self._handle,
            handler,
            model=_describe_model(request.model),
            messages=[messages.write(each) for each in request.messages],
            systemPrompt=request.system_message.text if request.system_message else "",
            tools=[_describe_tool(tool) for tool in request.tools],
            toolChoice=request.tool_choice,
            modelSettings=request.model_settings,
        )
        return _response(messages.read_outcome(outcome), responses)

    async def wrap_tool_call(self, request: ToolCallRequest, call: CallTool) -> ToolOutcome:
        exchange = Exchange(self._node, request.state)
        messages = exchange.messages

        async def handler(asked: Any) -> Any:
            outcome = await call(request.override(tool_call={**request.tool_call, **asked}))
            if isinstance(outcome, ToolMessage):
                return {"message": messages.write(outcome)}
            update = dict(outcome.update or {})
            return {
                "update": update | {"messages": [messages.write(each) for each in update.get("messages", ())]}
            }

        tool = request.tool and _describe_tool(request.tool)
        outcome = await exchange.call(
            "wrapToolCall", self._handle, handler, toolCall=request.tool_call, tool=tool
        )
        return cast(ToolOutcome, messages.read_outcome(outcome))

    def _model(self, chosen: Any) -> BaseChatModel:
        return self._named_model(chosen) if isinstance(chosen, str) else NodeModel.of(self._node, chosen)


def build_middleware(
    node: Node, described: Mapping[str, Any], named_model: Callable[[str], BaseChatModel]
) -> AgentMiddleware[Any, Any]:
    hooks = _Hooks(node, described, named_model)
    members: dict[str, Any] = {
        f"a{snake(hook)}": getattr(hooks, snake(hook))
        if hook.startswith("wrap")
        else hooks.at_node(hook, jumps)
        for hook, jumps in described["hooks"].items()
    }
    members["tools"] = [NodeTool.of(node, tool) for tool in described["tools"]]
    members["name"] = described["name"].replace(":", "_").replace("|", "_")  # a graph's node can't have these
    if keys := described["stateKeys"]:
        private: Any = Annotated[Any, PrivateStateAttr]
        fields = {key: NotRequired[private if key.startswith("_") else Any] for key in keys}
        members["state_schema"] = cast(Any, TypedDict)("State", fields)
    return cast(AgentMiddleware[Any, Any], type("NodeMiddleware", (AgentMiddleware,), members)())


def _response(outcome: Any, responses: Sequence[ModelResponse[Any]]) -> Any:
    """The author sees only the reply. A response also has what the runtime adds, such as a compaction."""
    if isinstance(outcome, Command):
        if not responses:
            raise BenthicError("wrapModelCall can return a Command only after it has called the handler.")
        return ExtendedModelResponse(responses[-1], outcome)
    if not responses:
        return ModelResponse([outcome])
    response = next((each for each in responses if _reply_in(each) is outcome), responses[-1])
    original, calls = _reply_in(response), {call["id"] for call in outcome.tool_calls}
    result = [
        outcome if each is original else each
        for each in response.result
        if outcome is original or not isinstance(each, ToolMessage) or each.tool_call_id in calls
    ]
    return replace(response, result=result)


def _settings(given: dict[str, Any], model: BaseChatModel) -> dict[str, Any]:
    if isinstance(model, NodeModel):
        return given
    # Retry middleware sets maxRetries to keep a client from retrying too, which ours never do.
    return {snake(name): value for name, value in given.items() if name != "maxRetries"}


def _reply_in(response: ModelResponse[Any]) -> AIMessage:
    return next(each for each in response.result if isinstance(each, AIMessage))


def _describe_model(model: BaseChatModel) -> dict[str, Any]:
    if isinstance(model, NodeModel):
        return {"handle": model.handle}
    name = getattr(model, "model_name", None) or getattr(model, "model", "")
    return {"name": name, "profile": {"maxInputTokens": (model.profile or {}).get("max_input_tokens")}}


def _describe_tool(tool: BaseTool | dict[str, Any]) -> dict[str, Any]:
    if isinstance(tool, NodeTool):
        return {"handle": tool.handle}
    if isinstance(tool, BaseTool):
        return {"name": tool.name, "description": tool.description, "schema": tool.args_schema}
    return tool
