"""Installs and removes plugins in Claude Code's format. Nothing of a plugin runs here."""

import json
import os
import re
import shutil
import subprocess
import tempfile
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import asdict
from pathlib import Path

from benthic.base.errors import BenthicError, UsageError
from benthic.base.text import counted, one_line
from benthic.knowledge.instructions import move_to_backup
from benthic.knowledge.texts import is_private, real
from benthic.settings.config import Table, read_json
from benthic.settings.paths import UserPaths
from benthic.settings.plugins import Plugin, installed_plugins, plugin_store

MAX_FILES = 20_000
MAX_BYTES = 200_000_000
_GIT_SECONDS = 300
_MANIFESTS = ".claude-plugin"
_NAME = re.compile(r"\w[\w.-]{0,63}")
_GIT_URL = re.compile(r"(https?|ssh|git|file)://.+|[\w.-]+@[\w.-]+:.+")
_LOGIN = re.compile(r"(?<=://)[^/]*@")
_USUAL_PLACES = {
    "skills": "skills",
    "commands": "commands",
    "agents": "agents",
    "hooks": "hooks/hooks.json",
    "mcpServers": ".mcp.json",
}
# Each by its key in the manifest, with its usual place.
_UNSUPPORTED = {
    "lspServers": ".lsp.json",
    "outputStyles": "output-styles",
    "monitors": "monitors",
    "workflows": "workflows",
    "themes": "themes",
    "settings": "settings.json",
    "bin": "bin",
    "userConfig": None,
    "channels": None,
    "dependencies": None,
}
Notify = Callable[[str], None]


def add_plugins(paths: UserPaths, source: str, names: Sequence[str], notify: Notify) -> Iterator[Plugin]:
    """Install a plugin, or those of a marketplace. Without `names`, that is all that are stored in it."""
    with _opened(source) as folder:
        origin = _LOGIN.sub("", source) if _GIT_URL.fullmatch(source) else str(folder)
        installer = _Installer(paths, origin, notify)
        market = read_json(folder / _MANIFESTS / "marketplace.json")
        if market.values:
            yield from installer.from_marketplace(market, folder, names)
        elif names:
            raise UsageError(f"{origin} is not a marketplace, so leave out {' '.join(names)}.")
        else:
            name = re.split("[/:]", origin.partition("#")[0].rstrip("/"))[-1].removesuffix(".git")
            yield installer.install(
                folder, folder, Table(folder), re.sub(r"[^\w.-]+", "-", name).lstrip(".-")
            )


def remove_plugins(paths: UserPaths, name: str) -> tuple[list[Plugin], Path]:
    """Remove the plugin of this name, or else that marketplace's. Also returns where they went."""
    with plugin_store(paths).update() as records:
        installed = installed_plugins(paths)
        chosen = [each for each in installed if each.name.lower() == name.lower()]
        chosen = chosen or [each for each in installed if name and each.marketplace.lower() == name.lower()]
        if not chosen:
            raise UsageError(f"There is no plugin or marketplace {name!r}. See `dcode plugins list`.")
        for plugin in chosen:
            del records[plugin.name.lower()]
    backup = move_to_backup(paths, "plugin", [each.folder for each in chosen if each.folder.exists()])
    return chosen, backup


@contextmanager
def _opened(source: str) -> Iterator[Path]:
    if _GIT_URL.fullmatch(source):
        url, _, revision = source.partition("#")
        with _cloned(url, revision) as folder:
            yield folder
    elif source and os.path.isdir(os.path.expanduser(source)):
        yield real(Path(os.path.expanduser(source)))
    else:
        raise UsageError(
            f"{source!r} is neither a folder nor a git URL, such as https://HOST/OWNER/REPO.git."
        )


@contextmanager
def _cloned(url: str, revision: str) -> Iterator[Path]:
    # A git hook that runs us sets variables that would turn these commands on its own repository.
    env = {name: value for name, value in os.environ.items() if not re.match("GIT_(DIR|WORK|INDEX)", name)}
    with tempfile.TemporaryDirectory(prefix="benthic-plugin-") as folder:
        for arguments in (
            ["init", "-q"],
            ["fetch", "-q", "--depth=1", "--", url, revision or "HEAD"],
            ["-c", f"core.hooksPath={os.devnull}", "checkout", "-q", "FETCH_HEAD"],
        ):
            try:
                subprocess.run(
                    ["git", *arguments],
                    cwd=folder,
                    env=env,
                    capture_output=True,
                    check=True,
                    timeout=_GIT_SECONDS,
                )
            except FileNotFoundError as error:
                raise BenthicError("A plugin at a URL needs git. Install it, or give a folder.") from error
            except (subprocess.CalledProcessError, subprocess.TimeoutExpired) as error:
                said = one_line((error.stderr or b"git took too long").decode(errors="replace"), 400)
                raise BenthicError(_LOGIN.sub("", f"Can't fetch {url}: {said}")) from error
        yield real(Path(folder))


