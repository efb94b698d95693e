"""Gathers a LangGraph app's dependencies into one pyproject.toml, from wherever langgraph.json points."""

import os
import re
from pathlib import Path
from typing import Any

from packaging.requirements import InvalidRequirement, Requirement
from packaging.utils import canonicalize_name

from benthic.base.errors import BenthicError
from benthic.mda.compiler.langgraph_app import App, place_in_build
from benthic.mda.compiler.project import APP_CONFIG, RUNTIME, Selection
from benthic.mda.compiler.pyproject import NAME, Origin, build_manifest
from benthic.mda.compiler.python import provider_packages
from benthic.settings.config import Table, read_small_text, read_toml

# Benthic takes their place, and their own pins would only clash with its.
_SERVERS = {"langgraph-cli", "langgraph-api", "langgraph-runtime-inmem"}
_OWN_COPY = f"{RUNTIME}/app"
_SETUP_NAME = re.compile(r"""(?m)(?:^|[\s(,])name\s*=\s*["']?([A-Za-z0-9][\w.-]*)["']?\s*(?:[,)#]|$)""")


class AppPackages:
    def __init__(self, selection: Selection, app: App) -> None:
        self._selection, self._app = selection, app
        self.folders = ["."]  # those that go on the import path
        self.copies: dict[str, Path] = {}
        self._requirements: set[str] = set()
        self._sources: dict[str, dict[str, Any]] = {}
        self._read: set[Path] = set()
        self._pyproject = selection.files.get("pyproject.toml")
        for entry in app.dependencies:
            self._add(entry, selection.root, APP_CONFIG)

    def manifest(self, origin: Origin) -> dict[str, Any]:
        packages = self._requirements | provider_packages(self._app.embedding_models)
        manifest = build_manifest(self._selection.root, self._pyproject, origin, packages, set())
        project, sources = manifest["project"], manifest["tool"]["uv"]["sources"]
        if servers := sorted(_SERVERS.intersection(map(_name, project["dependencies"]))):
            self._app.notes.append(f"{', '.join(servers)} is not installed: Benthic is the server.")
        for listed in (project["dependencies"], *project.get("optional-dependencies", {}).values()):
            listed[:] = [text for text in listed if _name(text) not in _SERVERS]
        named = set(map(canonicalize_name, sources))
        sources |= {name: source for name, source in self._sources.items() if name not in named}
        for name, source in sources.items():
            if "workspace" in source and not manifest["tool"]["uv"]["workspace"].get("members"):
                raise BenthicError(
                    f"pyproject.toml takes {name} from a workspace above the project. Move {APP_CONFIG} "
                    f'to the top of the workspace, or give the source as {{ path = "../{name}" }}.'
                )
        return manifest

    def _add(self, entry: str, base: Path, where: str) -> None:
        if entry.startswith((".", "/")):
            return self._add_folder(os.path.relpath(base / entry, self._selection.root))
        try:
            requirement = Requirement(entry)
        except InvalidRequirement:
            raise BenthicError(
                f"{where}: {entry!r} is neither a package nor a folder that starts with a dot. Write a URL "
                "as NAME @ URL, and put pip's options under [tool.uv] in a pyproject.toml."
            ) from None
        if canonicalize_name(requirement.name) != NAME:
            self._requirements.add(str(requirement))
        return None

    def _add_folder(self, named: str) -> None:
        place = place_in_build(self._selection, "dependencies", named, self._app.notes)
        folder = self._selection.root / place
        if folder in self._read:
            return None
        self._read.add(folder)
        if not folder.is_dir():  # a wheel or an archive, whose name starts with its package's
            return self._add_source(re.split(r"-\d", folder.name)[0], {"path": place})
        self.folders += [place] if place != "." else []
        pyproject = read_toml(folder / "pyproject.toml")
        name, requirements = _package_name(folder, pyproject), folder / "requirements.txt"
        project = pyproject.table("project")
        if name and place != ".":
            self._add_source(name, {"path": place, "editable": True})
        elif name and _needs_its_backend(pyproject):
            # The build's pyproject.toml takes the place of the app's, so the package is built from a copy.
            self._pyproject = None
            self.copies = {f"{_OWN_COPY}/{file}": path for file, path in self._selection.files.items()}
            self._add_source(name, {"path": _OWN_COPY, "editable": True})
        if requirements.is_file() and "dependencies" in project.values:
            self._app.notes.append(
                f"{place}/requirements.txt is not read: pyproject.toml lists the packages."
            )
        elif requirements.is_file():
            self._add_listed(requirements)
        return None

    def _add_source(self, name: str, source: dict[str, Any]) -> None:
        self._requirements.add(canonicalize_name(name))
        self._sources[canonicalize_name(name)] = source

    def _add_listed(self, file: Path) -> None:
        """Read a requirements file. Its hashes are dropped, since uv locks the build itself."""
        where = os.path.relpath(file, self._selection.root)
        if not (file.is_file() and file.resolve().is_relative_to(self._selection.root)):
            raise BenthicError(f"{where} is not a file in the project. List its packages in the project.")
        if file.resolve() in self._read:
            return
        self._read.add(file.resolve())
        for line in read_small_text(file).replace("\\\n", " ").splitlines():
            entry = re.sub(r"(^|\s)#.*|\s--hash[= ]\S+|^\s*(-e|--editable)[= ]", "", line).strip()
            if included := re.fullmatch(r"(?:-r|--requirement)[= ]*(.+)", entry):
                self._add_listed(file.parent / included[1])
            elif entry:
                self._add(entry, file.parent, where)


def _name(requirement: str) -> str:
    return canonicalize_name(Requirement(requirement).name)


def _package_name(folder: Path, pyproject: Table) -> str | None:
    """None for a folder of modules that is no package."""
    for table in (pyproject.table("project"), pyproject.table("tool").table("poetry")):
        if name := table.get("name", str):
            return name
    for file in ("setup.cfg", "setup.py"):
        if found := _SETUP_NAME.search(read_small_text(folder / file)):
            return found[1]
    if (folder / "setup.py").is_file():
        raise BenthicError(f'{folder / "setup.py"} doesn\'t spell out its name. Write it as name="NAME".')
    return None


def _needs_its_backend(pyproject: Table) -> bool:
    """Whether only building the package tells its dependencies, as with Poetry or setup.py."""
    project = pyproject.table("project")
    if "dependencies" in project.values:
        return False
    poetry = pyproject.table("tool").table("poetry")
    return not project.values or "dependencies" in (*project.strings("dynamic"), *poetry.values)
