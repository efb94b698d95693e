"""How uv fills a build's environment, on a host and under `mda dev`. Light to import."""

import shutil
from collections.abc import Mapping
from pathlib import Path

from benthic.base.errors import BenthicError


class UvMissing(BenthicError):
    """No change to the project can cure this one."""


def uv_sync(
    build: Path, venv: Path, variables: Mapping[str, str], *, who: str, needs: str
) -> tuple[list[str], dict[str, str]]:
    """Return the command that installs a build's dependencies in `venv`, and its variables."""
    if not (uv := shutil.which("uv", path=variables.get("PATH"))):
        raise UvMissing(
            f"{who} cannot find `uv`, and needs it to install {needs}. Install uv, and put it on PATH."
        )
    kept = {name: value for name, value in variables.items() if name != "VIRTUAL_ENV"}
    return [uv, "sync", "--no-dev", "--project", str(build)], kept | {"UV_PROJECT_ENVIRONMENT": str(venv)}
