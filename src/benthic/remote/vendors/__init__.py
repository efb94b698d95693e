"""One thin adapter for each kind of sandbox. Each imports its SDK, so load it only when chosen."""

import importlib
from collections.abc import Callable

from benthic.remote.sandbox import VendorSandbox
from benthic.settings.load import Configuration

_NAMES = {"agentcore": "AgentCore", "langsmith": "LangSmith"}


def vendor_class(kind: str) -> Callable[[Configuration], VendorSandbox]:
    """Import a vendor's SDK and our adapter for it. Raises ImportError where the extra is missing."""
    module = importlib.import_module(f"{__name__}.{kind}")
    found: Callable[[Configuration], VendorSandbox] = getattr(
        module, f"{_NAMES.get(kind, kind.title())}Sandbox"
    )
    return found
