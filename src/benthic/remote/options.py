"""The options of remote sandboxes."""

import os
from pathlib import Path
from typing import TYPE_CHECKING

from benthic.base.errors import BenthicError, UsageError
from benthic.base.frozen import frozen

if TYPE_CHECKING:  # the command line imports this module, and must stay quick
    from benthic.settings.load import Configuration, Settings

SANDBOX_TYPES = ("modal", "daytona", "runloop", "langsmith", "agentcore", "docker")
DEFAULT_IMAGE = "python:3.13"  # for vendors that have no default with Python and git
DEFAULT_LIFETIME_MINUTES = 8 * 60
_LONGEST_MINUTES = {"agentcore": 8 * 60, "modal": 24 * 60}
_USUAL_LONGEST_MINUTES = 48 * 60
_ID_PREFIXES = {"dbx_": "runloop", "sb-": "modal"}


@frozen
class SandboxOptions:
    kind: str
    id: str | None = None
    setup: Path | None = None

    @classmethod
    def parse(cls, kind: str | None, sandbox_id: str | None, setup: str | None) -> "SandboxOptions | None":
        """Read `--sandbox`, `--sandbox-id` and `--sandbox-setup`."""
        if sandbox_id is not None and not sandbox_id.strip():
            raise UsageError("--sandbox-id is empty. Leave it out to create a new sandbox.")
        if kind is None and sandbox_id:
            kind = next((name for start, name in _ID_PREFIXES.items() if sandbox_id.startswith(start)), None)
        if kind is not None:
            script = None if setup is None else Path(os.path.expanduser(setup))
            return cls(kind, sandbox_id and sandbox_id.strip(), script)
        if sandbox_id or setup is not None:
            flag = "--sandbox-id" if sandbox_id else "--sandbox-setup"
            raise UsageError(f"{flag} needs --sandbox, with one of {', '.join(SANDBOX_TYPES)}.")
        return None


@frozen
class SandboxConfig:
    image: str | None
    lifetime_minutes: int


def sandbox_config(settings: "Settings", kind: str) -> SandboxConfig:
    table = settings.config.table("sandboxes").table(kind)
    minutes = table.get("lifetime_minutes", int)
    longest = _LONGEST_MINUTES.get(kind, _USUAL_LONGEST_MINUTES)
    if minutes is not None and not 1 <= minutes <= longest:
        raise table.error("lifetime_minutes", f"must be from 1 to {longest}")
    return SandboxConfig(table.get("image", str), minutes or DEFAULT_LIFETIME_MINUTES)


def setup_values(settings: "Settings") -> dict[str, str]:
    """The variables that a setup script may name, which include the project's whole .env."""
    from benthic.settings.variables import read_env_file

    values = dict(settings.variables)
    for folder in (settings.project.root, settings.project.user_cwd):
        values |= {name: value for name, value in read_env_file(folder / ".env").items() if value}
    return values | {name: value for name, value in settings.launch_env.items() if value}


class VendorNeeds(BenthicError):
    """A vendor's key or region is missing. Whoever asked for the sandbox knows where such things go."""

    def __init__(self, what: str) -> None:
        super().__init__(f"The sandbox needs {what}.")
        self.what = what


def require_key(settings: "Configuration", *names: str) -> str:
    if key := settings.variable(*names):
        return key
    raise VendorNeeds(names[0])
