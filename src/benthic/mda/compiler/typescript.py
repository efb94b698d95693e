"""What a build must know of a TypeScript project. Its modules are loaded for that, in a scratch copy."""

import hashlib
import json
import os
import re
import shutil
import tempfile
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from benthic.base.console import say
from benthic.base.errors import BenthicError
from benthic.managed.node import modules
from benthic.managed.node.declarations import Reader, declaration_files
from benthic.managed.node.modules import PACKAGE
from benthic.managed.node.process import Node
from benthic.mda.compiler.project import (
    DEFAULT_NAME,
    RUNTIME,
    ProjectFacts,
    Selection,
    work_folder,
    write_files,
)
from benthic.server.allowances import read_limits
from benthic.settings.variables import read_env_file

_TARBALL = f"{RUNTIME}/{PACKAGE}.tgz"
_LOCK = "package-lock.json"


def read_typescript(selection: Selection, limits_file: str | None) -> ProjectFacts:
    root, files = selection.root, selection.files
    modules.find_node()
    manifest = _manifest(root, files.get("package.json"))
    generated = {
        "package.json": f"{json.dumps(manifest, indent=2)}\n".encode(),
        _TARBALL: modules.pack_tarball(),
        # Unpacked too, so that a build runs on ours whatever the project's own node_modules has by that name.
        **{f"node_modules/{PACKAGE}/{name}": data for name, data in modules.package_files().items()},
    }
    _provide_packages(root, modules.needed_packages(manifest), manifest)
    declaring = declaration_files(files) + ([limits_file] if limits_file else [])
    with tempfile.TemporaryDirectory(prefix="check-", dir=work_folder(root)) as scratch:
        write_files(Path(scratch), files, generated)
        node = Node(Path(scratch), declaring, _variables(root), quiet=True)
        try:
            reader = Reader(node, declaring[0])
            declared = reader.declarations()
            schedules = {file: reader.schedule(file) for file in filter(modules.SCHEDULE.fullmatch, files)}
            limits = reader.limits(limits_file, read_limits) if limits_file else {}
        finally:
            node.close()
    agent = declared.agent.config
    models = [each.get("model") for each in (agent, *agent.get("subagents", ()))]
    http = declared.identity and declared.identity["ingress"]["http"]
    return ProjectFacts(
        agent.get("name", DEFAULT_NAME),
        models=[model for model in models if isinstance(model, str)],
        has_identity=declared.identity is not None,
        sandbox_vendors={declared.sandbox.vendor} if declared.sandbox else set(),
        schedules=schedules,
        generated=generated,
        limits=limits,
        may_have_guests=isinstance(http, dict) and any(each.get("guest") for each in http["providers"]),
    )


def _manifest(root: Path, file: Path | None) -> dict[str, Any]:
    manifest = modules.read_json(file) if file else {"private": True, "type": "module"}
    listed = manifest.get("dependencies", {})
    if not isinstance(listed, dict) or not all(isinstance(each, str) for each in listed.values()):
        raise BenthicError('package.json: dependencies must be an object such as {"zod": "^4.0.0"}.')
    dependencies = {name: _anchored(root, wanted, only_outside=True) for name, wanted in listed.items()}
    # Its scripts may need the packages for development, which a server doesn't install.
    kept = {key: value for key, value in manifest.items() if key not in ("scripts", "devDependencies")}
    return kept | {"dependencies": dependencies | {PACKAGE: f"file:{_TARBALL}"}}


def _anchored(root: Path, wanted: str, *, only_outside: bool) -> str:
    """A relative path would point elsewhere from another folder."""
    if not re.match(r"file:|\.\.?/", wanted):
        return wanted
    path = (root / wanted.removeprefix("file:")).resolve()
    return wanted if only_outside and path.is_relative_to(root) else f"file:{path}"


def _provide_packages(root: Path, needed: Mapping[str, str], manifest: Mapping[str, Any]) -> None:
    """From the project's own node_modules if it has them all, or else from one in .mda, above the build."""
    work = work_folder(root)
    stamp = work / "node_modules" / ".mda-stamp"
    if not (lacking := modules.first_missing(root, needed)):
        shutil.rmtree(stamp.parent, ignore_errors=True)
        return
    dependencies = {name: _anchored(root, wanted, only_outside=False) for name, wanted in needed.items()}
    listing = json.dumps({"dependencies": dependencies, "overrides": manifest.get("overrides", {})}).encode()
    lock = (root / _LOCK).read_bytes() if (root / _LOCK).is_file() else b"{}"
    wanted = hashlib.sha256(listing + lock).hexdigest()
    if stamp.is_file() and stamp.read_text() == wanted:
        return
    command = modules.npm_command(lacking)
    say(f"The project needs {lacking}. Installing its dependencies in {stamp.parent}…")
    stamp.unlink(missing_ok=True)
    (work / "package.json").write_bytes(listing)
    (work / _LOCK).write_bytes(lock)
    modules.run_npm(command, work)
    stamp.write_text(wanted)


def _variables(root: Path) -> dict[str, str]:
    """A module may read a key as it loads."""
    file = root / ".env"
    return {**os.environ, **(read_env_file(file) if file.is_file() else {})}
