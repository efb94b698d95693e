"""What all the runs of one project share."""

import asyncio
import logging
import sys
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager, nullcontext
from dataclasses import dataclass, field, replace

import sqlalchemy as sql
from langgraph.config import get_config
from langgraph_sdk import get_client
from langgraph_sdk.client import LangGraphClient

from benthic.base.errors import BenthicError
from benthic.hub.client import HttpHub
from benthic.hub.store import DatabaseHub, Hub, revise
from benthic.managed.connector_tools import ConnectorTools
from benthic.managed.context import Context
from benthic.managed.declarations import Declarations
from benthic.managed.environment import Environment
from benthic.managed.identity.access import Ingress
from benthic.managed.identity.caller import Caller
from benthic.managed.mounts import AGENT, USER, Memory
from benthic.managed.sandboxes.pool import Sandboxes
from benthic.web.client import JsonClient
from managed_deepagents import MemoryDefinition

SERVICES_KEY = "__mda_services"  # in the graph's config, where every subagent inherits it
_OPT_IN = "memories/opt-in.json"  # in the deployment's repo, outside every mount

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class ProjectServices:
    environment: Environment
    declared: Declarations
    hub: Hub
    context: Context
    sandboxes: Sandboxes | None
    connector_tools: ConnectorTools
    ingress: Ingress | None
    allowed: frozenset[str] | None = None  # the declared memory layers that one run gets
    scheduling: asyncio.Lock = field(default_factory=asyncio.Lock)
    also_close: list[Callable[[], None]] = field(default_factory=list)

    def memory(self, caller: Caller | None) -> Memory:
        declared = self.declared
        if declared.memory is None:
            scope = declared.identity["scoping"]["memory"] if declared.identity else "agent"
            scopes = {USER: scope} if scope == "agent" or (caller and scope != "none") else {}
        else:
            layers = self._shown_layers() if self.allowed is None else self.allowed
            scopes = {AGENT: "agent"} if "agent" in layers else {}
            scopes |= {USER: "actor"} if "user" in layers and caller and caller.is_person else {}
        return Memory(self.hub, self.environment, {} if declared.agent.disable_memory else scopes, caller)

    def _shown_layers(self) -> set[str]:
        """Outside a run, callers see their own memory, and the shared one only if no run is denied it."""
        if self.declared.factory:
            return {"user"}
        layers = self.declared.memory.layers if self.declared.memory else {}
        return {name for name, layer in layers.items() if name == "user" or not layer.allow}

    @asynccontextmanager
    async def client(self, caller: Caller | None) -> AsyncIterator[LangGraphClient]:
        """The agent server that this process is, with the rights of `caller`."""
        require_own_server("runtime.schedules")
        with self.ingress.vouching_for(caller) if self.ingress and caller else nullcontext() as headers:
            async with get_client(api_key=None, headers=headers) as client:
                yield client

    def close(self) -> None:
        for close in self.also_close:
            close()
        self.connector_tools.close()
        self.declared.close()
        if self.sandboxes:
            self.sandboxes.close()


def is_langchains_server() -> bool:
    return "langgraph_api" in sys.modules


def require_own_server(feature: str) -> None:
    """LangChain's server skips auth for calls from its own process, so callers would not be kept apart."""
    if is_langchains_server():
        raise BenthicError(f"{feature} needs Benthic's server. Deploy to a host, or use `mda serve`.")


def current_services() -> ProjectServices | None:
    try:
        found = get_config().get("configurable", {}).get(SERVICES_KEY)
    except RuntimeError:  # outside any run
        return None
    return found if isinstance(found, ProjectServices) else None


def keep_memory_off(declared: Declarations, hub: Hub, repo: str) -> Declarations:
    """Once a deployment's memory has been opt-in, no edit or deleted file turns on the shared default."""
    if declared.is_current:
        revise(hub, repo, lambda stored: {} if _OPT_IN in stored else {_OPT_IN: '{"format": 1}'})
    elif not (declared.identity or declared.agent.disable_memory) and _OPT_IN in hub.read(repo).files:
        log.warning("Memory stays off, as it was for this agent's earlier code. Declare it in memory.py.")
        return replace(declared, memory=MemoryDefinition({}))
    return declared


def open_hub(environment: Environment, database: sql.Engine) -> Hub:
    """A deployed build uses the hub that it was deployed to. Any other keeps one in its own database."""
    if not environment.pin:
        return DatabaseHub(database)
    variable = environment.variable
    if url := variable("MDA_HUB_URL"):
        return HttpHub(JsonClient(url, {"x-api-key": variable("MDA_HUB_KEY")}))
    if not (key := variable("LANGSMITH_API_KEY", "LANGCHAIN_API_KEY")):
        raise BenthicError("This build reads its instructions from the Context Hub. Set LANGSMITH_API_KEY.")
    return HttpHub(
        JsonClient(environment.pin.url, {"x-api-key": key, "x-tenant-id": variable("LANGSMITH_WORKSPACE_ID")})
    )
