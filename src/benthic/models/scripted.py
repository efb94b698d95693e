"""A model that plays scripted turns from a JSON file, for demos and tests."""

import json
import uuid
from collections import deque
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from langchain_core.language_models import BaseChatModel
from langchain_core.language_models.chat_models import generate_from_stream
from langchain_core.messages import AIMessageChunk, BaseMessage
from langchain_core.messages.tool import tool_call_chunk
from langchain_core.outputs import ChatGenerationChunk, ChatResult
from pydantic import BaseModel, ConfigDict, Field, ValidationError

from benthic.base.errors import BenthicError, explain_invalid


class _Strict(BaseModel):
    model_config = ConfigDict(extra="forbid")


class ScriptedCall(_Strict):
    name: str
    args: dict[str, Any] = Field(default_factory=dict)


class ScriptedTurn(_Strict):
    text: str = ""
    tool_calls: list[ScriptedCall] = Field(default_factory=list)


class Script(_Strict):
    version: int = Field(default=1, ge=1, le=1)
    turns: list[ScriptedTurn]


class ReplayModel(BaseChatModel):
    file: Path
    turns: deque[ScriptedTurn]

    @classmethod
    def load(cls, file: Path) -> "ReplayModel":
        try:
            script = Script.model_validate_json(file.read_text(encoding="utf-8-sig"))
        except OSError as error:
            raise BenthicError(f"Can't read the script {file}: {error.strerror}.") from error
        except UnicodeDecodeError as error:
            raise BenthicError(f"{file} is not UTF-8. Save it as UTF-8.") from error
        except ValidationError as error:
            shape = '{"turns": [{"text": "...", "tool_calls": [{"name": "ls", "args": {}}]}]}'
            raise BenthicError(
                f"{file} is not a script ({explain_invalid(error)}). Write it as {shape}"
            ) from error
        return cls(file=file, turns=deque(script.turns))

    @property
    def _llm_type(self) -> str:
        return "replay"

    def bind_tools(self, tools: Sequence[Any], **kwargs: Any) -> "ReplayModel":
        return self

    def _generate(self, messages: list[BaseMessage], *args: Any, **kwargs: Any) -> ChatResult:
        return generate_from_stream(self._stream(messages))

    def _stream(
        self, messages: list[BaseMessage], *args: Any, **kwargs: Any
    ) -> Iterator[ChatGenerationChunk]:
        if not self.turns:
            raise BenthicError(f"The script {self.file} ran out. End it with a turn that has no tool calls.")
        turn = self.turns.popleft()
        calls = [
            tool_call_chunk(
                name=call.name, args=json.dumps(call.args), id=f"call_{uuid.uuid4().hex}", index=index
            )
            for index, call in enumerate(turn.tool_calls)
        ]
        yield ChatGenerationChunk(message=AIMessageChunk(content=turn.text, tool_call_chunks=calls))