class _Installer:
    def __init__(self, paths: UserPaths, origin: str, notify: Notify) -> None:
        self._paths = paths
        self._origin = origin
        self._notify = notify
        self._marketplace = ""

    def from_marketplace(self, market: Table, folder: Path, names: Sequence[str]) -> Iterator[Plugin]:
        self._marketplace = one_line(market.get("name", str) or folder.name, 64)
        entries = {entry.get("name", str) or "": entry for entry in market.table_list("plugins")}
        known = one_line(", ".join(entries), 2000) or "none"
        if unknown := [name for name in names if name not in entries]:
            raise UsageError(f"{self._marketplace} has no plugin {unknown[0]!r}. It has: {known}")
        inside = [name for name, entry in entries.items() if isinstance(entry.values.get("source"), str)]
        chosen, failed = names or (list(entries) if len(entries) == 1 else inside), 0
        for name in chosen:
            try:
                with self._source_of(entries[name], market, folder) as (tree, plugin_folder):
                    yield self.install(plugin_folder, tree, entries[name], name)
            except BenthicError as error:
                self._notify(f"Skipped {name}: {error}")
                failed += 1
        if not names and (others := [name for name in entries if name not in chosen]):
            self._notify(
                f"Left out {counted(len(others), 'plugin')} that {self._marketplace} only points to. "
                f"To add one, put its name at the end of this command: {one_line(', '.join(others), 600)}"
            )
        if failed:
            raise BenthicError(f"{counted(failed, 'plugin')} could not be added.")
        if not chosen:
            raise BenthicError("Nothing was added.")

    @contextmanager
    def _source_of(self, entry: Table, market: Table, folder: Path) -> Iterator[tuple[Path, Path]]:
        """The checkout that holds an entry's plugin, and the plugin's folder in it."""
        if isinstance(written := entry.values.get("source"), str):
            base = "" if written.startswith(".") else market.table("metadata").get("pluginRoot", str) or ""
            yield folder, _within(folder, os.path.join(base, written))
            return
        source = entry.table("source")
        url = source.get("url", str) or source.get("repo", str) or ""
        url = f"https://github.com/{url}.git" if re.fullmatch(r"[\w.-]+/[\w.-]+", url) else url
        # A stranger's list must not choose among the repositories on this machine.
        is_remote = _GIT_URL.fullmatch(self._origin) and not self._origin.startswith("file:")
        is_git = source.get("source", str) in ("github", "url", "git-subdir") and _GIT_URL.fullmatch(url)
        if not is_git or (is_remote and url.startswith("file:")):
            raise BenthicError("its source is not a folder of the marketplace, or a git URL.")
        with _cloned(url, source.get("sha", str) or source.get("ref", str) or "") as tree:
            yield tree, _within(tree, source.get("path", str) or ".")

    def install(self, folder: Path, tree: Path, entry: Table, usual_name: str) -> Plugin:
        """Copy a plugin in, and replace any that it updates. Links may lead anywhere in `tree`."""
        manifest = read_json(folder / _MANIFESTS / "plugin.json")
        name = entry.get("name", str) or manifest.get("name", str) or usual_name
        if not _NAME.fullmatch(name):
            raise BenthicError(f"{name!r} can't be a plugin's name. Use letters, digits, dots and dashes.")
        old = next(
            (each for each in installed_plugins(self._paths) if each.name.lower() == name.lower()), None
        )
        if old and old.source.partition("#")[0] != self._origin.partition("#")[0]:
            raise BenthicError(
                f"A plugin {name} came from {old.source}. Run `dcode plugins remove {name}` first."
            )
        tables = (manifest, entry)
        parts = {kind: self._places(kind, folder, manifest, entry) for kind in _USUAL_PLACES}
        inline = {kind: _inline(kind, tables) for kind in ("hooks", "mcpServers")}
        unsupported = [
            key
            for key, place in _UNSUPPORTED.items()
            if any(key in table.values for table in tables) or (place and (folder / place).exists())
        ]
        if not any([*parts.values(), *inline.values(), manifest.values, entry.values]):
            raise BenthicError(
                f"{self._origin} is not a plugin: it has no {_MANIFESTS}/plugin.json, marketplace.json, "
                "SKILL.md, skills/, commands/ or agents/."
            )
        self._paths.plugins.mkdir(parents=True, exist_ok=True)
        copy = Path(tempfile.mkdtemp(prefix=f"{name}-", dir=self._paths.plugins))
        version = one_line(str(manifest.values.get("version") or entry.values.get("version") or ""), 30)
        plugin = Plugin(name, copy, self._origin, self._marketplace, version, parts, unsupported)
        try:
            self._copy(folder, tree, copy)
            (copy / _MANIFESTS).mkdir(exist_ok=True)
            for kind, contents in inline.items():
                for number, content in enumerate(contents):
                    parts[kind].append(f"{_MANIFESTS}/{kind}-{number}.json")
                    (copy / parts[kind][-1]).write_text(json.dumps(content, indent=2))
            plugin.data.mkdir(parents=True, exist_ok=True)
            with plugin_store(self._paths).update() as records:
                records[name.lower()] = asdict(plugin) | {"folder": copy.name}
        except BaseException:
            shutil.rmtree(copy)
            raise
        if old and old.folder.exists():  # the user may have edited it
            move_to_backup(self._paths, "plugin", [old.folder])
        return plugin

    def _places(self, kind: str, folder: Path, manifest: Table, entry: Table) -> list[str]:
        """A manifest adds to the usual place. A marketplace's entry picks from a folder that others share."""
        usual = [_USUAL_PLACES[kind]] if (folder / _USUAL_PLACES[kind]).exists() else []
        if kind == "skills" and (folder / "SKILL.md").exists():
            usual = ["."]
        places = []
        for written in _paths_in(kind, entry) or [*usual, *_paths_in(kind, manifest)]:
            place = os.path.normpath(written.removeprefix("${CLAUDE_PLUGIN_ROOT}/"))
            if os.path.isabs(place) or place.split("/")[0] == ".." or not os.path.exists(folder / place):
                self._notify(f"Skipped {written!r}, which {folder.name} lists under {kind} but doesn't hold.")
            else:
                places.append(place)
        if kind not in ("hooks", "mcpServers") and _inline(kind, (manifest, entry)):
            self._notify(
                f"Skipped the {kind} that {folder.name} spells out in its manifest: only paths are read."
            )
        return list(dict.fromkeys(places))

    def _copy(self, folder: Path, tree: Path, copy: Path) -> None:
        """The copy has no links, so nothing in it can lead to the user's own files."""
        pending, count, size = [(folder, copy)], 0, 0
        while pending:
            source, destination = pending.pop()
            for item in (item for item in source.iterdir() if item.name != ".git"):
                target, count = real(item), count + 1
                leads_away = item.is_symlink() and (
                    not target.is_relative_to(tree) or is_private(target) or source.is_relative_to(target)
                )
                if leads_away or target == self._paths.root or not (target.is_file() or target.is_dir()):
                    self._notify(f"Left out {item.relative_to(tree)}: it is not a file of the plugin's own.")
                    continue
                size += target.stat().st_size
                if count > MAX_FILES or size > MAX_BYTES:
                    raise BenthicError(
                        f"A plugin may have {MAX_FILES:,} files and {MAX_BYTES // 10**6} MB, at most. "
                        "Give the plugin's own folder."
                    )
                if target.is_dir():
                    (destination / item.name).mkdir()
                    pending.append((target, destination / item.name))
                else:
                    shutil.copy(target, destination / item.name)


def _within(tree: Path, written: str) -> Path:
    if "\0" in written or not (folder := real(tree / written)).is_relative_to(tree) or not folder.is_dir():
        raise BenthicError(f"its source {written!r} is not a folder of that repository.")
    return folder


def _listed(kind: str, table: Table) -> list[object]:
    value = table.values.get(kind, [])
    return value if isinstance(value, list) else [value]


def _paths_in(kind: str, table: Table) -> list[str]:
    return [item for item in _listed(kind, table) if isinstance(item, str)]


def _inline(kind: str, tables: Sequence[Table]) -> list[object]:
    """What a manifest spells out in place of a path, in the form of a file of its own."""
    items = (item for table in tables for item in _listed(kind, table))
    return [item if kind in item else {kind: item} for item in items if isinstance(item, dict) and item]
