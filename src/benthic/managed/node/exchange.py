"""One call of the author's code during a run: what it is given, what it may ask for, and what it returns."""

import asyncio
import re
from collections.abc import Awaitable, Callable, Mapping
from typing import Any

from langchain_core.callbacks import AsyncCallbackManagerForLLMRun
from langchain_core.messages import (
    AIMessage,
    BaseMessage,
    ChatMessage,
    HumanMessage,
    RemoveMessage,
    SystemMessage,
    ToolMessage,
)
from langchain_core.outputs import ChatGeneration, LLMResult
from langchain_core.runnables.config import get_async_callback_manager_for_config
from langgraph.config import get_config
from langgraph.constants import TAG_NOSTREAM
from langgraph.runtime import get_runtime
from langgraph.types import Command, interrupt

from benthic.managed.node.process import Node, Paused

_CLASSES: dict[str, Any] = {
    "ai": AIMessage,
    "chat": ChatMessage,
    "human": HumanMessage,
    "system": SystemMessage,
    "tool": ToolMessage,
}
_RENAMED = ("structured_response", "jump_to")
_INTERNAL_STATE = ("messages", "pending_approvals", "decisions", "jump_to")
_INTERNAL_CONFIG = ("__", "checkpoint_", "langgraph_", "benthic_")


def snake(name: str) -> str:
    return re.sub(r"(?<=[a-z0-9])(?=[A-Z])|(?<=[A-Z])(?=[A-Z][a-z])", "_", name).lower()


def camel(name: str) -> str:
    return re.sub(r"_([a-z])", lambda match: match[1].upper(), name.replace("_sse_", "SSE_"))


def camel_keys(values: Mapping[str, Any]) -> dict[str, Any]:
    return {camel(key): value for key, value in values.items()}


_VALUES = ("trusted_backend", "validated_token", "enqueue_run", "read_metadata", "update_metadata")
_TERMS = {"True": "true", "False": "false"}


def in_typescript_terms(message: str, entry: str) -> str:
    """Rewords an error from the checks that both languages share. What it quotes is the author's own."""

    def reword(match: re.Match[str]) -> str:
        word = match[0]
        is_suggested = message[: match.start()].endswith(("no key ", "mean ", "no field "))
        if word.strip("'") in _VALUES or (word[0] in "'\"" and not is_suggested):
            return word
        return _TERMS.get(word) or camel(word)

    reworded = re.sub(r"""'[^' ]*'|"[^" ]*"|\b[a-z]+(?:_[a-z]+)+\b|\bTrue\b|\bFalse\b""", reword, message)
    for python, typescript in (
        ("agent.py", entry),
        ("limits.py", "limits.ts"),
        ("identity.py", "identity.ts"),
        ("sandbox/__init__.py", "sandbox/index.ts"),
        ('add | {"id": "NAME"}', 'write { ...provider, id: "NAME" }'),
        ("a dict", "an object"),
    ):
        reworded = reworded.replace(python, typescript)
    return re.sub(r"(\w)=(true|false|\")", r"\1: \2", reworded)


class Messages:
    """Numbers the messages that are sent, so that one which comes back unchanged is the very same."""

    def __init__(self) -> None:
        self._sent: list[BaseMessage] = []
        self._numbers: dict[int, int] = {}

    def write(self, message: BaseMessage) -> dict[str, Any]:
        if id(message) in self._numbers:
            return {"number": self._numbers[id(message)]}
        self._numbers[id(message)] = len(self._sent)
        self._sent.append(message)
        kind = message.type.removesuffix("MessageChunk").lower()
        fields = {name: value for name, value in vars(message).items() if value is not None}
        return fields | {"type": kind, "number": len(self._sent) - 1}

    def read(self, fields: Mapping[str, Any]) -> Any:
        if "number" in fields:
            return self._sent[fields["number"]]
        if fields["type"] == "remove":
            return RemoveMessage(fields["id"])
        given = {name: value for name, value in fields.items() if value is not None and name != "type"}
        return _CLASSES[fields["type"]](**given)

    def read_update(self, update: Mapping[str, Any]) -> dict[str, Any]:
        read = {snake(key) if snake(key) in _RENAMED else key: value for key, value in update.items()}
        return read | (
            {"messages": [self.read(each) for each in read["messages"]]} if "messages" in read else {}
        )

    def read_outcome(self, outcome: Mapping[str, Any]) -> Any:
        if "message" in outcome:
            return self.read(outcome["message"])
        return Command(update=self.read_update(outcome["update"]))


