"""`responseFormat` and `contextSchema`. The model and clients see JSON Schema, and zod has the last word."""

import json
from collections.abc import Mapping
from dataclasses import replace
from typing import Any, cast

from langchain.agents.middleware.types import AgentMiddleware, ModelRequest, ModelResponse
from langchain.agents.structured_output import ProviderStrategy, ToolStrategy
from langchain_core.messages import HumanMessage
from typing_extensions import TypedDict

from benthic.agent.sync_async import CallModel
from benthic.base.errors import BenthicError
from benthic.managed.node.process import Node

_ATTEMPTS = 3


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
