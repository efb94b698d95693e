"""Packs the helper, with every module of ours that it imports, for a sandbox to run."""

import io
import re
import zipfile
from collections.abc import Iterator
from functools import cache
from pathlib import Path

_ROOT = Path(__file__).parents[2]
_IMPORT = re.compile(r"^\s*from (benthic[\w.]*) import (\([^)]*\)|.*)", re.MULTILINE)
_INSIDE = "benthic.remote.inside"


@cache
def helper_zip() -> bytes:
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w", zipfile.ZIP_DEFLATED) as archive:
        modules = helper_modules()
        for folder in {parent for path in modules for parent in path.parents} - {Path()}:
            archive.writestr(f"{folder}/__init__.py", "")
        for path, source in modules.items():
            # Older Pythons can't evaluate annotations such as `str | None`.
            archive.writestr(str(path), f"from __future__ import annotations; {source}")
    return buffer.getvalue()


def helper_modules() -> dict[Path, str]:
    modules: dict[Path, str] = {}
    pending = list(_files(_INSIDE, "server, relay"))
    while pending:
        if (path := pending.pop()) not in modules:
            modules[path] = (_ROOT / path).read_text(encoding="utf-8")
            pending += [file for found in _IMPORT.findall(modules[path]) for file in _files(*found)]
    return modules


def _files(origin: str, names: str) -> Iterator[Path]:
    for module in (origin, *(f"{origin}.{name}" for name in re.findall(r"\w+", names))):
        path = Path(module.replace(".", "/") + ".py")
        if (_ROOT / path).is_file():
            yield path
