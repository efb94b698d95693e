"""Types for what tools, middleware and agent factories are given. Importing this loads LangGraph."""

from collections.abc import Awaitable, Callable
from typing import TYPE_CHECKING, Any, Generic

from langgraph.prebuilt import ToolRuntime
from langgraph.runtime import Runtime, ServerInfo
from langgraph_sdk.runtime import ServerRuntime

from managed_deepagents.agent import DeepAgentDefinition
from managed_deepagents.channels import RuntimeChannel
from managed_deepagents.schedules import RuntimeSchedules

if TYPE_CHECKING:
    from typing_extensions import TypeVar

    ContextT = TypeVar("ContextT", default=Any)
    StateT = TypeVar("StateT", default=Any)

    class ManagedServerInfo(ServerInfo):
        principal: Any
        subject: Any
        link: Any
        source: Any

    class _Managed:
        channel: RuntimeChannel | None
        backend: Any
        schedules: RuntimeSchedules

    class ManagedRuntime(Runtime[Any], _Managed, Generic[ContextT]):
        server_info: ManagedServerInfo | None

    class ManagedToolRuntime(ToolRuntime[Any, Any], _Managed, Generic[ContextT, StateT]):
        server_info: ManagedServerInfo | None

    class ManagedServerRuntime(_Managed, Generic[ContextT]):
        access_context: str
        context: ContextT
        execution_runtime: "ManagedServerRuntime[ContextT] | None"
        store: Any
        user: Any

else:  # LangGraph makes these objects, and the server adds the fields to its classes
    ManagedServerInfo, ManagedRuntime, ManagedToolRuntime = ServerInfo, Runtime, ToolRuntime
    ManagedServerRuntime = ServerRuntime

ManagedDeepAgentRuntime = ManagedToolRuntime
AgentFactory = Callable[[Any], DeepAgentDefinition | Awaitable[DeepAgentDefinition]]
AgentEntry = DeepAgentDefinition | AgentFactory
