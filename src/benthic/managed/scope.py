"""The outermost middleware: binds each model and tool call to its caller, and makes the system prompt.

The prompt is made for each model call, and never stored.

"""

import threading
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from functools import cache
from typing import Any
from weakref import WeakValueDictionary

from langchain.agents.middleware.types import ExtendedModelResponse, ModelRequest, ToolCallRequest
from langchain_core.messages import AnyMessage, ChatMessage, HumanMessage, SystemMessage
from langgraph.config import get_config
from langgraph.errors import GraphBubbleUp
from langgraph.types import Command

from benthic.agent.approval import NotRun
from benthic.agent.spec import PromptText
from benthic.agent.sync_async import AroundModel, AroundTool, CallModel, CallTool, Io, ToolOutcome
from benthic.agent.toolbox import Toolbox
from benthic.base.errors import BenthicError
from benthic.base.text import packaged_prompt
from benthic.managed.call import ServedCall, current_call
from benthic.managed.identity.access import thread_owner
from benthic.managed.identity.caller import Caller, digest
from benthic.managed.identity.runtime import current_caller
from benthic.managed.mounts import (
    AGENT,
    HOT,
    MEMORY,
    ORG,
    FilesState,
    Memory,
    Mounts,
    StepWrites,
    ThreadFiles,
)
from benthic.managed.sandboxes.pool import SKILLS_COPY, Box
from benthic.managed.services import ProjectServices, current_services
from benthic.models.faults import explanation_of
from benthic.web.logs import log_tool_failure

MAX_HOT_CHARACTERS = 30_000
_MAX_LISTED = 100
_SHARED = " All your users share them, so save nothing private there."
_IN_THREAD = "- Files that you write belong to this conversation. Paths start at /."
_IN_SANDBOX = (
    "- Files and commands are in a sandbox, which may be replaced after a long pause. /skills and "
    f"/memories are outside it, for file tools only; run a skill's scripts from their copy in {SKILLS_COPY}/."
)


def fixed_part(instructions: str, skills: str, *, has_sandbox: bool) -> str:
    base = packaged_prompt("managed", "base", files=_IN_SANDBOX if has_sandbox else _IN_THREAD)
    return "\n\n".join(filter(None, [instructions, base, skills]))


def memory_part(memory: Memory) -> str:
    files, parts = memory.contents(), []
    for mount in memory.scopes:
        hot = files.pop(mount + HOT).strip() or "(empty)"
        cut = (
            "\n[Cut short. Read the file for the rest, and shorten it.]"
            if len(hot) > MAX_HOT_CHARACTERS
            else ""
        )
        words = {"mount": mount, "audience": _SHARED if mount == AGENT else ""}
        parts.append(packaged_prompt("managed", "memory", hot=hot[:MAX_HOT_CHARACTERS] + cut, **words))
    for below, heading in ((MEMORY, "Other memory files"), (ORG, "The organisation's facts, read-only")):
        if names := sorted(path for path in files if path.startswith(below)):
            more = f", and {len(names) - _MAX_LISTED} more" if len(names) > _MAX_LISTED else ""
            parts.append(f"{heading}: {', '.join(names[:_MAX_LISTED])}{more}")
    return "\n".join(parts)


class GivenPrompt:
    """The `SystemPrompt` that outer middleware set. It isn't stored, and no client can supply one."""

    def for_request(self, messages: Sequence[AnyMessage], given: str) -> PromptText:
        return PromptText(given)

    def update(self, messages: Sequence[AnyMessage]) -> HumanMessage | None:
        return None


