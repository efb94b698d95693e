"""What all of a host's deployments share."""

import asyncio
from dataclasses import dataclass, field
from pathlib import Path

from benthic.base.children import Watchdog
from benthic.host.folder import DataFolder
from benthic.host.store.database import HostStore
from benthic.host.store.vault import Vault
from benthic.hub.store import DatabaseHub

BUILDS_AT_ONCE = 4


@dataclass(frozen=True)
class HostServices:
    folder: DataFolder
    store: HostStore
    vault: Vault
    hub: DatabaseHub
    url: str  # by which a revision reaches the hub
    sockets: Path
    watchdog: Watchdog
    building: asyncio.Semaphore = field(default_factory=lambda: asyncio.Semaphore(BUILDS_AT_ONCE))
    hub_keys: dict[str, tuple[str, str]] = field(default_factory=dict)  # to the workspace and the repo
