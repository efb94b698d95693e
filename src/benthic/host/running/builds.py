"""A build on the host: the uploaded files, and the environment that uv makes for them."""

import asyncio
import json
import platform
import shutil
import sys
import tomllib
from collections.abc import Collection, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from packaging.specifiers import SpecifierSet

from benthic.base.children import Watchdog
from benthic.base.errors import BenthicError
from benthic.db.queries import Row
from benthic.host import protocol
from benthic.host.running.process import Process, RevisionLog, machine_variables
from benthic.managed.environment import Pin
from benthic.managed.node.modules import node_install_command

BUILD_SECONDS = 1800
BUILDS_KEPT = 10
ENVIRONMENTS_KEPT = 2
_MARKER, _FORMAT = "_mda_build.json", 1


@dataclass(frozen=True)
class BuildFacts:
    assistant: str
    has_identity: bool
    pin: Pin | None


class HostedBuild:
    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.app = folder / "app"
        self._venv = folder / "venv"
        self._stamp = folder / "installed"
        self.python = self._venv / "bin" / "python"

    def facts(self) -> BuildFacts:
        try:
            marker = json.loads((self.app / _MARKER).read_bytes())
            config = json.loads((self.app / "langgraph.json").read_bytes())
            if marker["format"] != _FORMAT:
                raise BenthicError("This build was made by a newer Benthic. Upgrade the host.")
            return BuildFacts(str(marker["name"]), bool(config.get("auth")), Pin.read(self.app))
        except (OSError, ValueError, KeyError, TypeError, AttributeError) as error:
            raise BenthicError(
                "This host runs only builds made by Benthic's `mda`. Deploy the project with that one."
            ) from error

    @property
    def is_installed(self) -> bool:
        return self._stamp.exists() and self.python.exists()

    async def install(self, journal: RevisionLog, watchdog: Watchdog) -> None:
        """It gets no secret. The uv.lock that it leaves gives a later rollback the same versions."""
        if not (uv := shutil.which("uv")):
            raise BenthicError("The host can't find `uv`. Install it on the host's PATH, and deploy again.")
        variables = machine_variables("UV_", "NPM_CONFIG_", "XDG_") | {"HOME": str(Path.home())}
        variables |= {"UV_PROJECT_ENVIRONMENT": str(self._venv), "NO_COLOR": "1"}
        steps = {"uv": [uv, "sync", "--no-dev", *self._python_choice()]}
        if npm := await asyncio.to_thread(node_install_command, self.app):
            steps["npm"] = npm
        try:
            async with asyncio.timeout(BUILD_SECONDS):
                for name, command in steps.items():
                    await self._run(name, command, variables, journal, watchdog)
        except TimeoutError:
            raise BenthicError(f"The build took more than {BUILD_SECONDS // 60} minutes.") from None
        self._stamp.touch()

    def share_bytecode(self, earlier: "HostedBuild") -> None:
        """Compiling is most of a first start. uv links files from its cache, so most are the same ones."""
        for compiled in earlier._venv.glob("lib/**/__pycache__/*.pyc"):
            cached = compiled.relative_to(earlier._venv)
            source = cached.parent.with_name(f"{cached.name.partition('.')[0]}.py")
            with suppress(OSError):
                if (self._venv / source).samefile(earlier._venv / source):
                    (self._venv / cached).parent.mkdir(exist_ok=True)
                    (self._venv / cached).hardlink_to(compiled)

    def uninstall(self) -> None:
        self._stamp.unlink(missing_ok=True)
        shutil.rmtree(self._venv, ignore_errors=True)

    async def _run(
        self,
        name: str,
        command: Sequence[str],
        variables: Mapping[str, str],
        journal: RevisionLog,
        watchdog: Watchdog,
    ) -> None:
        journal.note(f"Installing dependencies with {name}.")
        process = Process(command, self.app, variables, journal, watchdog)
        try:
            if await process.ended():
                raise BenthicError(f"{name} could not install the dependencies ({process.child.outcome}).")
        finally:
            await process.kill()

    def _python_choice(self) -> list[str]:
        """The host's own if it will do, since that needs no download. uv reports a bad pyproject.toml."""
        with suppress(OSError, ValueError, KeyError, TypeError):
            wanted = tomllib.loads((self.app / "pyproject.toml").read_text())["project"]["requires-python"]
            suits = SpecifierSet(wanted).contains(platform.python_version(), prereleases=True)
            if suits and not (self.app / ".python-version").exists():
                return ["--python", sys.executable]
        return []


def prune(folders: Sequence[Path], revisions: Sequence[Row], in_use: Collection[str]) -> None:
    """Keeps the files of the last good builds, and the environments of the very last."""
    good = list(dict.fromkeys(each["build"] for each in revisions if each["status"] == protocol.DEPLOYED))
    busy = {*in_use, *(each["build"] for each in revisions if each["status"] in protocol.UNDER_WAY)}
    for folder in folders:
        if folder.name not in (*busy, *good[:BUILDS_KEPT]):
            shutil.rmtree(folder, ignore_errors=True)
        elif folder.name not in (*busy, *good[:ENVIRONMENTS_KEPT]):
            HostedBuild(folder).uninstall()