class ServeModel(AroundModel):
    state_schema = FilesState

    def __init__(
        self, services: ProjectServices, toolbox: Toolbox, prompt: str, *, has_connectors: bool
    ) -> None:
        self._services, self._toolbox, self._prompt = services, toolbox, prompt
        self._has_connectors = has_connectors

    async def around(self, request: ModelRequest[Any], call: CallModel, io: Io) -> Any:
        with _serving(self._services, request.state, request.runtime) as served:
            late = await self.connector_tools(io)
            prompt = f"{self._prompt}\n\n{await io.blocking(memory_part, served.memory)}".strip()
            if (caller := current_caller()) and not caller.is_trusted:
                request = request.override(messages=list(map(_without_authority, request.messages)))
            request = request.override(system_message=SystemMessage(prompt), tools=[*request.tools, *late])
            try:
                response = await call(request)
            except Exception as error:
                if explanation := explanation_of(error):
                    raise BenthicError(explanation) from error
                raise
        changes = served.thread.changes
        return ExtendedModelResponse(response, Command(update={"files": changes})) if changes else response

    async def connector_tools(self, io: Io) -> list[Any]:
        """Loaded at the first run, so that a server which is down doesn't stop this one from starting."""
        if not self._has_connectors:
            return []
        return await io.blocking(self._services.connector_tools.add_to, self._toolbox)


class ServeTool(AroundTool):
    def __init__(self, services: ProjectServices, model: ServeModel) -> None:
        self._services, self._model = services, model

    async def around(self, request: ToolCallRequest, call: CallTool, io: Io) -> ToolOutcome:
        with _serving(self._services, request.state, request.runtime) as served:
            if request.tool is None:  # it may be a connector's, in a run that was resumed after a restart
                await self._model.connector_tools(io)
            outcome = await call(request)
        if not (changes := served.thread.changes):
            return outcome
        command = outcome if isinstance(outcome, Command) else Command(update={"messages": [outcome]})
        update = dict(command.update or {})
        return replace(command, update=update | {"files": changes | update.get("files", {})})


class LogFailures(AroundTool):
    """Logs what an author's middleware raises around a tool, which otherwise only the model is told."""

    async def around(self, request: ToolCallRequest, call: CallTool, io: Io) -> ToolOutcome:
        try:
            return await call(request)
        except Exception as error:
            if not isinstance(error, GraphBubbleUp | NotRun):
                log_tool_failure(request.tool_call["name"], error)
            raise


def _without_authority(message: AnyMessage) -> AnyMessage:
    """A client can put any role in a thread, and must not speak as the instructions do."""
    if isinstance(message, SystemMessage | ChatMessage):
        return HumanMessage(message.content, id=message.id)
    return message


_steps: WeakValueDictionary[object, StepWrites] = WeakValueDictionary()
_steps_lock = threading.Lock()


@contextmanager
def _serving(services: ProjectServices, state: Any, runtime: Any) -> Iterator[ServedCall]:
    caller = current_caller()
    if services.declared.identity and caller is None:
        raise BenthicError("This project has identity.py, but the run has no verified caller.")
    thread, memory = _thread_files(state, runtime), (current_services() or services).memory(caller)
    with ExitStack() as stack:
        pool, thread_id = services.sandboxes, current_thread_id()

        @cache
        def sandbox() -> Box:
            assert pool
            return stack.enter_context(pool.use(sandbox_key(services, caller, thread_id), services.context))

        call = ServedCall(
            state,
            runtime,
            memory,
            thread,
            Mounts(services.context.files, memory, thread),
            sandbox if pool else None,
        )
        stack.callback(current_call.reset, current_call.set(call))
        yield call


def current_thread_id() -> str:
    return str(get_config().get("configurable", {}).get("thread_id", ""))


def _thread_files(state: Any, runtime: Any) -> ThreadFiles:
    stored = state.get("files") or {}
    if task := current_call.get(None):
        task.thread.adopt(stored)  # what this subagent wrote before a pause
        return ThreadFiles(task.thread.step, task.thread)
    key = (current_thread_id(), runtime.execution_info.checkpoint_id)
    with _steps_lock:
        return ThreadFiles(_steps.setdefault(key, StepWrites(stored)))


def sandbox_key(services: ProjectServices, caller: Caller | None, thread_id: str) -> str:
    declared, repo = services.declared, services.environment.repo
    if declared.sandbox and declared.sandbox.options["scope"] == "agent":
        return digest(repo, caller.key("tenant") if caller and caller.tenant else None)
    if not thread_id:
        raise BenthicError("Each thread has its own sandbox, and this run has no thread.")
    # With the owner, because the ID of a deleted thread can be taken by anybody.
    return digest(
        repo, thread_owner(caller, declared.identity) if caller and declared.identity else None, thread_id
    )
