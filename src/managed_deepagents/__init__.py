"""Declarations for a managed agent project. They hold checked data; `mda` turns them into a served agent."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from managed_deepagents import auth, channels, connections, connectors
from managed_deepagents.agent import DeepAgentDefinition, define_deep_agent
from managed_deepagents.channels import ChannelInfo, HttpChannel, HttpChannelRequest, ManagedChannelContext
from managed_deepagents.connections import (
    ConnectionNotFoundError,
    CredentialAuthorizationRequiredError,
    CredentialStoreError,
    InvalidAgentAuthEndpointError,
    basic,
    bearer,
)
from managed_deepagents.connectors.mcp import McpServersDefinition, define_mcp
from managed_deepagents.identity import define_identity, providers
from managed_deepagents.limits import define_limits
from managed_deepagents.memory import MemoryDefinition, MemoryLayer, define_memory
from managed_deepagents.sandbox import SandboxDefinition, define_sandbox
from managed_deepagents.schedules import RuntimeSchedules, ScheduleNotFoundError, define_schedule

if TYPE_CHECKING:
    from managed_deepagents.runtime import (
        AgentEntry,
        AgentFactory,
        ManagedDeepAgentRuntime,
        ManagedRuntime,
        ManagedServerInfo,
        ManagedServerRuntime,
        ManagedToolRuntime,
    )

# Names for authors' annotations. The values are plain dicts, lists and text.
ChannelContentMessage = ChannelContext = ChannelEvent = ChannelMessage = ChannelNativeMessage = dict[str, Any]
GeneratedSkill = HttpChannelInboundMessage = HttpChannelParseResult = HttpChannelPostInput = dict[str, Any]
HttpMcpServerConfig = HttpPostedMessage = McpServersConfig = NormalizedChannelEvent = dict[str, Any]
OutboundMessage = PostedChannelMessage = PromptResponse = RemoteMcpServerConfig = dict[str, Any]
ScheduleOwner = SchedulePage = SchedulePatch = ScheduleRecord = SlackPromptResponse = dict[str, Any]
SseMcpServerConfig = dict[str, Any]
ManagedRunContext = dict[str, Any] | ManagedChannelContext
MessageContent = str | list[dict[str, Any]]
McpSelection = list[McpServersDefinition]
SkillSelection = list[str | dict[str, Any]]
JsonValue = Any
INTERRUPT_CORRELATION_KEY = "mda_correlation_id"

__all__ = [
    "AgentEntry",
    "AgentFactory",
    "ChannelInfo",
    "ConnectionNotFoundError",
    "CredentialAuthorizationRequiredError",
    "CredentialStoreError",
    "DeepAgentDefinition",
    "HttpChannel",
    "HttpChannelRequest",
    "InvalidAgentAuthEndpointError",
    "ManagedChannelContext",
    "ManagedDeepAgentRuntime",
    "ManagedRuntime",
    "ManagedServerInfo",
    "ManagedServerRuntime",
    "ManagedToolRuntime",
    "McpServersDefinition",
    "MemoryDefinition",
    "MemoryLayer",
    "RuntimeSchedules",
    "SandboxDefinition",
    "ScheduleNotFoundError",
    "auth",
    "basic",
    "bearer",
    "channels",
    "connections",
    "connectors",
    "define_deep_agent",
    "define_identity",
    "define_limits",
    "define_mcp",
    "define_memory",
    "define_sandbox",
    "define_schedule",
    "providers",
]


def __getattr__(name: str) -> Any:
    """The runtime types load LangGraph, which a build has no need of."""
    if name in __all__:
        return getattr(import_module("managed_deepagents.runtime"), name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
