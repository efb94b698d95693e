"""A build on the host: the uploaded files, and the environment that uv makes for them."""

import asyncio
import json
import os
import platform
import shutil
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
from benthic.host.isolation import PYTHON, Isolation, ProcessLaunch, ProcessView
from benthic.host.running.process import Process, RevisionLog
from benthic.host.uv import uv_sync
from benthic.managed.environment import Pin
from benthic.managed.node.modules import node_install_command

BUILD_SECONDS = 1800
BUILDS_KEPT = 10
ENVIRONMENTS_KEPT = 2
_MARKER, _FORMAT = "_mda_build.json", 1
# What the stamp holds. A host that ran builds without a sandbox left it empty.
_BEGUN, _DONE = "begun", "done"


@dataclass(frozen=True)
class BuildFacts:
    assistant: str
    has_identity: bool
    pin: Pin | None
    graphs: Sequence[str]  # those of a LangGraph app; a managed project has none of its own


class HostedBuild:
    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.app = folder / "app"
        self.venv = folder / "venv"
        self.stamp = folder / "installed"
        self.python = self.venv / "bin" / "python"

    def own(self, name: str) -> Path:
        """Return a file or folder of the app, for the host to open. Installing it may have left links."""
        path = self.app / name
        if path.resolve() != path or not (path.is_file() or path.is_dir()):
            raise BenthicError(
                f"The build has no {name}. This host runs only builds made by Benthic's `mda`."
            )
        return path

    def facts(self) -> BuildFacts:
        try:
            marker = json.loads(self.own(_MARKER).read_bytes())
            config = json.loads(self.own("langgraph.json").read_bytes())
            if marker["format"] != _FORMAT:
                raise BenthicError("This build was made by a newer Benthic. Upgrade the host.")
            graphs = [str(name) for name in marker.get("graphs", ())]
            return BuildFacts(str(marker["name"]), bool(config.get("auth")), Pin.read(self.app), graphs)
        except (OSError, ValueError, KeyError, TypeError, AttributeError) as error:
            raise BenthicError(
                "This host runs only builds made by Benthic's `mda`. Deploy the project with that one."
            ) from error

    @property
    def is_installed(self) -> bool:
        return self._stamped() in ("", _DONE) and self.python.exists()

    @property
    def is_from_unconfined_host(self) -> bool:
        return self._stamped() == ""

    async def install(
        self,
        isolation: Isolation,
        variables: Mapping[str, str],
        view: ProcessView,
        journal: RevisionLog,
        watchdog: Watchdog,
    ) -> None:
        """Install its packages. The uv.lock that this leaves gives a later rollback the same versions."""
        uv, variables = uv_sync(self.app, self.venv, variables, who="The host", needs="the agent's packages")
        steps = {"uv": uv if "UV_PYTHON" in variables else [*uv, *self._python_choice()]}
        if npm := await asyncio.to_thread(node_install_command, self.app):
            steps["npm"] = [shutil.which("npm", path=variables["PATH"]) or npm[0], *npm[1:]]
        await asyncio.to_thread(self.uninstall)
        self.stamp.write_text(_BEGUN)
        try:
            async with asyncio.timeout(BUILD_SECONDS):
                for name, command in steps.items():
                    await self._run(name, isolation.launch(command, variables, view), journal, watchdog)
        except TimeoutError:
            raise BenthicError(f"The build took more than {BUILD_SECONDS // 60} minutes.") from None
        if self.venv.is_symlink():
            raise BenthicError("Installing the packages put a link in the place of their folder.")
        self.stamp.write_text(_DONE)

    def share_bytecode(self, earlier: "HostedBuild") -> None:
        """Link the bytecode of files that both have from uv's cache. Compiling is most of a first start."""
        # By descriptors, since the earlier one is running and could swap a folder for a link.
        for parent, _, names, descriptor in os.fwalk(earlier.venv):
            cache = self.venv / Path(parent).relative_to(earlier.venv)
            if cache.name != "__pycache__" or Path(os.path.realpath(cache)) != cache:
                continue
            for name in names:
                source = f"{name.partition('.')[0]}.py"
                with suppress(OSError):
                    if cache.with_name(source).samefile(Path(parent).with_name(source)):
                        cache.mkdir(exist_ok=True)
                        os.link(name, cache / name, src_dir_fd=descriptor, follow_symlinks=False)

    def uninstall(self) -> None:
        self.stamp.unlink(missing_ok=True)
        shutil.rmtree(self.venv, ignore_errors=True)

    def _stamped(self) -> str | None:
        return self.stamp.read_text() if self.stamp.exists() else None

    async def _run(self, name: str, launch: ProcessLaunch, journal: RevisionLog, watchdog: Watchdog) -> None:
        journal.note(f"Installing dependencies with {name}.")
        process = Process(launch, journal, watchdog)
        try:
            if await process.ended():
                raise BenthicError(f"{name} could not install the dependencies ({process.outcome}).")
        finally:
            await process.kill()

    def _python_choice(self) -> list[str]:
        """The host's own if it will do, since that needs no download. uv reports a bad pyproject.toml."""
        with suppress(BenthicError, OSError, ValueError, KeyError, TypeError):
            wanted = tomllib.loads(self.own("pyproject.toml").read_text())["project"]["requires-python"]
            suits = SpecifierSet(wanted).contains(platform.python_version(), prereleases=True)
            if suits and not (self.app / ".python-version").exists():
                return ["--python", PYTHON]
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
