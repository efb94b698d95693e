"""What all the runs of one project share."""

from dataclasses import dataclass

from benthic.hub.store import Hub
from benthic.managed.connectors.tools import ConnectorTools
from benthic.managed.context import Context
from benthic.managed.declarations import Declarations
from benthic.managed.environment import Environment
from benthic.managed.files.memory import Memory
from benthic.managed.identity.caller import Caller
from benthic.managed.sandboxes.pool import Sandboxes


@dataclass(frozen=True)
class Services:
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
