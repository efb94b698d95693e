"""Finds a Python that has a build's dependencies: this one if it does, or else one that uv fills."""

import hashlib
import importlib.metadata
import os
import platform
import re
import subprocess
import sys
from collections.abc import Iterable
from pathlib import Path

from packaging.requirements import Requirement
from packaging.specifiers import SpecifierSet

from benthic.base.console import say, warn
from benthic.base.errors import BenthicError
from benthic.host.uv import uv_sync
from benthic.mda.compiler.build import Build
from benthic.mda.compiler.pyproject import NAME
from benthic.mda.compiler.versions import clash_advice

# The pins, and what says which packages those inside the project need.
_LISTS = re.compile(r"uv\.lock|\.python-version|.*/(pyproject\.toml|setup\.(py|cfg)|requirements[^/]*\.txt)")


def python_for(build: Build, folder: Path) -> str:
    if not (lacking := _lacking(build)):
        return sys.executable
    venv = folder.with_name("venv")
    listed = b"".join(path.read_bytes() for name, path in build.copies.items() if _LISTS.fullmatch(name))
    place = bytes(folder) + os.environb.get(b"UV_PYTHON", b"")
    wanted = hashlib.sha256(build.generated["pyproject.toml"] + listed + place).hexdigest()
    stamp, python = venv / "mda-stamp", venv / "bin" / "python"
    if python.exists() and stamp.is_file() and stamp.read_text() == wanted:
        return str(python)
    command, variables = uv_sync(folder, venv, os.environ, who="`mda dev`", needs=lacking)
    say(f"The project needs {lacking}. Installing its dependencies in {venv}…")
    stamp.unlink(missing_ok=True)
    command += ["--compile-bytecode", "--quiet"]
    done = subprocess.run(command, env=variables, stdin=subprocess.DEVNULL, stderr=subprocess.PIPE)
    report = done.stderr.decode(errors="replace").strip()
    if done.returncode:
        raise BenthicError(
            f"uv could not install the dependencies in pyproject.toml:\n{report}{clash_advice(report)}"
        )
    if report:
        warn(report)
    stamp.write_text(wanted)
    return str(python)


def _lacking(build: Build) -> str:
    """The first thing that the running Python can't give, or nothing."""
    project = build.manifest["project"]
    if not SpecifierSet(project["requires-python"]).contains(platform.python_version(), prereleases=True):
        return f"Python {project['requires-python']}"
    if "build-system" in build.manifest and any(name.startswith("src/") for name in build.copies):
        return "its own package"
    if sourced := build.manifest["tool"]["uv"]["sources"].keys() - {NAME}:
        return str(min(sourced))  # a version number can't tell whether ours came from that source
    requirements = [Requirement(text) for text in project["dependencies"]]
    for requirement in requirements:
        if requirement.name == NAME:  # the build's copy is made from this one
            requirement.specifier = SpecifierSet()
    return _first_missing(requirements, "", set())


def _first_missing(requirements: Iterable[Requirement], extra: str, seen: set[tuple[str, str]]) -> str:
    for requirement in requirements:
        if requirement.marker and not requirement.marker.evaluate({"extra": extra}):
            continue
        try:
            installed = importlib.metadata.distribution(requirement.name)
        except importlib.metadata.PackageNotFoundError:
            return requirement.name
        if requirement.url or not requirement.specifier.contains(installed.version, prereleases=True):
            return f"{requirement.name}{requirement.specifier}"
        for wanted in requirement.extras:
            if (requirement.name, wanted) not in seen:
                seen.add((requirement.name, wanted))
                optional = [each for each in map(Requirement, installed.requires or ()) if each.marker]
                if missing := _first_missing(optional, wanted, seen):
                    return missing
    return ""
