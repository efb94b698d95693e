"""The plugins that are installed. Each is a private copy, and a record of where its parts are."""

from collections.abc import Mapping, Sequence
from dataclasses import field
from pathlib import Path

from benthic.base.frozen import frozen
from benthic.settings.paths import JsonStore, UserPaths


@frozen
class Plugin:
    name: str
    folder: Path  # a new one at each install, so that trust in the old code doesn't carry over
    source: str
    marketplace: str
    version: str
    parts: Mapping[str, Sequence[str]] = field(compare=False)  # paths in the folder, by the manifest's key
    unsupported: Sequence[str] = field(compare=False)

    def paths(self, kind: str) -> list[Path]:
        return [self.folder / part for part in self.parts.get(kind, ())]

    @property
    def data(self) -> Path:
        """For what the plugin keeps from one version to the next."""
        return self.folder.parent / ".data" / self.name

    @property
    def variables(self) -> dict[str, str]:
        return {"CLAUDE_PLUGIN_ROOT": str(self.folder), "CLAUDE_PLUGIN_DATA": str(self.data)}

    def with_our_server_names(self, rule: str) -> str:
        """Claude Code puts the plugin's name before those of its MCP servers, and we don't."""
        return rule.replace(f"mcp__plugin_{self.name}_", "mcp__")


def plugin_store(paths: UserPaths) -> JsonStore:
    return JsonStore(paths, "plugins.json")


def installed_plugins(paths: UserPaths) -> list[Plugin]:
    return [
        Plugin(**record | {"folder": paths.plugins / record["folder"]})
        for _, record in sorted(plugin_store(paths).read().items())
    ]
