"""The author's tools, functions, models and schemas, as the objects that LangChain takes."""

import asyncio
import json
import uuid
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import Any, cast

from langchain.agents.middleware.types import AgentMiddleware, ModelRequest, ModelResponse, ToolCallRequest
from langchain.agents.structured_output import ProviderStrategy, ToolStrategy
from langchain_core.callbacks import AsyncCallbackManagerForLLMRun
from langchain_core.language_models import BaseChatModel
from langchain_core.messages import AIMessageChunk, BaseMessage, HumanMessage, ToolCall
from langchain_core.outputs import ChatGeneration, ChatGenerationChunk, ChatResult
from langchain_core.runnables import Runnable, RunnableLambda
from langchain_core.tools import BaseTool
from langchain_core.utils.function_calling import convert_to_openai_tool
from pydantic import ConfigDict
from typing_extensions import TypedDict

from benthic.agent.sync_async import CallModel
from benthic.base.errors import BenthicError
from benthic.managed.call import current_call
from benthic.managed.node.exchange import Exchange, Messages
from benthic.managed.node.process import Node

_ATTEMPTS = 3


class NodeTool(BaseTool):
    model_config = ConfigDict(arbitrary_types_allowed=True)
    node: Node
    handle: str

    @classmethod
    def of(cls, node: Node, described: Mapping[str, Any]) -> "NodeTool":
        return cls(
            node=node,
            handle=described["handle"],
            name=described["name"],
            description=described.get("description", ""),
            args_schema={"properties": {}} | described["schema"],
            return_direct=bool(described.get("returnDirect")),
            extras=described.get("extras"),
        )

    def _to_args_and_kwargs(self, tool_input: Any, tool_call_id: str | None) -> tuple[Any, dict[str, Any]]:
        """The arguments stay one value, since zod checks them and they may have any names."""
        return (tool_input, tool_call_id), {}

    async def _arun(self, given: Any, call_id: str) -> Any:
        exchange = Exchange(self.node, current_call.get().state)
        return exchange.messages.read_outcome(
            await exchange.call("tool", self.handle, input=given, toolCallId=call_id)
        )

    def _run(self, given: Any, call_id: str) -> Any:
        return asyncio.run(self._arun(given, call_id))


def runnable(node: Node, described: Mapping[str, Any]) -> Runnable[Any, Any]:
    async def run(state: Any) -> dict[str, Any]:
        exchange = Exchange(node, state)
        return exchange.messages.read_update(await exchange.call("runnable", described["handle"]))

    return RunnableLambda(run)


# The runtime calls these three on threads of their own.


def when(node: Node, described: Mapping[str, Any]) -> Callable[[ToolCallRequest], Any]:
    return lambda request: asyncio.run(
        Exchange(node, request.state).call("when", described["handle"], toolCall=request.tool_call)
    )


def description(node: Node, described: Mapping[str, Any]) -> Callable[[ToolCall, Any, Any], str]:
    return lambda call, state, _runtime: str(
        asyncio.run(Exchange(node, state).call("description", described["handle"], toolCall=call))
    )


def resolve(node: Node, described: Mapping[str, Any]) -> Callable[[Any], Any]:
    return lambda request: node.call("resolve", described["handle"], request)


class NodeModel(BaseChatModel):
    model_config = ConfigDict(arbitrary_types_allowed=True)
    node: Node
    handle: str
    label: str
    traced: dict[str, Any]  # its provider and name, by which it is priced

    @classmethod
    def of(cls, node: Node, described: Mapping[str, Any]) -> "NodeModel":
        known = {
            "max_input_tokens": described.get("maxInputTokens"),
            "image_inputs": described.get("imageInputs"),
        }
        profile: Any = {name: value for name, value in known.items() if value is not None}
        return cls(
            node=node,
            handle=described["handle"],
            label=described["name"],
            traced=described["traced"],
            profile=profile,
        )

    @property
    def _llm_type(self) -> str:
        return self.label

    def _get_ls_params(self, stop: list[str] | None = None, **kwargs: Any) -> Any:
        return {"ls_model_type": "chat", **self.traced}

    def bind_tools(self, tools: Sequence[Any], **options: Any) -> Any:
        given = {name: value for name, value in options.items() if value is not None}
        return self.bind(tools=[convert_to_openai_tool(tool) for tool in tools], **given)

    async def _agenerate(
        self,
        messages: list[BaseMessage],
        stop: list[str] | None = None,
        run_manager: AsyncCallbackManagerForLLMRun | None = None,
        *,
        tools: Sequence[Any] = (),
        **options: Any,
    ) -> ChatResult:
        """Node joins the chunks, as only the provider's client knows how. The text streams meanwhile."""
        table, reply_id, streamed = Messages(), str(uuid.uuid4()), False

        async def stream(text: str, **fields: Any) -> None:
            if run_manager:
                chunk = ChatGenerationChunk(message=AIMessageChunk(content=text, id=reply_id, **fields))
                await run_manager.on_llm_new_token(text, chunk=chunk)

        async def serve(_what: str, text: str) -> None:
            nonlocal streamed
            streamed = True
            await stream(text)

        args = {"messages": [table.write(each) for each in messages], "tools": tools, "options": options}
        reply = table.read(await self.node.call("model", self.handle, args, serve))
        reply.id = reply_id
        if streamed:
            calls = [
                {"name": call["name"], "id": call["id"], "args": json.dumps(call["args"]), "index": index}
                for index, call in enumerate(reply.tool_calls)
            ]
            await stream(
                "", tool_call_chunks=calls, usage_metadata=reply.usage_metadata, chunk_position="last"
            )
        return ChatResult(generations=[ChatGeneration(message=reply)])

    def _generate(self, messages: list[BaseMessage], *_: Any, **options: Any) -> ChatResult:
        return asyncio.run(self._agenerate(messages, **options))


class CheckResponse(AgentMiddleware[Any, Any]):
    def __init__(self, node: Node, described: Mapping[str, Any]) -> None:
        self._node, self._handle = node, described["handle"]
        schema = {"title": "response"} | described["schema"]
        self.format: Any = schema
        if described["strategy"] == "tool":
            self.format = ToolStrategy(schema, tool_message_content=described.get("toolMessageContent"))
        elif described["strategy"] == "provider":
            self.format = ProviderStrategy(schema, strict=described.get("strict"))

    async def awrap_model_call(self, request: ModelRequest[Any], handler: CallModel) -> ModelResponse[Any]:
        asked = request
        for _ in range(_ATTEMPTS):
            response = await handler(asked)
            if (value := response.structured_response) is None:
                return response
            checked = await self._node.call("response", self._handle, {"value": value})
            if "problem" not in checked:
                return replace(response, structured_response=checked["value"])
            objection = f"The answer {json.dumps(value)} was refused: {checked['problem']}. Give a valid one."
            asked = request.override(messages=[*request.messages, HumanMessage(objection)])
        raise BenthicError(f"The model's answers didn't fit responseFormat: {checked['problem']}")


class CheckContext(AgentMiddleware[Any, Any]):
    """Fails a run at its start, and not at each tool that reads the context."""

    def __init__(self, node: Node, described: Mapping[str, Any]) -> None:
        self._node = node
        schema = described["schema"]
        fields = dict.fromkeys(schema.get("properties", ()), Any)
        self.schema = cast(Any, TypedDict)("Context", fields, total=False)
        self.schema.__pydantic_config__ = {"json_schema_extra": schema}

    async def abefore_agent(self, state: Any, runtime: Any) -> None:
        await self._node.call("context", None, {"context": runtime.context or {}})
