"""Compares the versions that a project asks for with Benthic's, since both share one environment."""

import importlib.metadata
import re
import tomllib
from collections.abc import Iterable, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

from packaging.requirements import InvalidRequirement, Requirement
from packaging.specifiers import SpecifierSet
from packaging.utils import canonicalize_name

from benthic.base.errors import BenthicError
from benthic.mda.compiler.pyproject import NAME, PYTHON

_MOST_NAMED = 4


def check_versions(manifest: Mapping[str, Any]) -> None:
    """Refuse a build's pyproject.toml if one of its own ranges rules out all that Benthic runs on."""
    project, uv, ours = manifest["project"], manifest["tool"]["uv"], _our_ranges()
    if SpecifierSet(project["requires-python"]).is_unsatisfiable():
        raise BenthicError(
            f"pyproject.toml: requires-python rules out {PYTHON}, which Benthic needs. Widen it."
        )
    asked = [*project["dependencies"], *uv.get("constraint-dependencies", ()), *uv["override-dependencies"]]
    clashes = [
        f"\n  {name}{specifier}, where Benthic needs {name}{ours[name]}"
        for name, specifier in _ranges(asked)
        if name in ours and (specifier & ours[name]).is_unsatisfiable()
    ]
    if clashes:
        raise BenthicError(
            f"The project runs in one environment with Benthic, and their versions clash:{''.join(clashes)}\n"
            "Widen each range in the project's dependencies, or remove its version."
        )


def lock_notes(lock: Path | None) -> list[str]:
    """Say which locked packages the build moves. uv keeps the others where it can, and reports a bad lock."""
    ours, moved = _our_ranges(), {}
    with suppress(ValueError, KeyError, TypeError):
        if lock:
            for package in tomllib.loads(lock.read_text(encoding="utf-8-sig"))["package"]:
                if (name := package["name"]) in ours and not ours[name].contains(package["version"], True):
                    moved[name] = f"{name} {package['version']}"
    if not moved:
        return []
    first = sorted(moved, key=lambda name: (name != "langgraph", not name.startswith("lang"), name))
    more = f" and {len(moved) - _MOST_NAMED} more" if len(moved) > _MOST_NAMED else ""
    named = ", ".join(moved[name] for name in first[:_MOST_NAMED])
    return [f"the build moves {named}{more} to versions that Benthic runs on. Your uv.lock stays as it is."]


def clash_advice(report: str) -> str:
    """What to add to uv's report of a failure, if it tells of a clash further down the dependencies."""
    if not ("No solution found" in report and re.search(rf"\b{NAME}\S*\s+depends\s+on", report)):
        return ""
    return (
        "\nThe project runs in one environment with Benthic, and a package that it needs clashes with "
        "Benthic's versions. Upgrade the package that uv names, or widen its range in the project."
    )


def _our_ranges() -> dict[str, SpecifierSet]:
    return dict(_ranges(importlib.metadata.requires(NAME) or ()))


def _ranges(requirements: Iterable[str]) -> Iterable[tuple[str, SpecifierSet]]:
    for text in requirements:
        with suppress(InvalidRequirement):  # uv reports it
            each = Requirement(text)
            if not each.marker or each.marker.evaluate({"extra": ""}):
                yield canonicalize_name(each.name), each.specifier
