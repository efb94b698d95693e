"""Claude Code's settings files: the hooks that we take from them, and what we have no use for."""

from collections.abc import Iterator
from pathlib import Path

from benthic.settings.config import Table, Unused

_SETTINGS_FILES = ("settings.json", "settings.local.json")
_USED_KEYS = {"$schema", "hooks", "disableAllHooks", "permissions"}
_ADVICE = {
    "enabledPlugins": "Install them with `dcode plugins add`.",
    "env": "Export the variables before you start dcode.",
    "model": "Set models.default in ~/.deepagents/config.toml.",
}
_UNSUPPORTED_FOLDERS = ("output-styles", "workflows")


def settings_files(folder: Path) -> list[Path]:
    return [folder / name for name in _SETTINGS_FILES]


def unused_keys(settings: Table) -> Iterator[Unused]:
    for key in settings.values:
        if key not in _USED_KEYS:
            advice = _ADVICE.get(key, "")
            yield Unused(f"the setting {key}", f"{settings.file}: {key} has no effect here. {advice}".strip())


def unused_folders(folder: Path) -> Iterator[Unused]:
    for name in _UNSUPPORTED_FOLDERS:
        if (folder / name).is_dir():
            yield Unused(f".claude/{name}", f"{folder / name} is not used: only Claude Code reads it.")


def unused_in_package(folder: Path) -> Iterator[Unused]:
    for name in (*_SETTINGS_FILES, "CLAUDE.md", "rules"):
        if (folder / name).exists():
            detail = f"{folder / name} is not used: it counts only at the repository's root."
            yield Unused(f"{folder.parent.name}/.claude/{name}", detail)
