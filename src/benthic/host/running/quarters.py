"""A deployment's folders, and which of them each of its processes gets."""

import os
import re
import shutil
import subprocess
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from importlib import resources
from pathlib import Path

from benthic.base.errors import BenthicError
from benthic.base.storage import write_private
from benthic.base.text import one_line
from benthic.host.isolation import PYTHON, Isolation, ProcessLaunch, ProcessView, uv_pythons
from benthic.host.running.builds import HostedBuild

_LAYING_SECONDS = 600
_NPM_LOGIN = re.compile(r"^\s*(//|_|key\b|otp\b)|://[^/]*@")


class Quarters:
    def __init__(self, folder: Path, isolation: Isolation, for_database: Sequence[Path]) -> None:
        self.folder, self._isolation, self._for_database = folder, isolation, for_database
        self.data, self.files, self._home = folder / "data", folder / "files", folder / "home"
        self._temp, self._pythons, self._cache = folder / "tmp", folder / "pythons", folder / "cache"

    def clear_temp(self) -> None:
        shutil.rmtree(self._temp, ignore_errors=True)

    @contextmanager
    def installer(self, build: HostedBuild) -> Iterator[tuple[dict[str, str], ProcessView]]:
        """Yield the variables and the view for installing a build's packages. They hold no secret or thread.

        Each deployment has a cache of its own. Environments are hard links into it, so with a shared one a
        write would change a neighbour's code. No link can cross mounts, so meanwhile it moves into the build.
        """
        cache = build.folder / "cache"
        with suppress(OSError):  # there is none yet, or another build has it
            self._cache.rename(cache)
        config = Path(os.environ.get("XDG_CONFIG_HOME") or Path.home() / ".config")
        inherited = self._isolation.variables("UV_", "NPM_CONFIG_")
        variables = {
            name.upper() if name.startswith("npm_") else name: text for name, text in inherited.items()
        }
        npmrc = variables.setdefault("NPM_CONFIG_USERCONFIG", str(self._npm_settings()))
        variables |= {
            "HOME": str(cache),
            "PATH": os.pathsep.join([variables["PATH"], *map(str, sorted(uv_pythons().glob("*/bin")))]),
            "XDG_CONFIG_HOME": str(config),
            "UV_CACHE_DIR": str(cache / "uv"),
            "UV_LINK_MODE": "hardlink",
            "UV_PYTHON_INSTALL_DIR": str(self._pythons),
            "NPM_CONFIG_CACHE": str(cache / "npm"),
            "NO_COLOR": "1",
        }
        settings = [Path(npmrc), Path(variables.get("UV_CONFIG_FILE") or config / "uv/uv.toml")]
        # Naming the app's folder and the stamp keeps the build from putting links in their place.
        writable = [build.folder, build.app, self._pythons]
        try:
            yield (
                variables,
                ProcessView(build.app, self.folder / "build-tmp", writable, settings, [build.stamp]),
            )
        finally:
            with suppress(OSError):
                cache.rename(self._cache)
            for leftover in (cache, self.folder / "build-tmp"):
                shutil.rmtree(leftover, ignore_errors=True)

    def server(
        self, build: HostedBuild, arguments: Sequence[str | Path], given: Mapping[str, str], sockets: Path
    ) -> ProcessLaunch:
        """Say how to run the build's Python as the agent."""
        variables = self._isolation.variables("BENTHIC_PRIVATE_")  # where the operator lets webhooks go
        variables |= {
            "HOME": str(self._home),
            "PATH": f"{build.python.parent}{os.pathsep}{variables['PATH']}",
            "PYTHONUNBUFFERED": "1",
            "MDA_HOST_WORKING_FOLDER": str(self.files),
        }
        readable = [build.folder, self._pythons, *self._for_database]
        writable = [self.files, self.data, self._home]
        if build.is_from_unconfined_host:
            # Its tools may save beside its code, and its packages are links into a cache that all shared.
            writable.append(build.app)
            readable.append(build.python.resolve().parents[1])
        else:
            writable.append(build.venv)  # for bytecode
        view = ProcessView(self.files, self._temp, writable, readable, sockets=sockets)
        return self._isolation.launch([build.python, *arguments], {**variables, **given}, view)

    def lay_out(
        self, build: HostedBuild | None, others: Iterable[HostedBuild], *, is_alone: bool
    ) -> list[str]:
        """Put the build's files in the working folder, and return those that a tool's version holds back."""
        builds = [*others, *([build] if build else [])]
        older = dict.fromkeys(each.app for each in builds if each.is_from_unconfined_host)
        script = (resources.files(__package__) / "working_folder.py").read_text()
        arguments = (self.files, build.app if build else "", "alone" if is_alone else "shared", *older)
        view = ProcessView(self.files, self._temp, [self.files], [each.folder for each in builds])
        launch = self._isolation.launch([PYTHON, "-I", "-X", "utf8", "-c", script, *arguments], {}, view)
        try:
            done = subprocess.run(
                launch.command,
                env=launch.variables,
                cwd=launch.cwd,
                stdin=subprocess.DEVNULL,
                capture_output=True,
                timeout=_LAYING_SECONDS,
            )
        except subprocess.TimeoutExpired:
            raise BenthicError("Filling the agent's working folder took too long.") from None
        if done.returncode:
            cause = done.stderr.decode(errors="replace").strip().rpartition("\n")[2]
            raise BenthicError(f"Can't fill the agent's working folder: {one_line(cause, 500)}")
        return [one_line(name) for name in done.stdout.decode(errors="replace").splitlines() if name]

    def _npm_settings(self) -> Path:
        """Copy the operator's, for its registries, but without the tokens that can publish."""
        lines: list[str] = []
        with suppress(OSError):
            lines = (Path.home() / ".npmrc").read_text(errors="replace").splitlines(keepends=True)
        write_private(
            file := self.folder / "npmrc", "".join(each for each in lines if not _NPM_LOGIN.search(each))
        )
        return file
