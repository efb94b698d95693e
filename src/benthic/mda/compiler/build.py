"""Works out all that a build holds, before anything is written."""

import json
import re
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import tomlkit
from croniter import CroniterError, croniter

from benthic.base.errors import BenthicError
from benthic.base.text import counted
from benthic.managed.declarations import cron_entry
from benthic.managed.node import modules
from benthic.mda.compiler import limits, python
from benthic.mda.compiler.app_packages import AppPackages
from benthic.mda.compiler.containers import NODE, choose_python, container_files
from benthic.mda.compiler.current import refuse_unread
from benthic.mda.compiler.langgraph_app import is_app, read_app
from benthic.mda.compiler.project import (
    BUILD_MARKER,
    ENTRIES,
    RUNTIME,
    ProjectFacts,
    Selection,
    no_entry,
    select_files,
)
from benthic.mda.compiler.pyproject import build_manifest, pack_wheel, read_cors
from benthic.mda.compiler.versions import check_versions, lock_notes
from benthic.settings.config import Table

FORMAT = 1
# Where the runtime looks, in any language and letter case. Without one of these files the agent would be
# another one, or be open to anyone.
_DECLARING = re.compile(
    r"(identity|sandbox/(?:index|__init__)|(?:connectors|schedules)/[^/_.][^/]*?)(?<!\.d)(?<!\.test)"
    r"\.(py|[cm]?[jt]s|[jt]sx)",
    re.IGNORECASE,
)
_ESSENTIAL = (
    *ENTRIES,
    *("instructions.md", "pyproject.toml", "package.json", "sandbox/setup.sh"),
    *("sandbox", "connectors", "schedules"),
)
_OURS = re.compile(r"vendor/(benthic-[^/]+\.whl|managed-deepagents[^/]*\.tgz)")
_ENTRY = '''"""Written by `mda build`. Change the project, not this copy of it."""

from pathlib import Path

from benthic.managed.project import open_project

project = open_project(Path(__file__).parent)
agent, auth, app = project.graph, project.auth, project.app
'''


@dataclass(frozen=True)
class Build:
    name: str
    copies: dict[str, Path]
    generated: dict[str, bytes]
    manifest: dict[str, Any]  # its pyproject.toml
    crons: list[dict[str, Any]]
    notes: list[str]
    models: list[str]  # those that are given by name, the lead's first
    has_identity: bool
    clutter: list[str]  # what is left out and needs no note of its own
    graphs: list[str]  # those of a LangGraph app; a managed project has none of its own

    @property
    def contents(self) -> str:
        counts = f"{counted(len(self.copies), 'file')}, {counted(len(self.crons), 'schedule')}"
        return f"{counts}; left out: {', '.join(self.clutter)}" if self.clutter else counts


def compile_project(root: Path) -> Build:
    selection = select_files(root)
    selection.check_size()
    if is_app(selection):
        return _compile_app(selection)
    files, is_python = selection.files, _entry(selection) == "agent.py"
    refuse_unread(selection, is_python=is_python)
    if is_python:
        _check_all_are_read(selection, python.DECLARATION, python.SCHEDULE, "Python")
        facts = python.read_python(selection, limits.declaring_file(selection, "limits.py"))
    else:
        from benthic.mda.compiler import typescript  # it loads the engine, which takes a while

        _check_all_are_read(selection, modules.DECLARATION, modules.SCHEDULE, "TypeScript")
        facts = typescript.read_typescript(selection, limits.declaring_file(selection, "limits.ts"))
    notes = [*facts.notes, *limits.check_managed(facts, "limits.py" if is_python else "limits.ts")]
    notes += [
        f"{file}: no channel is connected, so the answer isn't delivered. Tools can read the target."
        for file, schedule in facts.schedules.items()
        if "deliver_to" in schedule
    ]
    if is_python and "requirements.txt" in files and "pyproject.toml" not in files:
        notes.append("requirements.txt is not read. List the dependencies in pyproject.toml.")
    notes += [
        f"{file} is no schedule: only files directly in schedules/ are."
        for file in files
        if re.fullmatch(r"schedules/([^/_.][^/]*/)+[^/_.][^/]*\.(py|tsx?)", file)
    ]
    for file, schedule in facts.schedules.items():
        _check_that_it_fires(file, schedule["cron"])
    crons = [cron_entry(Path(file).stem, facts.name, schedule) for file, schedule in facts.schedules.items()]

    cors = read_cors(files.get("langgraph.json"), notes)
    packages = facts.packages | python.provider_packages(facts.models)
    extras = facts.sandbox_vendors.intersection(python.SANDBOX_EXTRAS)
    pyproject = files.get("pyproject.toml") if is_python else None
    manifest = build_manifest(root, pyproject, pack_wheel().origin(RUNTIME), packages, extras)
    config = _app_config(facts.name, facts.has_identity, cors) | ({} if is_python else {"node_version": NODE})
    config |= {"limits": facts.limits} if facts.limits else {}
    generated = facts.generated | {"_mda_entry.py": _ENTRY.encode(), "crons.json": _json(crons)}
    return _assemble(selection, facts, config, manifest, generated, crons, notes, is_python=is_python)


