"""Node, our npm package, and a build's Node dependencies. As a script, it installs those of a build."""

import gzip
import io
import json
import os
import re
import shutil
import subprocess
import sys
import tarfile
from collections.abc import Mapping
from functools import cache
from importlib.metadata import version
from pathlib import Path
from typing import Any

from benthic.base.errors import BenthicError

PACKAGE = "managed-deepagents"
ENTRIES = ("agent.ts", "agent.tsx")
DECLARATION = re.compile(r"(identity|sandbox/index|connectors/[^/_.][^/]*)(?<!\.d)(?<!\.test)\.tsx?")
SCHEDULE = re.compile(r"schedules/[^/_.][^/]*(?<!\.d)(?<!\.test)\.tsx?")
OLDEST_NODE = (20, 6)
_SOURCE = Path(__file__).with_name("package")


def is_typescript(folder: Path) -> bool:
    return any((folder / entry).is_file() for entry in ENTRIES)


def find_node() -> str:
    needs = f"A TypeScript project needs Node {'.'.join(map(str, OLDEST_NODE))} or newer"
    if not (node := shutil.which("node")):
        raise BenthicError(f"{needs}. Install it, and put it on PATH.")
    shown = subprocess.run([node, "--version"], capture_output=True, text=True, check=False).stdout.strip()
    if _numbers(shown) < OLDEST_NODE:
        raise BenthicError(f"{needs}, and {node} is {shown or 'not working'}.")
    return node


@cache
def package_files() -> dict[str, bytes]:
    """The package is plain source, so nothing has to be compiled, and Node isn't needed to pack it."""
    files = {
        file.relative_to(_SOURCE).as_posix(): file.read_bytes() for file in sorted(_SOURCE.glob("*/*.[jt]s"))
    }
    manifest = read_json(_SOURCE / "package.json") | {
        "version": ".".join(map(str, _numbers(version("benthic"))))
    }
    return files | {"package.json": json.dumps(manifest, indent=2).encode()}


@cache
def pack_tarball() -> bytes:
    buffer = io.BytesIO()
    with tarfile.open(fileobj=buffer, mode="w") as archive:
        for name, content in package_files().items():
            entry = tarfile.TarInfo(f"package/{name}")
            entry.size, entry.mode = len(content), 0o755 if name.startswith("bin/") else 0o644
            archive.addfile(entry, io.BytesIO(content))
    return gzip.compress(buffer.getvalue(), mtime=0)


def needed_packages(manifest: Mapping[str, Any]) -> dict[str, str]:
    """What a project runs on, apart from our package itself, which each build holds."""
    ours = json.loads(package_files()["package.json"])
    needed = ours["dependencies"] | ours["peerDependencies"] | manifest.get("dependencies", {})
    return {name: wanted for name, wanted in needed.items() if name != PACKAGE}


def first_missing(folder: Path, needed: Mapping[str, str], *, any_version: bool = False) -> str | None:
    """Looks where Node would: in the folder's node_modules, and in those above it."""
    lock = folder / "package-lock.json"
    locked = read_json(lock).get("packages", {}) if lock.is_file() else {}
    for name, wanted in needed.items():
        places = (above / "node_modules" / name / "package.json" for above in (folder, *folder.parents))
        if not (found := next(filter(Path.is_file, places), None)):
            return name
        if any_version or found.is_relative_to(folder / "node_modules"):  # installed for this very project
            continue
        wanted = locked.get(f"node_modules/{name}", {}).get("version", wanted)
        if not _fits(str(read_json(found).get("version")), wanted):
            return f"{name}@{wanted}"
    return None


def node_install_command(build: Path) -> list[str] | None:
    """What to run in a build's folder to install its Node dependencies. None if there is nothing to do."""
    if not is_typescript(build):
        return None
    find_node()
    lacking = first_missing(build, needed_packages(read_json(build / "package.json")))
    return npm_command(lacking) if lacking else None


def npm_command(lacking: str) -> list[str]:
    if not (npm := shutil.which("npm")):
        raise BenthicError(f"Can't find `npm`, which is needed to install {lacking}. Put it on PATH.")
    return [npm, "install", "--prefix", ".", "--omit=dev", "--no-audit", "--no-fund", "--no-update-notifier"]


def run_npm(command: list[str], folder: Path) -> None:
    done = subprocess.run(command, cwd=folder, stdin=subprocess.DEVNULL, capture_output=True, check=False)
    if done.returncode:
        report = done.stderr.decode(errors="replace").strip()
        raise BenthicError(f"npm could not install the dependencies in package.json:\n{report}")


def read_json(file: Path) -> dict[str, Any]:
    try:
        value = json.loads(file.read_bytes())
    except (ValueError, RecursionError) as error:
        raise BenthicError(f"{file.name} is not valid JSON: {error}") from error
    if not isinstance(value, dict):
        raise BenthicError(f"{file.name} must hold a JSON object.")
    return value


def _fits(installed: str, wanted: str) -> bool:
    """Knows the ranges that npm itself writes. For any other it says no, and so leaves it to npm."""
    if not (match := re.fullmatch(r"([~^]?)(\d+\.\d+\.\d+)", wanted)):
        return False
    least, found = _numbers(match[2]), _numbers(installed)
    first_above_zero = next((index for index, number in enumerate(least) if number), 2)
    fixed = {"": 3, "~": 2, "^": first_above_zero + 1}[match[1]]
    return "-" not in installed and found[:fixed] == least[:fixed] and found >= least


def _numbers(text: str) -> tuple[int, ...]:
    return tuple(map(int, re.findall(r"\d+", text)[:3]))


if __name__ == "__main__":
    try:
        if install := node_install_command(folder := Path(os.path.abspath(sys.argv[1]))):
            run_npm(install, folder)
    except BenthicError as problem:
        sys.exit(f"error: {problem}")