class _ModelCalls:
    """Passes the model calls that the author's code makes in Node to the run's callbacks, as if made here."""

    def __init__(self) -> None:
        self._open: dict[str, AsyncCallbackManagerForLLMRun] = {}

    async def start(self, id: str, prompt: str, metadata: dict[str, Any]) -> None:
        callbacks = get_async_callback_manager_for_config(get_config())
        callbacks.add_tags([TAG_NOSTREAM])
        callbacks.add_metadata(metadata)
        [self._open[id]] = await callbacks.on_chat_model_start({}, [[HumanMessage(prompt)]])

    async def end(self, id: str, text: str = "", usage: Any = None, error: str | None = None) -> None:
        if not (call := self._open.pop(id, None)):
            return
        if error is not None:
            await call.on_llm_error(RuntimeError(error))
        else:
            reply = AIMessage(text, usage_metadata=usage)
            await call.on_llm_end(LLMResult(generations=[[ChatGeneration(message=reply)]]))

    async def close(self) -> None:
        while self._open:
            await self._open.popitem()[1].on_llm_error(asyncio.CancelledError())


class Exchange:
    def __init__(self, node: Node, state: Mapping[str, Any]) -> None:
        self._node = node
        self._runtime: Any = get_runtime()
        self.messages = Messages()
        self._state = {
            camel(key) if key in _RENAMED else key: value
            for key, value in state.items()
            if key not in _INTERNAL_STATE
        } | {"messages": [self.messages.write(each) for each in state["messages"]]}

    async def call(
        self,
        operation: str,
        handle: str,
        handler: Callable[[Any], Awaitable[Any]] | None = None,
        **args: Any,
    ) -> Any:
        models = _ModelCalls()

        async def serve(what: str, asked: Any) -> Any:
            if what == "handler" and handler:
                return await handler(asked)
            if what in ("modelStart", "modelEnd"):
                return await (models.start if what == "modelStart" else models.end)(**asked)
            if what == "write":
                return self._runtime.stream_writer(asked)
            return await (self._store(**asked) if what == "store" else self._credentials(**asked))

        configurable = get_config()["configurable"]
        answers: list[Any] = []
        args |= {
            "state": self._state,
            "context": self._runtime.context or {},
            "configurable": {
                key: value for key, value in configurable.items() if not key.startswith(_INTERNAL_CONFIG)
            },
            "identity": getattr(self._runtime, "identity", None),
            "hasCredentials": hasattr(self._runtime, "credentials"),
            "answers": answers,
        }
        while True:
            try:
                return await self._node.call(operation, handle, args, serve)
            except Paused as paused:  # on a resumed run this gives the answer, with which the code runs again
                answers.append(interrupt(paused.question))
            finally:
                await models.close()

    async def _credentials(self, target: Mapping[str, Any], options: Mapping[str, Any]) -> Any:
        return camel_keys(await self._runtime.credentials.for_(target, options))

    async def _store(self, method: str, namespace: Any = None, **given: Any) -> Any:
        options = {
            snake(name): tuple(each) if name in ("prefix", "suffix") else each for name, each in given.items()
        }
        labels = [] if namespace is None else [tuple(namespace)]
        found = await getattr(self._runtime.store, f"a{snake(method)}")(*labels, **options)
        if method == "search":
            return [camel_keys(item.dict()) for item in found]
        return camel_keys(found.dict()) if method == "get" and found else found