def _compile_app(selection: Selection) -> Build:
    app = read_app(selection)
    app.notes.extend(limits.check_app(selection, app.config))
    packages = AppPackages(selection, app)
    manifest = packages.manifest(pack_wheel().origin(RUNTIME))
    selection.files |= packages.copies
    config = {key: value for key, value in app.config.items() if key != "source"}
    config["dependencies"] = packages.folders
    facts = ProjectFacts(app.graphs[0], app.embedding_models, bool(config.get("auth")), set(), {})
    return _assemble(selection, facts, config, manifest, {}, app.crons, app.notes, graphs=app.graphs)


def _assemble(
    selection: Selection,
    facts: ProjectFacts,
    config: dict[str, Any],
    manifest: dict[str, Any],
    generated: dict[str, bytes],
    crons: list[dict[str, Any]],
    notes: list[str],
    *,
    is_python: bool = True,
    graphs: Sequence[str] = (),
) -> Build:
    """Add what every kind of project gets. `config` is the build's langgraph.json."""
    files, wheel = selection.files, pack_wheel()
    check_versions(manifest)
    version = choose_python(selection, manifest, config.get("python_version"))
    notes = [*(f"{name} is left out: {reason}." for name, reason in selection.left_out.items()), *notes]
    notes = list(dict.fromkeys([*notes, *lock_notes(files.get("uv.lock"))]))
    lines = Table(Path("langgraph.json"), config).strings("dockerfile_lines")
    generated = generated | {
        "langgraph.json": _json(config | {"python_version": version}),
        **container_files(facts.name, manifest, version, lines, with_node=not is_python),
        "pyproject.toml": tomlkit.dumps(manifest).encode(),
        f"{RUNTIME}/{wheel.file_name}": wheel.content,
    }
    merged = {"pyproject.toml" if is_python else "package.json", "langgraph.json"}
    for file in sorted({*generated, BUILD_MARKER} & files.keys() - merged):
        notes.append(f"{file} is left out: the build has its own.")
    copies = {
        file: path for file, path in files.items() if file not in generated and not _OURS.fullmatch(file)
    }
    copies.pop(BUILD_MARKER, None)
    marker = {"format": FORMAT, "name": facts.name, "files": sorted({*copies, *generated})}
    generated[BUILD_MARKER] = _json(marker | ({"graphs": graphs} if graphs else {}))
    clutter = sorted({*selection.clutter, *filter(_OURS.fullmatch, files)})
    return Build(
        facts.name,
        copies,
        generated,
        manifest,
        crons,
        notes,
        facts.models,
        facts.has_identity,
        clutter,
        [*graphs],
    )


def _entry(selection: Selection) -> str:
    for name in selection.left_out:
        if name in _ESSENTIAL or _DECLARING.fullmatch(name):
            selection.refuse_left_out(name)
    if entry := next((name for name in ENTRIES if name in selection.files), None):
        return entry
    raise no_entry(selection.root)


def _check_all_are_read(
    selection: Selection, declaration: re.Pattern[str], schedule: re.Pattern[str], language: str
) -> None:
    """A file may be passed over only for its twin in the agent's language."""

    def purpose(match: re.Match[str]) -> str:
        return match[1].lower().replace("__init__", "index")

    found = list(filter(None, map(_DECLARING.fullmatch, selection.files)))
    read = {purpose(each) for each in found if declaration.fullmatch(each[0]) or schedule.fullmatch(each[0])}
    if each := next((each for each in found if purpose(each) not in read), None):
        name = f"{purpose(each)}.ts"
        if language == "Python":
            name = f"{purpose(each).replace('sandbox/index', 'sandbox/__init__')}.py"
        raise BenthicError(
            f"{each[0]} would have no effect. The agent is in {language}, so write it as {name}."
        )


def _check_that_it_fires(file: str, cron: str) -> None:
    try:
        croniter(cron).get_next()
    except CroniterError:
        raise BenthicError(f"{file}: cron is {cron!r}, which never fires.") from None


def _app_config(name: str, has_identity: bool, cors: dict[str, Any]) -> dict[str, Any]:
    auth = {"auth": {"path": "./_mda_entry.py:auth", "disable_studio_auth": True}} if has_identity else {}
    return {
        "dependencies": ["."],
        "graphs": {name: "./_mda_entry.py:agent"},
        "http": {"app": "./_mda_entry.py:app", **cors},
        "env": ".env",
        **auth,
    }


def _json(value: object) -> bytes:
    return f"{json.dumps(value, indent=2)}\n".encode()
