"""Opens the remote sandbox that the command line asks for, if any."""

from contextlib import AbstractContextManager, nullcontext
from typing import TYPE_CHECKING

from benthic.base.console import warn
from benthic.remote.options import SandboxOptions
from benthic.settings.load import Settings

if TYPE_CHECKING:
    from benthic.remote.connection import Connection


def opened_sandbox(
    wanted: SandboxOptions | None, settings: Settings
) -> AbstractContextManager["Connection | None"]:
    if wanted is None:
        return nullcontext()
    from benthic.remote.lifecycle import open_sandbox

    return open_sandbox(wanted, settings, warn)
