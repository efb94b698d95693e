"""A build's pyproject.toml: how it depends on the Benthic that is running, and the settings that it holds."""

import base64
import functools
import hashlib
import importlib.metadata
import io
import json
import re
import zipfile
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any
from urllib.parse import unquote, urlsplit

import tomlkit
from packaging.requirements import InvalidRequirement, Requirement
from packaging.specifiers import InvalidSpecifier, SpecifierSet
from packaging.utils import canonicalize_name
from pydantic import ValidationError

import benthic
from benthic.base.errors import BenthicError
from benthic.managed.node.modules import read_json
from benthic.settings.config import Table, read_toml

NAME = "benthic"
_PACKAGES = ("benthic", "benthic_start", "managed_deepagents")
_WHEEL = b"Wheel-Version: 1.0\nGenerator: mda\nRoot-Is-Purelib: true\nTag: py3-none-any\n"
_FIELD = "langgraph.json: http.cors"


@dataclass(frozen=True)
class Origin:
    pin: str  # what follows the name and extras in a requirement
    uv_source: Mapping[str, str | bool] = field(default_factory=dict)


@dataclass(frozen=True)
class Wheel:
    version: str
    content: bytes

    @property
    def file_name(self) -> str:
        return f"{NAME}-{self.version}-py3-none-any.whl"

    def origin(self, folder: str) -> Origin:
        return Origin(f"=={self.version}", {"path": f"{folder}/{self.file_name}"})


def installed_origin() -> Origin | None:
    """Where the installer says that it found us, unless it doesn't say or that place is gone."""
    record = json.loads(importlib.metadata.distribution(NAME).read_text("direct_url.json") or "{}")
    if not (url := record.get("url")):
        return None
    parts = urlsplit(url)
    path = Path(unquote(parts.path), record.get("subdirectory", "") if "dir_info" in record else "")
    if parts.password or parts.query or (parts.scheme != "ssh" and parts.username):
        return None  # it may hold a token, and pyproject.toml gets committed
    if parts.scheme == "file" and not path.exists():
        return None
    if record.get("dir_info", {}).get("editable"):
        return Origin(f" @ {path.as_uri()}", {"path": str(path), "editable": True})
    if vcs := record.get("vcs_info"):
        url = f"{vcs['vcs']}+{url}@{vcs['commit_id']}"
    subdirectory = f"#subdirectory={record['subdirectory']}" if "subdirectory" in record else ""
    return Origin(f" @ {url}{subdirectory}")


@functools.cache
def pack_wheel() -> Wheel:
    """The installed files as a wheel. The version names the content, so no installer reuses a stale copy."""
    installed = importlib.metadata.distribution(NAME)
    files = _package_files()
    metadata = {
        name: (installed.read_text(name) or "").encode()
        for name in ("METADATA", "entry_points.txt", "licenses/LICENSE")
    }
    metadata["METADATA"] = re.sub(rb"(?m)^(Version: [^+\n]+).*", rb"\1", metadata["METADATA"], count=1)
    label = hashlib.sha256(_record(files | metadata).encode()).hexdigest()[:12]
    version = f"{installed.version.partition('+')[0]}+h{label}"
    metadata["METADATA"] = re.sub(
        rb"(?m)^Version: .*", f"Version: {version}".encode(), metadata["METADATA"], count=1
    )
    info = f"{NAME}-{version}.dist-info"
    files |= {f"{info}/{name}": content for name, content in (metadata | {"WHEEL": _WHEEL}).items()}
    files[f"{info}/RECORD"] = f"{_record(files)}{info}/RECORD,,\n".encode()

    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w") as archive:
        for name, content in files.items():
            entry = zipfile.ZipInfo(name)  # its fixed date keeps builds reproducible
            entry.external_attr = 0o100644 << 16
            archive.writestr(entry, content, zipfile.ZIP_DEFLATED)
    return Wheel(version, buffer.getvalue())


def _package_files() -> dict[str, bytes]:
    base = Path(benthic.__file__).parents[1]
    paths = sorted(file.relative_to(base) for package in _PACKAGES for file in (base / package).rglob("*"))
    return {
        path.as_posix(): (base / path).read_bytes()
        for path in paths
        if not any(part.startswith(".") or part == "__pycache__" for part in path.parts)
        and (base / path).is_file()
    }


def _record(files: Mapping[str, bytes]) -> str:
    lines = []
    for name, content in files.items():
        digest = base64.urlsafe_b64encode(hashlib.sha256(content).digest()).rstrip(b"=").decode()
        lines.append(f"{name},sha256={digest},{len(content)}\n")
    return "".join(lines)


PYTHON = ">=3.11"
_REPLACED = "managed-deepagents"
_OURS = (NAME, _REPLACED)


