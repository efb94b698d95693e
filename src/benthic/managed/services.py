"""What all the runs of one project share."""

from dataclasses import dataclass

import sqlalchemy as sql

from benthic.base.errors import BenthicError
from benthic.hub.client import HttpHub
from benthic.hub.store import DatabaseHub, Hub
from benthic.managed.connector_tools import ConnectorTools
from benthic.managed.context import Context
from benthic.managed.declarations import Declarations
from benthic.managed.environment import Environment
from benthic.managed.identity.caller import Caller
from benthic.managed.mounts import Memory
from benthic.managed.sandboxes.pool import Sandboxes
from benthic.web.client import JsonClient


@dataclass(frozen=True)
class ProjectServices:
    environment: Environment
    declared: Declarations
    hub: Hub
    context: Context
    sandboxes: Sandboxes | None
    connector_tools: ConnectorTools

    def memory(self, caller: Caller | None) -> Memory:
        declared = self.declared
        return Memory.of(
            self.hub, self.environment, declared.identity, caller, disabled=declared.agent.disable_memory
        )

    def close(self) -> None:
        self.connector_tools.close()
        self.declared.close()
        if self.sandboxes:
            self.sandboxes.close()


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