def new_manifest(name: str, origin: Origin) -> str:
    is_taken = name in (*_OURS, "deepagents")  # it can't depend on its own name
    project = {
        "name": f"{name}-agent" if is_taken else name,
        "version": "0.0.0",
        "requires-python": PYTHON,
        "dependencies": [NAME + origin.pin],
    }
    tool = {"tool": {"uv": {"sources": {NAME: dict(origin.uv_source)}}}} if origin.uv_source else {}
    return tomlkit.dumps({"project": project, **tool})


def build_manifest(
    root: Path, file: Path | None, origin: Origin, packages: set[str], extras: set[str]
) -> dict[str, Any]:
    original = Table(Path("pyproject.toml"), read_toml(file).values if file else {})
    project, uv = original.table("project"), original.table("tool").table("uv")
    poetry = original.table("tool").table("poetry").table("dependencies").values
    if "dependencies" in project.strings("dynamic") or (poetry and "dependencies" not in project.values):
        raise project.error("dependencies", "must list the project's packages, since mda adds to that list")

    ours = [item for item in _requirements(project, "dependencies") if canonicalize_name(item.name) == NAME]
    wanted = ",".join(sorted(extras.union(*(item.extras for item in ours))))
    kept = _without_ours(project, "dependencies")
    listed = {canonicalize_name(Requirement(text).name) for text in kept}
    dependencies = [*kept, *sorted(packages - listed), NAME + (wanted and f"[{wanted}]") + origin.pin]

    new_project = {"name": "mda-agent", **project.values, "dependencies": dependencies}
    new_project["requires-python"] = _python_range(project)
    if "version" not in project.strings("dynamic"):
        new_project.setdefault("version", "0.0.0")
    if (optional := project.table("optional-dependencies")).values:
        new_project["optional-dependencies"] = {key: _without_ours(optional, key) for key in optional.values}

    sources = {
        name: _anchored(root, source)
        for name, source in uv.table("sources").values.items()
        if canonicalize_name(name) not in _OURS
    }
    # Were another dependency to pull LangChain's package in, it would overwrite our files of the same name.
    overrides = [*_without_ours(uv, "override-dependencies"), f"{_REPLACED}; sys_platform == 'never'"]
    new_uv = {
        key: value for key, value in uv.values.items() if key not in ("dev-dependencies", "default-groups")
    }
    new_uv |= {"override-dependencies": overrides, "sources": sources | {NAME: dict(origin.uv_source)}}
    new_uv.setdefault("workspace", {"members": []})  # or uv looks for one in the folders above

    manifest = {key: value for key, value in original.values.items() if key != "dependency-groups"}
    return manifest | {"project": new_project, "tool": {**original.table("tool").values, "uv": new_uv}}


def _requirements(table: Table, key: str) -> list[Requirement]:
    try:
        return [Requirement(text) for text in table.strings(key)]
    except InvalidRequirement as error:
        raise table.error(key, f"holds something that is not a requirement: {error}") from error


def _without_ours(table: Table, key: str) -> list[str]:
    return [str(item) for item in _requirements(table, key) if canonicalize_name(item.name) not in _OURS]


def _python_range(project: Table) -> str:
    try:
        return str(SpecifierSet(project.get("requires-python", str) or "") & PYTHON)
    except InvalidSpecifier as error:
        raise project.error("requires-python", f'must be a range such as "{PYTHON}"') from error


def _anchored(root: Path, source: Any) -> Any:
    """A relative path that leaves the project would point elsewhere from inside the build."""
    if isinstance(source, list):
        return [_anchored(root, item) for item in source]
    if isinstance(source, dict) and isinstance(source.get("path"), str):
        path = (root / source["path"]).resolve()
        return source if path.is_relative_to(root) else source | {"path": str(path)}
    return source


def read_cors(file: Path | None, notes: list[str]) -> dict[str, Any]:
    """What to add to the build's `http`."""
    app = read_json(file) if file else {}
    http = app["http"] if isinstance(app.get("http"), dict) else {}
    if app.keys() - {"http", "$schema"} or http.keys() - {"cors"}:
        notes.append("Only http.cors is taken from langgraph.json: the build has its own.")
    if "cors" not in http:
        return {}
    from benthic.server.manifest import Cors  # it loads the engine, which takes a while

    try:
        cors = Cors.model_validate(http["cors"], extra="forbid")
        re.compile(cors.allow_origin_regex or "")
    except ValidationError as error:
        first = error.errors()[0]
        raise BenthicError(f"{'.'.join(map(str, (_FIELD, *first['loc'])))}: {first['msg']}.") from None
    except re.error as error:
        raise BenthicError(f"{_FIELD}.allow_origin_regex: {error}.") from None
    # Not "*": under `mda dev`, a page that may call needs no credentials.
    if bad := [each for each in cors.allow_origins if not re.fullmatch(r"[a-z-]+://[^/*\sA-Z]+", each)]:
        raise BenthicError(
            f"{_FIELD}.allow_origins has {bad[0]!r}. Name each site, as in https://example.com, with no path."
        )
    return {"cors": http["cors"]}
